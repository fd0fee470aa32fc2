//! What the kernel, and any container around the gateway, lets a launcher do.

use std::{collections::BTreeSet, path::PathBuf, process::Stdio};

use super::{
    channel::GatewayEnd,
    plan::{Report, Task},
};
use crate::{
    error::{Result, Step},
    summary::Summary,
};

/// Landlock's first ABI forbids every rename from one folder to another, which breaks most programs.
const ABI_WITH_RENAMES: u8 = 2;
const ABI_WITH_TRUNCATION: u8 = 3;
const ABI_WITH_SCOPES: u8 = 6;
const ABI_WITH_UNIX_SOCKETS: u8 = 9;

#[derive(Clone)]
pub struct Support {
    /// Why a child cannot have a mount namespace, if it cannot.
    pub namespaces: std::result::Result<(), String>,
    has_user_namespace: bool,
    landlock_abi: u8,
}

impl Support {
    /// Has a launcher try it all. No setting would tell, since Ubuntu grants a user namespace but no rights in it.
    pub async fn probe() -> Result<Self> {
        let (channel, mut command) = GatewayEnd::new().step("start the launcher")?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
        let _launcher = command.spawn().step("start the launcher")?;
        drop(command);
        let reports = channel.perform(&Task::Probe).await?;
        // A seccomp filter may answer a system call with a signal.
        let failure =
            reports.check().map_or_else(|error| error.to_string(), |()| "the attempt was killed".into());
        let mut support = Self { namespaces: Err(failure), has_user_namespace: false, landlock_abi: 0 };
        for report in &reports.all {
            if let Report::Landlock(abi) = report {
                support.landlock_abi = *abi;
            } else if let Report::Namespaces { has_user_namespace } = report {
                support.namespaces = Ok(());
                support.has_user_namespace = *has_user_namespace;
            }
        }
        Ok(support)
    }

    pub fn has_landlock(&self) -> bool {
        self.landlock_abi >= ABI_WITH_RENAMES
    }

    /// Says what a sandbox lacks here, if it cannot be enforced.
    pub fn lack_for_sandbox(&self) -> Option<&'static str> {
        match (&self.namespaces, self.landlock_abi) {
            (Ok(()), ..ABI_WITH_RENAMES) => Some("that needs Landlock, of Linux 5.19 or later"),
            // Without read-only mounts, nothing else would keep the child from emptying any file.
            (Err(_), ..ABI_WITH_TRUNCATION) => Some("that needs Landlock, of Linux 6.2 or later"),
            _ => None,
        }
    }

    /// Says what holds, given the paths that could not be hidden and whether any child has a sandbox.
    pub fn summary(&self, exposed: &BTreeSet<PathBuf>, has_sandbox: bool) -> Summary {
        let mut clauses = vec![if exposed.is_empty() {
            "children cannot read the gateway's files or its /proc entries".to_owned()
        } else {
            let paths: Vec<_> = exposed.iter().map(|path| path.display().to_string()).collect();
            format!("children can read {}, but not the gateway's /proc entries", paths.join(" and "))
        }];
        if let Err(reason) = &self.namespaces {
            clauses.push(format!("namespaces are not available ({reason})"));
        }
        let mut gaps = Vec::new();
        if !exposed.is_empty() {
            gaps.push(match self.has_landlock() {
                true => "to hide the rest, allow namespaces, or move it out of the home, temporary and working folders",
                false => "to hide the rest, allow namespaces",
            });
        }
        if !self.has_user_namespace && !self.has_landlock() {
            gaps.push(
                "without Landlock, of Linux 5.19 or later, children can read each other's /proc entries and those of what started the gateway",
            );
        }
        if has_sandbox && self.landlock_abi < ABI_WITH_SCOPES {
            gaps.push("a sandbox can send signals and use abstract sockets before Linux 6.12");
        }
        if has_sandbox && self.namespaces.is_err() && self.landlock_abi < ABI_WITH_UNIX_SOCKETS {
            gaps.push("a sandbox can use the user's Unix sockets without user namespaces or Linux 7.1");
        }
        let is_warning = !gaps.is_empty();
        clauses.extend(gaps.into_iter().chain(is_warning.then_some("see docs/sandbox.md")).map(String::from));
        Summary { message: clauses.join("; "), is_warning }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without_namespaces(landlock_abi: u8) -> Support {
        Support { namespaces: Err("forbidden".into()), has_user_namespace: false, landlock_abi }
    }

    #[test]
    fn an_old_kernel_refuses_a_sandbox_or_says_what_it_leaves_open() {
        assert!(without_namespaces(2).lack_for_sandbox().is_some());
        assert!(Support { namespaces: Ok(()), ..without_namespaces(1) }.lack_for_sandbox().is_some());
        assert!(Support { namespaces: Ok(()), ..without_namespaces(2) }.lack_for_sandbox().is_none());

        let summary = |abi, has_sandbox| without_namespaces(abi).summary(&BTreeSet::new(), has_sandbox);
        assert!(!summary(4, false).is_warning);
        assert!(summary(0, false).message.contains("each other's"));
        assert!(summary(4, true).message.contains("signals"));
        assert!(summary(6, true).message.contains("Unix sockets"));
        assert!(!summary(9, true).is_warning);
    }
}
