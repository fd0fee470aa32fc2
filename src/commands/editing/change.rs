//! What `add` and `remove` share: saving an edit, and having the running gateways apply it.

use std::{
    fs::{File, TryLockError},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use portico_config::{
    Sources,
    edit::{Draft, EditError, Files},
};
use serde::Serialize;

use crate::{
    commands::running::{action::Outcomes, gateways::Gateways},
    control::message::Request,
    executor,
    output::{self, inert},
    render,
};

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Opens the config's files. A shell may lack the tokens that serving needs, which is no reason to refuse an edit.
pub fn open(sources: &Sources) -> anyhow::Result<Files> {
    let unserved = Sources { serves: false, ..sources.clone() };
    Ok(Files::open_or_new(sources).or_else(|_| Files::open_or_new(&unserved))?)
}

/// Makes an edit to the files as they are now, and saves it.
pub fn save(
    sources: &Sources,
    path: &Path,
    edit: impl FnOnce(&Files) -> Result<Draft, EditError>,
) -> anyhow::Result<Draft> {
    let _turn = wait_for_turn(path)?;
    let draft = edit(&open(sources)?)?;
    match draft.save() {
        Err(EditError::Conflict) => {
            bail!("{} has just changed, so nothing was saved; try again", path.display())
        }
        saved => saved?,
    }
    draft.notes.iter().for_each(|note| output::warn(inert(note)));
    Ok(draft)
}

/// Locks the file's folder, or two commands at once could each save over the other's edit. Where a folder cannot be
/// locked, the editor's own check for changes has to do.
fn wait_for_turn(path: &Path) -> anyhow::Result<Option<File>> {
    let Some(folder) = path.parent().and_then(|folder| File::open(folder).ok()) else { return Ok(None) };
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while let Err(TryLockError::WouldBlock) = folder.try_lock() {
        ensure!(Instant::now() < deadline, "another program keeps the folder of {} locked", path.display());
        thread::sleep(LOCK_POLL_INTERVAL);
    }
    Ok(Some(folder))
}

/// A command's own report, with what became of its edit.
#[derive(Serialize)]
struct Report<'a, T> {
    #[serde(flatten)]
    saved: &'a T,
    gateways: &'a Outcomes,
}

/// Reloads the gateways that serve the file, and prints the report. It fails if one did not take the change.
pub fn apply(sources: &Sources, saved: &(impl Serialize + ToString), json: bool) -> anyhow::Result<()> {
    const UNAPPLIED: &str = "the change is saved, but not in effect";
    // Nothing is printed before this, since a closed pipe ends the command.
    let asked = executor::block_on(async {
        let found = Gateways::find(sources).await?;
        Ok((found.choice_among_others(), found.ask(&Request::ApplyEdit).await))
    });
    let (choice, gateways, reached) = match asked {
        Ok((choice, answers)) => (choice, Outcomes::from(answers), Ok(())),
        Err(error) => (None, Outcomes::default(), Err(error)),
    };
    let printed = match json {
        true => output::line(render::json(&Report { saved, gateways: &gateways })?),
        false => output::line(saved.to_string()).and_then(|()| gateways.print()),
    };
    reached.and(gateways.check()).context(UNAPPLIED)?;
    match choice {
        _ if !gateways.is_empty() => {}
        Some(choice) => output::warn(format_args!(
            "no gateway is running with this file; to change one that is running, {choice}"
        )),
        None if json => {}
        None => output::remark("No gateway is running with this file. `portico serve` starts one."),
    }
    printed
}
