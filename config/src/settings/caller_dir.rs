//! Whose folder `${caller.dir}` is, in a child that is not started for one caller.

use super::Table;
use crate::{Config, Instancing, Launch, Result, Transport};

/// The gateway's only caller, if an upstream's one child is to use that caller's folders.
///
/// They are the folders that the caller's own child will have once there are more callers.
pub(super) fn folder_owner(
    table: &Table<'_>,
    launch: &Launch,
    instance: Instancing,
    gateway: &Config,
) -> Result<Option<String>> {
    let Launch::Command(command) = launch else { return Ok(None) };
    if instance.separates_callers() && gateway.transport != Transport::Stdio {
        return Ok(None);
    }
    let sole_caller = gateway.access.sole_caller().map(|name| gateway.access.lasting_name(&name));
    if command.varies() {
        return sole_caller.map(Some).ok_or_else(|| {
            let problem = "gives all callers one child, so `${caller.dir}` is nobody's; \
                           write `instance: per_caller`, or name one folder for all";
            let cause = ["relay_port", "relay_url", "instance"]
                .into_iter()
                .filter_map(|key| table.get(key))
                .next_back();
            cause.map_or_else(
                || table.error(format_args!("the upstream {problem}")),
                |field| field.error(problem),
            )
        });
    }
    let has_own_folders = command.confinement.sandbox().is_some() && instance != Instancing::Shared;
    Ok(sole_caller.filter(|_| has_own_folders))
}
