//! The child process behind the stdio transport.

use std::{sync::Arc, time::Duration};

use portico_config::Command;
use portico_protocol::FailureReason;
use portico_runtime::ProcessGroup;
use tokio::{
    process::{ChildStdin, ChildStdout},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{StderrTail, TransportError, program, stderr::log_stderr};

/// A dying child's exit and the ends of its pipes come in any order. This is how long the rest gets after the first.
pub const EXIT_DELAY: Duration = Duration::from_millis(250);

pub struct Child {
    pub group: ProcessGroup,
    stderr_logger: AbortOnDropHandle<()>,
    tail: Arc<StderrTail>,
}

impl Child {
    pub fn spawn(
        upstream: Arc<str>,
        command: &Command,
        tail: Arc<StderrTail>,
    ) -> Result<(Self, ChildStdin, ChildStdout), TransportError> {
        let mut launcher = tokio::process::Command::new(program::find(command));
        launcher.args(&command.args).env_clear().envs(&command.env);
        if let Some(cwd) = &command.cwd {
            launcher.current_dir(cwd);
        }
        let (group, stdin, stdout, stderr) = ProcessGroup::spawn_server(launcher).map_err(|error| {
            // The error is the same for a missing folder as for a missing program.
            let detail = match &command.cwd {
                Some(cwd) if !cwd.is_dir() => {
                    format!("could not enter the folder {}: {error}", cwd.display())
                }
                _ => format!("could not run {}: {error}", command.program.display()),
            };
            TransportError::unsent(FailureReason::Unavailable, detail).caused_by(error)
        })?;
        let logging = tokio::spawn(log_stderr(upstream, stderr, Arc::clone(&tail)));
        Ok((Self { group, stderr_logger: AbortOnDropHandle::new(logging), tail }, stdin, stdout))
    }

    /// Says how the child went away, with the last lines that it wrote.
    pub async fn exit_reason(&mut self) -> String {
        let (status, _) = tokio::join!(
            timeout(EXIT_DELAY, self.group.exited()),
            timeout(EXIT_DELAY, &mut self.stderr_logger)
        );
        match status {
            Ok(Ok(status)) => format!("exited ({status}){}", self.tail.stderr_suffix()),
            _ => format!("closed its pipes{}", self.tail.stderr_suffix()),
        }
    }
}
