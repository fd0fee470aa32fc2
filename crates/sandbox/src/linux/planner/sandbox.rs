//! Turning an upstream's `sandbox` into grants.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use portico_config::Sandbox;

use super::{
    child::{Child, is_executable},
    runtime, siblings, system,
    view::is_hidden,
};
use crate::{
    error::{LaunchError, Result, Step},
    linux::{
        links::{links_on, real_paths},
        plan::{Cover, Plan, Right, Rule},
        support::Support,
    },
    policy::Access,
};

/// Completes the plan of a child that has a sandbox, or says which rule cannot be enforced.
pub fn confine(
    plan: &mut Plan,
    child: &Child<'_>,
    sandbox: &Sandbox,
    access: &Access,
    covers: &[Rule<Cover>],
    support: &Support,
) -> Result<()> {
    if let Some(lack) = support.lack_for_sandbox() {
        return Err(LaunchError::unenforceable(lack));
    }
    if let (Some(_), Err(reason)) = (&sandbox.network, &support.namespaces) {
        let reason = format_args!("`network` needs namespaces, which are not available ({reason})");
        return Err(LaunchError::unenforceable(reason));
    }
    let wanted = wanted(child, sandbox, access)?;
    let grants = resolve(&wanted, covers);
    if let Some(mounts) = &mut plan.mounts {
        let paths = wanted.iter().map(|grant| &grant.path).chain([&child.cwd]);
        let links: BTreeSet<_> = paths.flat_map(|path| links_on(path)).collect();
        mounts.links =
            links.into_iter().map(OsString::from).chain(system::DEVICE_LINKS.map(Into::into)).collect();
        plan.grants = Some(grants);
        return Ok(());
    }
    refuse_covers_in_writable(&grants, covers)?;
    // Many programs fail on a settings file in their working folder that they can see but not open.
    let is_withheld = |cwd: &PathBuf| !grants.iter().any(|grant| grant.contains(cwd));
    if (real_paths([&child.cwd]).iter().any(is_withheld) || siblings::fails_on_hidden_env(covers, child))
        && !child.needs_cwd()
    {
        plan.cwd = Some("/".into());
    }
    plan.grants = Some(grants.into_iter().flat_map(|grant| siblings::around(grant, covers)).collect());
    Ok(())
}

/// All that the child is to be granted, by the paths that it would use.
fn wanted(child: &Child<'_>, sandbox: &Sandbox, access: &Access) -> Result<Vec<Rule<Right>>> {
    let written = sandbox.write.iter().chain(&access.own_folders);
    let writable = real_paths(written.clone());
    // The child may have put a link there on an earlier run, to be granted whatever it leads to.
    let may_be_planted = |path: &Path| {
        let is_writable = |path: &PathBuf| writable.iter().any(|folder| path.starts_with(folder));
        links_on(path).iter().any(is_writable)
    };
    for path in sandbox.read.iter().chain(written.clone()) {
        path.metadata().step(format_args!("enforce its sandbox, which names {}", path.display()))?;
        if may_be_planted(path) {
            let reason = format_args!("{} leads through a link that the server could change", path.display());
            return Err(LaunchError::unenforceable(reason));
        }
    }
    let mut implied = system::readable(child);
    implied.extend(runtime::paths(child));
    implied.extend(access.runtime_folders.iter().chain(&access.installed).cloned());
    // A virtual environment links to its interpreter.
    implied.retain(|path| path.exists() && (is_executable(path) || !may_be_planted(path)));

    let read = implied.iter().chain(&sandbox.read).map(|path| Rule::new(path, Right::Read));
    let write = written.map(PathBuf::as_path).chain(system::DEVICES.map(Path::new));
    Ok(read.chain(write.map(|path| Rule::new(path, Right::Write))).collect())
}

/// The grants by their real paths, without those that are hidden or add nothing. A folder comes before what is in it.
fn resolve(wanted: &[Rule<Right>], covers: &[Rule<Cover>]) -> Vec<Rule<Right>> {
    let real = |grant: &Rule<Right>| Some(Rule::new(grant.path.canonicalize().ok()?, grant.kind));
    let sorted: BTreeSet<_> = wanted.iter().filter_map(real).collect();
    let mut grants = Vec::<Rule<Right>>::new();
    for grant in sorted.into_iter().filter(|grant| !is_hidden(&grant.path, covers)) {
        let includes = |outer: &Rule<Right>| {
            let is_between = |cover: &Rule<Cover>| outer.contains(&cover.path) && cover.contains(&grant.path);
            outer.contains(&grant.path)
                && (outer.kind == Right::Write || grant.kind == Right::Read)
                && !covers.iter().any(is_between)
        };
        if !grants.iter().any(includes) {
            grants.push(grant);
        }
    }
    grants
}

/// Landlock alone could guard such a file only by keeping the child from making any file beside it.
fn refuse_covers_in_writable(grants: &[Rule<Right>], covers: &[Rule<Cover>]) -> Result<()> {
    for grant in grants.iter().filter(|grant| grant.kind == Right::Write) {
        if let Some(cover) = covers.iter().find(|cover| siblings::withholds(cover, grant)) {
            return Err(LaunchError::unenforceable(format_args!(
                "{} holds the gateway's {}, and protecting that in a writable folder needs user namespaces",
                grant.path.display(),
                cover.path.display()
            )));
        }
    }
    Ok(())
}
