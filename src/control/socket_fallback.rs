//! Without Unix sockets, a gateway has no control socket.

use std::{
    io,
    path::{Path, PathBuf},
};

pub use tokio::io::Empty as Stream;

/// There is none on this system.
pub enum Listener {}

impl Listener {
    pub async fn bind(_folder: &Path) -> io::Result<Self> {
        Err(unsupported())
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        match *self {}
    }

    pub fn check_peer(&self, _stream: &Stream) -> Result<(), &'static str> {
        match *self {}
    }
}

pub fn list(_folder: &Path) -> io::Result<Vec<PathBuf>> {
    Err(unsupported())
}

pub async fn connect(_path: &Path) -> io::Result<Option<Stream>> {
    Err(unsupported())
}

fn unsupported() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "that needs Unix sockets, which this system lacks")
}
