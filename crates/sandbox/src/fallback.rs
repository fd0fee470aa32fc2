//! Outside Linux there is no way to confine a child.

use std::{io, net::TcpListener, process::ExitCode};

use tokio::process::Command;

use crate::{
    error::{LaunchError, Result},
    policy::{Access, Protected},
    summary::Summary,
};

/// There is none on this system.
pub enum Confiner {}

impl Confiner {
    pub fn new(_protected: Protected) -> Option<Self> {
        None
    }

    pub fn reconfigure(&self, _protected: Protected) {
        match *self {}
    }

    pub async fn spawn<T>(
        &self,
        _command: std::process::Command,
        _access: Access,
        _start: impl FnOnce(Command) -> io::Result<T>,
    ) -> Result<(T, Covers, Option<TcpListener>)> {
        match *self {}
    }

    pub fn summary(&self) -> Option<Summary> {
        match *self {}
    }
}

/// The mounts that hide files from one child, of which there are none on this system.
#[derive(Clone, Default)]
pub struct Covers {}

impl Covers {
    /// There is nothing to hide again.
    pub async fn renew(&self) -> Result<()> {
        Ok(())
    }

    /// Never returns, since nothing can fail.
    pub async fn keep_renewing(&self) -> LaunchError {
        std::future::pending().await
    }
}

/// No process is a launcher on this system.
pub fn run_if_launcher() -> Option<ExitCode> {
    None
}

/// This system has no way to recognise the descendants of a process.
#[derive(Clone, Copy)]
pub struct Lineage {}

impl Lineage {
    /// There is nothing to mark.
    pub fn mark() -> io::Result<Self> {
        Ok(Self {})
    }

    /// No process is known to be a descendant.
    pub fn includes(self, _pid: i32) -> io::Result<bool> {
        Ok(false)
    }
}
