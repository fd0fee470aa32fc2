//! The launcher's own process, which has one thread and has read no configuration.

mod capabilities;
mod domain;
mod hide;
mod mount;
mod namespaces;
mod network;
mod root;
mod ssh;

use std::{
    env,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, ExitCode},
};

use super::{
    channel::LauncherEnd,
    lineage::Lineage,
    plan::{Mounts, Plan, Report, Task},
};
use crate::error::{Result, Step};

/// If the gateway started this process as its launcher, does that work. `main` must call this before all else.
pub fn run_if_launcher() -> Option<ExitCode> {
    let channel = LauncherEnd::inherited()?;
    let outcome = channel.task().and_then(|task| match task {
        Task::Probe => probe(&channel),
        Task::Launch(plan) => launch(&plan, &channel),
        Task::Renew { covers, has_user_namespace } => {
            namespaces::join_inherited(has_user_namespace).and_then(|()| hide::renew(&covers))
        }
    });
    let Err(error) = outcome else { return Some(ExitCode::SUCCESS) };
    channel.report_failure(error);
    Some(ExitCode::FAILURE)
}

fn probe(channel: &LauncherEnd) -> Result<()> {
    channel.report(&Report::Landlock(domain::abi()), &[])?;
    let entered = namespaces::enter()?;
    mount::try_each_kind().step("mount in a namespace")?;
    entered.report(channel)
}

/// Returns only if the program could not be executed.
fn launch(plan: &Plan, channel: &LauncherEnd) -> Result<()> {
    let inherited_cwd = env::current_dir().ok();
    let mut has_user_namespace = false;
    if let Some(mounts) = &plan.mounts {
        let cwd = plan.cwd.clone().map(PathBuf::from).or(inherited_cwd.clone());
        has_user_namespace = set_up_namespaces(plan, mounts, cwd, channel)?;
    }
    if plan.has_own_network {
        network::isolate(channel)?;
    }
    match (&plan.cwd, inherited_cwd) {
        (Some(cwd), _) => {
            env::set_current_dir(cwd).step(format_args!("enter the folder {}", cwd.display()))?
        }
        // Entering the folder again puts the process on top of the new mounts. A service may have no right to.
        (None, Some(cwd)) => drop(env::set_current_dir(cwd)),
        (None, None) => {}
    }
    // A user namespace already keeps the child out of other processes, and Landlock would forbid it mounts of its own.
    if let Some(grants) = plan.grants.as_ref().filter(|_| plan.is_sandbox || !has_user_namespace) {
        let has_own_root = plan.is_sandbox && plan.mounts.is_some() && root::is_needed(grants);
        let private = has_own_root.then(root::private_grant);
        domain::enter(grants.iter().chain(&private), plan.is_sandbox).step("apply Landlock")?;
    }
    // A command such as `doctor` has no mark to pass on. Where none can be made, no gateway has a control socket.
    drop(Lineage::mark());
    capabilities::reduce(plan.is_sandbox).step("drop capabilities")?;

    let error = Command::new(&plan.program).args(&plan.args).env_clear().envs(plan.env.clone()).exec();
    Err(error).step(format_args!("run {}", plan.program.display()))
}

/// Returns whether the process has its own user namespace.
fn set_up_namespaces(
    plan: &Plan,
    mounts: &Mounts,
    cwd: Option<PathBuf>,
    channel: &LauncherEnd,
) -> Result<bool> {
    // In a user namespace it can no longer be seen which files are root's.
    let ssh_settings = ssh::settings_of_root();
    let entered = namespaces::enter()?;
    entered.report(channel)?;
    if entered.has_user_namespace() {
        ssh::replace_with_copies(&ssh_settings).step("keep ssh's settings usable")?;
    }
    hide::apply(&mounts.covers, &mounts.pinned)?;
    if let Some(grants) = plan.grants.as_ref().filter(|grants| plan.is_sandbox && root::is_needed(grants)) {
        root::replace(grants, &mounts.links, cwd)?;
    }
    Ok(entered.has_user_namespace())
}
