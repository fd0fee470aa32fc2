//! Running the commands that put an upstream's program on this machine.

mod claim;
mod lines;

use std::{
    collections::BTreeMap, ffi::OsString, io, path::Path, pin::pin, process::ExitStatus, time::Duration,
};

use futures_util::{StreamExt, stream};
use portico_config::Install;
use portico_protocol::redact::Redactor;
use portico_runtime::ProcessGroup;
use tokio::{process::Command, time::timeout};

use self::claim::Claim;
pub use self::{claim::Presence, lines::shown};

const LONGEST_COMMAND: Duration = Duration::from_secs(3600);
/// How long the pipes get to run dry. A process that has left the group may hold them open for ever.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

/// What an install has to say. The text holds no secret and no control character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// A command begins.
    Command(String),
    /// It has written a line.
    Output(String),
    /// A word from the installer itself.
    Remark(String),
}

/// How an install went well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every command succeeded.
    Installed,
    /// The directory was there, so nothing ran.
    AlreadyThere,
}

/// Why an install stopped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

/// Runs the commands in order, up to the first that fails. Dropping the future kills all that they started.
///
/// # Errors
///
/// If a command fails, or the same directory is being installed by someone else.
pub async fn run(
    install: &Install,
    redactor: &Redactor,
    mut report: impl FnMut(Progress) + Send,
) -> Result<Outcome, Failure> {
    let Install { directory, commands, env } = install;
    let failure = |problem: String| Failure(shown(&problem, redactor));
    if Presence::of(directory) == Presence::Present {
        return Ok(Outcome::AlreadyThere);
    }
    let env = env.as_ref().map_err(|reason| failure(reason.clone()))?;
    let unprepared =
        |error: io::Error| failure(format!("cannot install in {}: {error}", directory.display()));
    let Some(claim) = Claim::take(directory).map_err(unprepared)? else { return Ok(Outcome::AlreadyThere) };
    if let Some(aside) = claim.clear().map_err(unprepared)? {
        let remark = format!("What the last try left is now in {}.", aside.display());
        report(Progress::Remark(shown(&remark, redactor)));
    }
    for (command, number) in commands.iter().zip(1..) {
        report(Progress::Command(shown(command, redactor)));
        let output = |line: &str| report(Progress::Output(shown(line, redactor)));
        let problem = match timeout(LONGEST_COMMAND, execute(command, claim.parent(), env, output)).await {
            Ok(Ok(status)) if status.success() => continue,
            Ok(Ok(status)) => format!("failed ({status})"),
            Ok(Err(error)) => format!("could not be run: {error}"),
            Err(_) => "was stopped after an hour".to_owned(),
        };
        return Err(failure(format!("command {number} of {} {problem}", commands.len())));
    }
    claim.finish().map_err(unprepared)?;
    if !directory.exists() {
        let remark = format!("The commands did not make {}, so they can be run again.", directory.display());
        report(Progress::Remark(shown(&remark, redactor)));
    }
    Ok(Outcome::Installed)
}

async fn execute(
    script: &str,
    folder: &Path,
    env: &BTreeMap<OsString, OsString>,
    mut output: impl FnMut(&str),
) -> io::Result<ExitStatus> {
    let mut command = shell(script);
    command.current_dir(folder).env_clear().envs(env);
    let mut group = ProcessGroup::spawn(command)?;
    let (stdout, stderr) = group.pipes()?;
    let mut reading = pin!(async {
        let mut lines = pin!(stream::select(lines::of(stdout), lines::of(stderr)));
        while let Some(line) = lines.next().await {
            output(&line);
        }
    });
    let status = tokio::select! {
        status = group.exited() => status,
        () = &mut reading => return group.exited().await,
    };
    drop(group);
    drop(timeout(LAST_OUTPUT, reading).await);
    status
}

#[cfg(unix)]
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    // Through one pipe, errors keep their place among the other lines.
    command.arg("-c").arg(format!("exec 2>&1; {script}"));
    command
}

#[cfg(windows)]
fn shell(script: &str) -> Command {
    let mut command = Command::new("cmd.exe");
    command.args(["/d", "/s", "/c"]).raw_arg(format!("\"{script}\""));
    command
}
