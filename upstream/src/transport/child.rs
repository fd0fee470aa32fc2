//! A child process, from spawning it to the end of its whole group.

use std::{io, process::Stdio, sync::Arc, time::Duration};

use portico_config::Command;
use portico_protocol::FailureReason;
use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use tokio::{
    process::{ChildStdin, ChildStdout},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{StderrTail, TransportError, stderr::log_stderr};

/// How long a child gets to exit after its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);
/// How long a child that has hung up gets to finish dying, so that the error can say how it died.
const LAST_WORDS: Duration = Duration::from_millis(250);

pub struct Child {
    process: Box<dyn ChildWrapper>,
    stderr: AbortOnDropHandle<()>,
    tail: Arc<StderrTail>,
    #[cfg(target_os = "linux")]
    _lifeline: portico_runtime::Lifeline,
}

impl Child {
    pub fn spawn(
        upstream: Arc<str>,
        command: &Command,
        tail: Arc<StderrTail>,
    ) -> Result<(Self, ChildStdin, ChildStdout), TransportError> {
        Self::try_spawn(upstream, command, tail).map_err(|error| {
            // The error is the same for a missing folder as for a missing program.
            let culprit = match &command.cwd {
                Some(cwd) if !cwd.is_dir() => format!("enter the folder {}", cwd.display()),
                _ => format!("run {}", command.program.display()),
            };
            TransportError::unsent(FailureReason::Unavailable, format_args!("could not {culprit}: {error}"))
        })
    }

    fn try_spawn(
        upstream: Arc<str>,
        command: &Command,
        tail: Arc<StderrTail>,
    ) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let mut launcher = CommandWrap::with_new(super::program::of(command), |launcher| {
            launcher.args(&command.args).env_clear().envs(&command.env);
            launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            if let Some(cwd) = &command.cwd {
                launcher.current_dir(cwd);
            }
        });
        launcher.wrap(KillOnDrop);
        #[cfg(unix)]
        launcher.wrap(process_wrap::tokio::ProcessGroup::leader());
        #[cfg(windows)]
        launcher.wrap(process_wrap::tokio::JobObject);
        #[cfg(target_os = "linux")]
        let _lifeline = portico_runtime::Lifeline::to_child(launcher.command_mut())?;

        let mut process = launcher.spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin().take(), process.stdout().take(), process.stderr().take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let child = Self {
            #[cfg(target_os = "linux")]
            _lifeline,
            stderr: AbortOnDropHandle::new(tokio::spawn(log_stderr(upstream, stderr, Arc::clone(&tail)))),
            process,
            tail,
        };
        Ok((child, stdin, stdout))
    }

    /// Resolves shortly after the child exits. Its output may not end then, if a process that it
    /// started holds the pipe open.
    pub async fn exited(&mut self) {
        drop(self.process.inner_mut().wait().await);
        tokio::time::sleep(LAST_WORDS).await;
    }

    /// How the child went away, with the last lines that it wrote.
    pub async fn obituary(&mut self) -> String {
        let (status, _) = tokio::join!(
            timeout(LAST_WORDS, self.process.inner_mut().wait()),
            timeout(LAST_WORDS, &mut self.stderr)
        );
        match status {
            Ok(Ok(status)) => format!("exited ({status}){}", self.tail.postscript()),
            _ => format!("closed its pipes{}", self.tail.postscript()),
        }
    }

    /// Ends the group of a child whose input has been closed: by waiting, by asking, then by force.
    pub async fn stop(mut self) {
        #[cfg_attr(not(unix), expect(unused_variables, reason = "there is no asking without signals"))]
        let left = timeout(GRACE, self.process.inner_mut().wait()).await.is_ok();
        #[cfg(unix)]
        if self.process.signal(libc::SIGTERM).is_ok() {
            if !left {
                drop(timeout(GRACE, self.process.inner_mut().wait()).await);
            }
            // The leader's exit says nothing of the rest of its group, which cannot be waited for.
            tokio::time::sleep(LAST_WORDS).await;
        }
        drop(self.process.start_kill());
        drop(timeout(GRACE, self.process.wait()).await);
    }
}
