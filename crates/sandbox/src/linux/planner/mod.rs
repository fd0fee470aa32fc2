//! Deciding what one child may see, given what the system can enforce.

mod child;
mod runtime;
mod sandbox;
mod siblings;
mod system;
mod view;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use portico_config::create_private_folder;
use rustix::fs::Access as Mode;

use self::child::Child;
pub use self::view::View;
use super::{
    covered::Covered,
    links::{entries_on, real_paths},
    plan::{Cover, Mounts, Plan, Right, Rule},
    support::Support,
};
use crate::{
    error::Result,
    policy::{Access, Protected},
};

pub struct Planned {
    pub plan: Plan,
    pub view: View,
    /// The files that its mounts will cover.
    pub covered: Vec<Covered>,
    /// What the plan cannot hide.
    pub exposed: Vec<PathBuf>,
}

pub fn plan(command: &Command, access: &Access, protected: &Protected, support: &Support) -> Result<Planned> {
    let child = Child::new(command);
    // Only what exists can be covered. If the gateway cannot make this folder, it keeps nothing there either.
    drop(create_private_folder(&protected.children_dir));
    let view = View::new(&child, access);
    let covers = view.covers(protected);
    let mut plan = Plan {
        program: command.get_program().to_owned(),
        args: command.get_args().map(OsString::from).collect(),
        env: command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect(),
        cwd: command.get_current_dir().map(OsString::from),
        is_sandbox: access.confinement.sandbox().is_some(),
        has_own_network: access.confinement.sandbox().is_some_and(|rules| rules.network.is_some()),
        mounts: support.namespaces.is_ok().then(|| Mounts {
            covers: covers.clone(),
            pinned: pinned(protected),
            links: Vec::new(),
        }),
        grants: None,
    };
    let mut exposed = Vec::new();
    if let Some(rules) = access.confinement.sandbox() {
        sandbox::confine(&mut plan, &child, rules, access, &covers, support)?;
    } else if plan.mounts.is_some() {
        plan.grants = support.has_landlock().then(|| vec![Rule::new("/", Right::Write)]);
    } else {
        let given_up = hide_with_landlock(&mut plan, &child, covers, support);
        exposed = names_of_hidden(given_up, protected);
        // The user's other gateways have the same spare folder, so it may be there without being this one's concern.
        if !access.own_folders.iter().any(|folder| folder.starts_with(&protected.spare_temp_dir)) {
            exposed.retain(|path| *path != protected.spare_temp_dir);
        }
    }
    let covered = plan.mounts.as_ref().map(|mounts| Covered::all(&mounts.covers)).unwrap_or_default();
    Ok(Planned { plan, view, covered, exposed })
}

/// Completes the plan of a child that has neither a sandbox nor namespaces. Returns the covers that it goes without.
fn hide_with_landlock(
    plan: &mut Plan,
    child: &Child<'_>,
    covers: Vec<Rule<Cover>>,
    support: &Support,
) -> Vec<Rule<Cover>> {
    if !support.has_landlock() {
        return covers;
    }
    let (kept, given_up): (Vec<_>, Vec<_>) =
        covers.into_iter().partition(|cover| siblings::breaks_nothing(cover, child));
    plan.grants = Some(siblings::all_but(&kept));
    if siblings::fails_on_hidden_env(&kept, child) {
        plan.cwd = Some("/".into());
    }
    given_up
}

/// The folders and links that lead to the gateway's files, and that a child could rename. The next child would find
/// the files uncovered at their new path, and the gateway would read whatever took their place.
fn pinned(protected: &Protected) -> Vec<OsString> {
    let paths = protected.all_hidden().chain(&protected.read_only);
    let mut entries: Vec<_> = paths.filter(|path| path.exists()).flat_map(|path| entries_on(path)).collect();
    entries.sort();
    entries.dedup();
    // A log such as `/dev/stderr` leads through `/proc`.
    entries.retain(|entry| !entry.starts_with("/proc"));
    entries.retain(|entry| (entry.is_symlink() || entry.is_dir()) && entry.parent().is_some_and(is_writable));
    entries.into_iter().map(OsString::from).collect()
}

/// The hidden paths among some covers, with `state_dir` for all that is in it.
fn names_of_hidden(covers: Vec<Rule<Cover>>, protected: &Protected) -> Vec<PathBuf> {
    let state_dir = real_paths([&protected.state_dir]).pop();
    let name = |cover: Rule<Cover>| {
        state_dir.clone().filter(|state_dir| cover.path.starts_with(state_dir)).unwrap_or(cover.path)
    };
    covers.into_iter().filter(|cover| cover.kind == Cover::Hidden).map(name).collect()
}

fn is_writable(path: &Path) -> bool {
    rustix::fs::access(path, Mode::WRITE_OK).is_ok()
}

fn is_readable(path: &Path) -> bool {
    rustix::fs::access(path, Mode::READ_OK).is_ok()
}
