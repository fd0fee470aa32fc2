//! Running the commands that put an upstream's program on this machine.

mod lines;
mod lock;

use std::{io, pin::pin, time::Duration};

use futures_util::{StreamExt, stream};
use portico_config::{Confinement, Install};
use portico_protocol::redact::Redactor;
use portico_runtime::ProcessGroup;
use portico_sandbox::{Access, Launcher};
use tokio::process::Command;

use self::lock::InstallLock;
pub use self::{lines::shown, lock::Presence};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);

/// A report from a running install. The text holds no secret and no control character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// A command begins.
    Command(String),
    /// The command has written a line.
    Output(String),
    /// The installer itself has something to say.
    Remark(String),
}

/// The ways in which an install succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every command succeeded.
    Installed,
    /// The directory was there, so nothing ran.
    AlreadyThere,
}

/// Why an install stopped. It holds only redacted text and no source, since a cause may quote a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InstallError(String);

/// Runs the commands in order, up to the first that fails. Dropping the future kills all that they started. It also
/// fails if another process is installing the same directory.
pub async fn run(
    install: &Install,
    launcher: &Launcher,
    redactor: &Redactor,
    mut report: impl FnMut(Progress) + Send,
) -> Result<Outcome, InstallError> {
    let Install { directory, commands, env, is_confined } = install;
    let fail = |reason: &str| InstallError(shown(reason, redactor));
    if Presence::of(directory) == Presence::Present {
        return Ok(Outcome::AlreadyThere);
    }
    let env = env.as_ref().map_err(|reason| fail(reason))?;
    let cannot_install =
        |error: io::Error| fail(&format!("cannot install in {}: {error}", directory.display()));
    let Some(lock) = InstallLock::take(directory).map_err(cannot_install)? else {
        return Ok(Outcome::AlreadyThere);
    };
    if let Some(aside) = lock.move_leftovers_aside().map_err(cannot_install)? {
        let remark = format!("What the last try left is now in {}.", aside.display());
        report(Progress::Remark(shown(&remark, redactor)));
    }
    let parent = directory.parent().unwrap_or(directory);
    let access = Access {
        confinement: if *is_confined { Confinement::Standard } else { Confinement::Off },
        own_folders: vec![parent.to_owned()],
        runtime_folders: Vec::new(),
        installed: None,
    };
    for (script, number) in commands.iter().zip(1..) {
        report(Progress::Command(shown(script, redactor)));
        let mut command = shell(script);
        command.current_dir(parent).env_clear().envs(env);
        execute(command, launcher, access.clone(), |line| report(Progress::Output(shown(line, redactor))))
            .await
            .map_err(|reason| fail(&format!("command {number} of {} {reason}", commands.len())))?;
    }
    lock.finish().map_err(cannot_install)?;
    if !directory.exists() {
        let remark = format!("The commands did not make {}, so they can be run again.", directory.display());
        report(Progress::Remark(shown(&remark, redactor)));
    }
    Ok(Outcome::Installed)
}

/// Runs one command. The error is a phrase that follows the command's number.
async fn execute(
    command: Command,
    launcher: &Launcher,
    access: Access,
    mut output: impl FnMut(&str),
) -> Result<(), String> {
    let cannot_run = |error: io::Error| format!("could not be run: {error}");
    let spawned = launcher.spawn(command, access, ProcessGroup::spawn).await;
    let ((group, stdout, stderr), covers, _) = spawned.map_err(|error| error.to_string())?;
    let reading = async {
        let mut lines = pin!(stream::select(lines::read(stdout), lines::read(stderr)));
        while let Some(line) = lines.next().await {
            output(&line);
        }
    };
    let exit = tokio::select! {
        exit = group.run(COMMAND_TIMEOUT, reading) => exit.ok_or("was stopped after an hour")?,
        error = covers.keep_renewing() => return Err(format!("was stopped, since Portico {error}")),
    };
    let status = exit.map_err(cannot_run)?;
    if status.success() { Ok(()) } else { Err(format!("failed ({status})")) }
}

#[cfg(unix)]
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    // With both streams in one pipe, errors stay in order among the other lines.
    command.arg("-c").arg(format!("exec 2>&1; {script}"));
    command
}

#[cfg(windows)]
fn shell(script: &str) -> Command {
    let mut command = Command::new("cmd.exe");
    command.args(["/d", "/s", "/c"]).raw_arg(format!("\"{script}\""));
    command
}
