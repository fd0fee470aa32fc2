//! Running one command, and leaving nothing of it behind.

use std::{io, pin::pin, process::Stdio, time::Duration};

use futures_util::future::{join, maybe_done};
use process_wrap::tokio::{ChildWrapper, CommandWrap};
use serde::Serialize;
use tokio::{process::Command, time::timeout};

use super::output::{Budget, Output};
use crate::bridge::access::Access;

/// How long the pipes get to run dry. A process that has left the group may hold them open for ever.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

/// One of a continuation's `results`.
#[derive(Serialize)]
pub struct Report {
    /// -1 if there is an `error`.
    pub code: i32,
    stdout: String,
    stderr: String,
    /// Why there is no exit code.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip)]
    pub has_run: bool,
}

pub async fn run(command: Command, deadline: Duration, access: &Access, budget: &mut Budget) -> Report {
    let (mut stdout, mut stderr) = (Output::default(), Output::default());
    let (has_run, exit) = match Group::spawn(command) {
        Ok(group) => (true, supervise(group, deadline, &mut stdout, &mut stderr).await),
        Err(error) => (false, Err(format!("could not be started: {error}"))),
    };
    Report {
        code: *exit.as_ref().unwrap_or(&-1),
        stdout: stdout.text(access, budget),
        stderr: stderr.text(access, budget),
        error: exit.err().map(|problem| access.line(problem)),
        has_run,
    }
}

async fn supervise(
    mut group: Group,
    deadline: Duration,
    stdout: &mut Output,
    stderr: &mut Output,
) -> Result<i32, String> {
    let pipes =
        join(stdout.gather(group.leader.stdout().take()), stderr.gather(group.leader.stderr().take()));
    let mut pipes = pin!(maybe_done(pipes));
    let exit = tokio::select! {
        exit = timeout(deadline, group.leader.inner_mut().wait()) => exit,
        // A command may close its pipes long before it exits.
        never = async { pipes.as_mut().await; std::future::pending().await } => never,
    };
    drop(group);
    _ = timeout(LAST_OUTPUT, pipes).await;
    match exit {
        Ok(Ok(status)) => status.code().ok_or_else(|| format!("was ended by {status}")),
        Ok(Err(error)) => Err(format!("could not be waited for: {error}")),
        Err(_) => {
            Err(format!("was killed after {} (GATEWAY_EXEC_TIMEOUT)", humantime::format_duration(deadline)))
        }
    }
}

/// A process and all that it starts. Dropping it kills them, which is how a cancellation does.
struct Group {
    leader: Box<dyn ChildWrapper>,
    /// For a bridge that is killed outright.
    #[cfg(target_os = "linux")]
    _lifeline: portico_upstream::Lifeline,
}

impl Group {
    fn spawn(mut command: Command) -> io::Result<Self> {
        // The system's error would be the same as for a missing program.
        if let Some(folder) = command.as_std().get_current_dir().filter(|folder| !folder.is_dir()) {
            return Err(io::Error::other(format!("its cwd, {}, is not a folder", folder.display())));
        }
        // The bridge's own input and output are the agent's connection.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut command = CommandWrap::from(command);
        // A session has no terminal, so a prompt for a password fails at once rather than at the deadline.
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessSession);
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::JobObject);
        // Covers the moment before the lifeline is tied.
        #[cfg(target_os = "linux")]
        command.wrap(process_wrap::tokio::PropagateThreadDeath::new(libc::SIGKILL)?);
        let leader = command.spawn()?;
        Ok(Self {
            #[cfg(target_os = "linux")]
            _lifeline: portico_upstream::Lifeline::to_group(leader.id().ok_or(io::ErrorKind::NotFound)?)?,
            leader,
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        drop(self.leader.start_kill());
    }
}
