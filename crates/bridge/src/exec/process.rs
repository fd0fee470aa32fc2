//! Running one command, and leaving nothing of it behind.

use std::{io, process::ExitStatus, time::Duration};

use futures_util::future::join;
use humantime::format_duration;
use portico_runtime::ProcessGroup;
use serde::Serialize;
use tokio::process::Command;

use super::output::{Output, OutputBudget};
use crate::access::Access;

/// One of a continuation's `results`.
#[derive(Serialize)]
pub struct Report {
    /// The exit code, or -1 if there is an `error`.
    pub code: i32,
    stdout: String,
    stderr: String,
    /// Why there is no exit code.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip)]
    pub has_run: bool,
}

pub async fn run(command: Command, timeout: Duration, access: &Access, budget: &mut OutputBudget) -> Report {
    let [mut stdout, mut stderr] = <[Output; 2]>::default();
    let (has_run, exit) = match ProcessGroup::spawn(command) {
        Ok((group, out, err)) => {
            let exit = group.run(timeout, join(stdout.gather(out), stderr.gather(err))).await;
            (true, exit_code(exit, timeout))
        }
        Err(error) => (false, Err(format!("could not be started: {error}"))),
    };
    Report {
        code: *exit.as_ref().unwrap_or(&-1),
        stdout: stdout.text(access, budget),
        stderr: stderr.text(access, budget),
        error: exit.err().map(|problem| access.safe_line(problem)),
        has_run,
    }
}

fn exit_code(exit: Option<io::Result<ExitStatus>>, timeout: Duration) -> Result<i32, String> {
    match exit {
        Some(Ok(status)) => status.code().ok_or_else(|| format!("was ended by {status}")),
        Some(Err(error)) => Err(format!("could not be waited for: {error}")),
        None => Err(format!("was killed after {} (GATEWAY_EXEC_TIMEOUT)", format_duration(timeout))),
    }
}
