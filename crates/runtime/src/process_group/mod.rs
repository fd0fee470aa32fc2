//! Starting a command in a process group of its own, and ending the whole group.

#[cfg(target_os = "linux")]
mod lifeline;
#[cfg_attr(not(target_os = "linux"), path = "shell_jobs_fallback.rs")]
mod shell_jobs;

use std::{
    io,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use futures_util::{FutureExt, future::maybe_done};
use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::{
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};

pub use self::shell_jobs::ShellJobs;

/// How long a server gets to exit after its input closes, and again after each signal.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long output is read after a group is killed. A process that has left the group may hold its pipes for ever.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A process and all that it starts. Dropping it kills them all.
pub struct ProcessGroup {
    leader: Box<dyn ChildWrapper>,
    /// Kills the group even if this process is killed outright.
    #[cfg(target_os = "linux")]
    _lifeline: lifeline::Lifeline,
}

impl ProcessGroup {
    /// Starts a command with no input and no terminal.
    pub fn spawn(mut command: Command) -> io::Result<(Self, ChildStdout, ChildStderr)> {
        // The system's error would be the same as for a missing program.
        if let Some(folder) = command.as_std().get_current_dir().filter(|folder| !folder.is_dir()) {
            return Err(io::Error::other(format!("its cwd, {}, is not a folder", folder.display())));
        }
        // This process's own input and output may be a client's connection.
        command.stdin(Stdio::null()).kill_on_drop(true);
        let mut command = CommandWrap::from(command);
        // A new session has no terminal, so a prompt for a password fails at once rather than at the deadline.
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessSession);
        Self::start(&mut command)
    }

    /// Starts a server that is spoken to over its standard input and output.
    pub fn spawn_server(mut command: Command) -> io::Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        command.stdin(Stdio::piped());
        let mut command = CommandWrap::from(command);
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessGroup::leader());
        let (mut group, stdout, stderr) = Self::start(command.wrap(KillOnDrop))?;
        let stdin = group.leader.stdin().take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((group, stdin, stdout, stderr))
    }

    fn start(command: &mut CommandWrap) -> io::Result<(Self, ChildStdout, ChildStderr)> {
        command.command_mut().stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::JobObject);
        let mut group = Self {
            #[cfg(target_os = "linux")]
            _lifeline: lifeline::Lifeline::to_child(command.command_mut())?,
            leader: command.spawn()?,
        };
        let stdout = group.leader.stdout().take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stderr = group.leader.stderr().take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((group, stdout, stderr))
    }

    /// Waits for the command itself, and not for what it has started.
    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.leader.inner_mut().wait().await
    }

    /// Waits for the command while `reading` empties its pipes, and then kills what is left of the group.
    /// It returns `None` if the command ran for longer than `limit`.
    pub async fn run(mut self, limit: Duration, reading: impl Future) -> Option<io::Result<ExitStatus>> {
        let mut reading = pin!(maybe_done(reading));
        let exit = tokio::select! {
            exit = timeout(limit, self.exited()) => exit,
            // A command may close its pipes long before it exits.
            never = reading.as_mut().then(|()| std::future::pending()) => never,
        };
        drop(self);
        _ = timeout(DRAIN_TIMEOUT, reading).await;
        exit.ok()
    }

    /// Ends a server whose input has been closed: by waiting, then with SIGTERM, then with SIGKILL.
    pub async fn stop(mut self) {
        drop(timeout(EXIT_TIMEOUT, self.exited()).await);
        #[cfg(unix)]
        if self.leader.signal(libc::SIGTERM).is_ok() {
            drop(timeout(EXIT_TIMEOUT, self.exited()).await);
            // The rest of the group may outlast its leader, and cannot be waited for.
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        drop(self.leader.start_kill());
        drop(timeout(EXIT_TIMEOUT, self.leader.wait()).await);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        drop(self.leader.start_kill());
    }
}
