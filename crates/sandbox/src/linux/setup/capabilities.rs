//! Taking from a child of root what would let it undo its confinement.

use std::io;

use rustix::thread::{
    CapabilitySet, capabilities, remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};

/// With these a process can unmount, open a file by its handle, or read a disk or another process's memory.
const ESCAPES: CapabilitySet = CapabilitySet::SYS_ADMIN
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::BPF)
    .union(CapabilitySet::CHECKPOINT_RESTORE)
    .union(CapabilitySet::SYS_MODULE)
    .union(CapabilitySet::SYS_RAWIO)
    .union(CapabilitySet::SYS_BOOT)
    .union(CapabilitySet::MKNOD);
/// A sandbox keeps these, so that root can use what it is granted whoever owns it.
const FILE_RIGHTS: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);

pub fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}

pub fn reduce(is_sandbox: bool) -> io::Result<()> {
    let mut sets = capabilities(None)?;
    let dropped = sets.permitted & if is_sandbox { FILE_RIGHTS.complement() } else { ESCAPES };
    // Root gets its whole bounding set back when it executes a program, unless it may gain no privileges.
    if dropped.iter().any(|capability| remove_capability_from_bounding_set(capability).is_err()) {
        set_no_new_privs(true)?;
    }
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        set.remove(dropped);
    }
    Ok(set_capabilities(None, sets)?)
}
