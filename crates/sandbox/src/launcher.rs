//! Starting a child, confined or not.

use std::{io, net::TcpListener, path::Path, sync::Arc};

use parking_lot::Mutex;
use portico_config::Confinement;
use tokio::process::Command;

use crate::{
    error::{LaunchError, Result, Step},
    platform::{Confiner, Covers},
    policy::{Access, Protected},
    spawner,
    summary::Summary,
};

/// Starts the children of one gateway.
pub struct Launcher {
    /// This is `None` where the system cannot confine a process at all.
    confiner: Option<Confiner>,
    summary: Mutex<Option<Summary>>,
}

impl Launcher {
    /// A launcher that keeps these files from children. The running binary must call
    /// [`run_if_launcher`](crate::run_if_launcher).
    pub fn new(protected: Protected) -> Arc<Self> {
        Arc::new(Self { confiner: Confiner::new(protected), summary: Mutex::default() })
    }

    /// A launcher that confines nothing, for a binary that cannot act as one, such as a test.
    pub fn unconfined() -> Arc<Self> {
        Arc::new(Self { confiner: None, summary: Mutex::default() })
    }

    /// Protects these files from here on, from running children too where the system allows that.
    pub fn reconfigure(&self, protected: Protected) {
        if let Some(confiner) = &self.confiner {
            confiner.reconfigure(protected);
        }
    }

    /// Runs a command, whose environment must be complete, and returns once its program has been executed.
    /// `start` spawns the process, and chooses its standard streams. The listener is for the proxy of a sandbox that
    /// has a `network` rule.
    pub async fn spawn<T: Send + 'static>(
        &self,
        command: Command,
        access: Access,
        start: impl FnOnce(Command) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Covers, Option<TcpListener>)> {
        match (&access.confinement, &self.confiner) {
            (Confinement::Off, _) => spawn_directly(command, start).await,
            (_, Some(confiner)) => {
                let spawned = confiner.spawn(command.into_std(), access, start).await;
                self.announce(confiner.summary());
                spawned
            }
            (Confinement::Standard, None) => {
                let message = "children can read the gateway's files, which only Linux with /proc can hide";
                self.announce(Some(Summary { message: message.into(), is_warning: false }));
                spawn_directly(command, start).await
            }
            (Confinement::Sandbox(_), None) => {
                Err(LaunchError::unenforceable("that needs Linux, with /proc mounted"))
            }
        }
    }

    /// What holds for the children that have been started so far, if any was to be confined.
    pub fn summary(&self) -> Option<Summary> {
        self.summary.lock().clone()
    }

    /// Logs a summary, unless it is the same as the last.
    fn announce(&self, summary: Option<Summary>) {
        let Some(summary) = summary else { return };
        if self.summary.lock().replace(summary.clone()).as_ref() == Some(&summary) {
            return;
        }
        if summary.is_warning {
            tracing::warn!("{}", summary.message);
        } else {
            tracing::info!("{}", summary.message);
        }
    }
}

async fn spawn_directly<T: Send + 'static>(
    command: Command,
    start: impl FnOnce(Command) -> io::Result<T> + Send + 'static,
) -> Result<(T, Covers, Option<TcpListener>)> {
    // The error is the same for a missing folder as for a missing program.
    let step = match command.as_std().get_current_dir() {
        Some(cwd) if !cwd.is_dir() => format!("enter the folder {}", cwd.display()),
        _ => format!("run {}", Path::new(command.as_std().get_program()).display()),
    };
    Ok((spawner::run(|| start(command)).await.step(step)?, Covers::default(), None))
}
