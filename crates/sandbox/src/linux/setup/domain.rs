//! Entering a Landlock domain. Whatever its rules, a process in one cannot look into a process outside.

use std::io;

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, RestrictSelf, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope,
};
use rustix::thread::CapabilitySet;

use super::{capabilities, mount::open_exactly};
use crate::linux::plan::{Right, Rule};

/// The rights of this version are used as far as the kernel has them.
const NEWEST_ABI: ABI = ABI::V9;

/// The version of the kernel's ABI, or 0.
pub fn abi() -> u8 {
    RestrictSelf::default().no_new_privs(false).apply().map_or(0, |status| ABI::from(status.landlock) as u8)
}

pub fn enter<'a>(grants: impl Iterator<Item = &'a Rule<Right>>, is_sandbox: bool) -> io::Result<()> {
    match restrict(grants, is_sandbox).map_err(io::Error::other)? {
        RulesetStatus::NotEnforced => Err(io::ErrorKind::Unsupported.into()),
        RulesetStatus::PartiallyEnforced | RulesetStatus::FullyEnforced => Ok(()),
    }
}

fn restrict<'a>(
    grants: impl Iterator<Item = &'a Rule<Right>>,
    is_sandbox: bool,
) -> Result<RulesetStatus, RulesetError> {
    // Without a sandbox, only the contents of files are guarded.
    let handled = if is_sandbox {
        AccessFs::from_all(NEWEST_ABI)
    } else {
        AccessFs::from_all(ABI::V3) & !AccessFs::ReadDir
    };
    let mut ruleset = Ruleset::default().handle_access(handled)?;
    if is_sandbox {
        ruleset = ruleset.scope(Scope::from_all(NEWEST_ABI))?;
    }
    let mut ruleset = ruleset.create()?;
    for grant in grants {
        let rights = rights(grant.kind) & handled;
        // What has gone since the plan was made is not granted.
        if !rights.is_empty()
            && let Ok(opened) = open_exactly(&grant.path)
        {
            ruleset = ruleset.add_rule(PathBeneath::new(opened, rights))?;
        }
    }
    // The kernel insists on this flag for all but root, whose children can thus still run setuid programs.
    let no_new_privs = is_sandbox || !capabilities::has(CapabilitySet::SYS_ADMIN);
    Ok(ruleset.no_new_privs(no_new_privs).restrict_self()?.ruleset)
}

fn rights(right: Right) -> BitFlags<AccessFs> {
    match right {
        Right::Write => AccessFs::from_all(NEWEST_ABI),
        Right::Read => AccessFs::from_read(NEWEST_ABI),
        Right::List => AccessFs::ReadDir.into(),
    }
}
