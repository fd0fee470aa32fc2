//! Running one command, and leaving nothing of it behind.

use std::{pin::pin, time::Duration};

use futures_util::future::{join, maybe_done};
use portico_runtime::ProcessGroup;
use serde::Serialize;
use tokio::{process::Command, time::timeout};

use super::output::{Budget, Output};
use crate::access::Access;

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
    let (has_run, exit) = match ProcessGroup::spawn(command) {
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
    mut group: ProcessGroup,
    deadline: Duration,
    stdout: &mut Output,
    stderr: &mut Output,
) -> Result<i32, String> {
    let (out, err) = group.pipes().ok().unzip();
    let pipes = join(stdout.gather(out), stderr.gather(err));
    let mut pipes = pin!(maybe_done(pipes));
    let exit = tokio::select! {
        exit = timeout(deadline, group.exited()) => exit,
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
