//! Entering a mount namespace, and the user namespace that an ordinary user needs for that.

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
};

use nix::{
    errno::Errno,
    sched::{CloneFlags, setns, unshare},
};
use rustix::{
    mount::{MountPropagationFlags, mount_change},
    process::{DumpableBehavior, getegid, geteuid, set_dumpable_behavior},
    thread::CapabilitySet,
};

use super::capabilities;
use crate::{
    error::{Result, Step},
    linux::{channel::LauncherEnd, plan::Report},
};

/// The new namespaces of this process.
pub struct Entered {
    mount: File,
    user: Option<File>,
}

impl Entered {
    pub fn has_user_namespace(&self) -> bool {
        self.user.is_some()
    }

    /// Hands the namespaces to the gateway, which needs them to hide a file that is replaced later.
    pub fn report(&self, channel: &LauncherEnd) -> Result<()> {
        let descriptors: Vec<_> = [&self.mount].into_iter().chain(&self.user).map(File::as_fd).collect();
        channel.report(&Report::Namespaces { has_user_namespace: self.has_user_namespace() }, &descriptors)
    }
}

pub fn enter() -> Result<Entered> {
    let needs_user_namespace = !capabilities::has(CapabilitySet::SYS_ADMIN);
    if needs_user_namespace {
        enter_user_namespace().step("enter a user namespace")?;
    }
    unshare(CloneFlags::CLONE_NEWNS).step("enter a mount namespace")?;
    // The child sees what is mounted outside later, and its own mounts stay inside.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .step("mount in a namespace")?;
    let open = |name| File::open(format!("/proc/self/ns/{name}")).step("open a namespace");
    Ok(Entered { mount: open("mnt")?, user: needs_user_namespace.then(|| open("user")).transpose()? })
}

/// The process keeps its user and all its groups, though those that are not mapped show as `nogroup`.
fn enter_user_namespace() -> io::Result<()> {
    // In a user namespace, root would lose its rights over the files of other users.
    if capabilities::has(CapabilitySet::DAC_OVERRIDE) {
        return Err(io::Error::other("root needs CAP_SYS_ADMIN"));
    }
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    // A binary with file capabilities starts out unable to write its own maps.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    unshare(CloneFlags::CLONE_NEWUSER).map_err(|errno| match errno {
        // The usual text for this error speaks of a full disk.
        Errno::ENOSPC => io::Error::other("the limit user.max_user_namespaces allows no more"),
        errno => errno.into(),
    })?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Joins the namespaces of a running child, which the gateway has passed as standard streams.
pub fn join_inherited(has_user_namespace: bool) -> Result<()> {
    if has_user_namespace {
        setns(io::stdout(), CloneFlags::CLONE_NEWUSER).step("join the child's user namespace")?;
    }
    setns(io::stdin(), CloneFlags::CLONE_NEWNS).step("join the child's mount namespace")
}
