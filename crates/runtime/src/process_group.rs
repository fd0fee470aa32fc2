//! A command that leaves nothing of itself behind.

use std::{
    io,
    process::{ExitStatus, Stdio},
};

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::process::{ChildStderr, ChildStdout, Command};

/// A process and all that it starts. Dropping it kills them, which is how a cancellation does.
pub struct ProcessGroup {
    leader: Box<dyn ChildWrapper>,
    /// For when this process is killed outright.
    #[cfg(target_os = "linux")]
    _lifeline: crate::Lifeline,
}

impl ProcessGroup {
    /// Starts a command with no input and no terminal.
    ///
    /// # Errors
    ///
    /// If it cannot be started.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        // The system's error would be the same as for a missing program.
        if let Some(folder) = command.as_std().get_current_dir().filter(|folder| !folder.is_dir()) {
            return Err(io::Error::other(format!("its cwd, {}, is not a folder", folder.display())));
        }
        // This process's own input and output may be a client's connection.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut command = CommandWrap::from(command);
        // A session has no terminal, so a prompt for a password fails at once rather than at the deadline.
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessSession);
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::JobObject);
        Ok(Self {
            #[cfg(target_os = "linux")]
            _lifeline: crate::Lifeline::to_child(command.command_mut())?,
            leader: command.spawn()?,
        })
    }

    /// Its standard output and error.
    ///
    /// # Errors
    ///
    /// If they have been taken before.
    pub fn pipes(&mut self) -> io::Result<(ChildStdout, ChildStderr)> {
        Ok(self.leader.stdout().take().zip(self.leader.stderr().take()).ok_or(io::ErrorKind::BrokenPipe)?)
    }

    /// Waits for the command itself, and not for what it has started.
    ///
    /// # Errors
    ///
    /// If the system cannot.
    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.leader.inner_mut().wait().await
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        drop(self.leader.start_kill());
    }
}
