//! The Unix sockets in the control folder, and who may use them.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use portico_config::create_private_folder;
use portico_protocol::random_id;
use portico_sandbox::Lineage;
use tokio::net::UnixListener;
pub use tokio::net::UnixStream as Stream;

const EXTENSION: &str = "sock";
const NAME_LENGTH: usize = 12;
/// The longest path that every system takes as a socket's address.
const MAX_ADDRESS_BYTES: usize = 103;
const MAX_SOCKETS: usize = 256;
const ROOT: u32 = 0;

/// A gateway's socket, whose file is removed when this is dropped.
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    owner: u32,
    lineage: Lineage,
}

impl Listener {
    /// Opens a new socket in `folder`. It must be called before any child starts, so that all of them are marked.
    pub async fn bind(folder: &Path) -> io::Result<Self> {
        let lineage = Lineage::mark()?;
        create_private_folder(folder)?;
        for path in list(folder)? {
            // A gateway that was killed has left its file behind.
            if let Ok(None) = connect(&path).await {
                drop(fs::remove_file(path));
            }
        }
        // The socket gets its extension once it listens, or another gateway could take it for a leftover.
        let unlisted = folder.join(random_id().chars().take(NAME_LENGTH).collect::<String>());
        let socket = UnixListener::bind(&Address::of(&unlisted)?.path)?;
        let path = unlisted.with_extension(EXTENSION);
        fs::set_permissions(&unlisted, Permissions::from_mode(0o600))?;
        fs::rename(&unlisted, &path)?;
        Ok(Self { socket, owner: path.metadata()?.uid(), path, lineage })
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        Ok(self.socket.accept().await?.0)
    }

    /// Says why a peer may not use the socket. The file's mode cannot keep children out, since they have the same user.
    pub fn check_peer(&self, stream: &Stream) -> Result<(), &'static str> {
        const UNKNOWN: &str = "it cannot tell which process is asking";
        let peer = stream.peer_cred().map_err(|_| UNKNOWN)?;
        match (peer.uid(), peer.pid()) {
            (user, _) if user != self.owner && user != ROOT => Err("only its own user and root may ask"),
            (user, _) if user != self.owner => Ok(()),
            // A process outside the gateway's PID namespace has the id 0, and no child can get there.
            (_, None | Some(0)) => Ok(()),
            (_, Some(pid)) if self.lineage.includes(pid).map_err(|_| UNKNOWN)? => {
                Err("a process that a gateway has started may not control one")
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.path));
    }
}

/// The sockets in a folder, which need not exist.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries?,
    };
    let paths = entries.flatten().map(|entry| entry.path());
    Ok(paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION)).take(MAX_SOCKETS).collect())
}

/// Connects to a socket, or returns `None` if its gateway is gone. It fails rather than wait for a full backlog.
pub async fn connect(path: &Path) -> io::Result<Option<Stream>> {
    match Stream::connect(&Address::of(path)?.path).await {
        Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) => {
            Ok(None)
        }
        connected => connected.map(Some),
    }
}

/// A path to a socket that is short enough to be its address.
struct Address {
    path: PathBuf,
    /// The open folder that the path leads through, if it does.
    _folder: Option<File>,
}

impl Address {
    fn of(socket: &Path) -> io::Result<Self> {
        let is_too_long = socket.as_os_str().len() > MAX_ADDRESS_BYTES;
        match socket.parent().zip(socket.file_name()) {
            Some((folder, name)) if is_too_long && cfg!(target_os = "linux") => {
                let folder = File::open(folder)?;
                let path = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
                Ok(Self { path, _folder: Some(folder) })
            }
            _ => Ok(Self { path: socket.to_owned(), _folder: None }),
        }
    }
}
