//! The keys that say whether callers share an upstream.

use std::time::Duration;

use super::{Table, remote::ADDRESS_KEYS, sandbox};
use crate::{Access, Relay, Result, is_loopback, value};

pub(super) const INSTANCES: &[(&str, Instancing)] =
    &[("auto", Instancing::Auto), ("shared", Instancing::Shared), ("per_caller", Instancing::PerCaller)];

const CALLER_IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_CHILDREN: usize = 32;
/// A session costs no process, so there is room for a large organisation.
const MAX_SESSIONS: usize = 16_384;

/// Whether callers share an upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instancing {
    /// One process or session serves everyone.
    Shared,
    /// `auto` with one caller, who gets one process or session as if it were shared.
    SoleCaller,
    /// `auto` with several callers. Each gets its own process or session, which serves all of that caller's clients.
    /// A remote link that has no session is shared.
    Auto,
    /// Each caller gets its own, which takes the era and the capabilities of the client that starts it.
    PerCaller,
}

impl Instancing {
    /// Whether callers get instances of their own.
    pub fn separates_callers(self) -> bool {
        matches!(self, Self::Auto | Self::PerCaller)
    }
}

pub(super) fn read(table: &Table<'_>, relay: Option<&Relay>, access: &Access) -> Result<Instancing> {
    Ok(match table.parse("instance", value::one_of(INSTANCES))?.unwrap_or(Instancing::Auto) {
        // A relay alone has nothing that callers could have apart.
        _ if is_relay_only(table) => Instancing::Shared,
        // Only one process can listen on the port.
        Instancing::Auto if is_relay_target(table, relay)? => Instancing::Shared,
        Instancing::Auto if access.sole_caller().is_some() => Instancing::SoleCaller,
        written => written,
    })
}

/// Whether the upstream is a child that its own relay may lead to.
fn is_relay_target(table: &Table<'_>, relay: Option<&Relay>) -> Result<bool> {
    let is_local = relay.and_then(|relay| relay.url.host_str()).is_some_and(is_loopback);
    Ok(is_local && is_child(table) && !sandbox::has_network_rule(table)?)
}

pub(super) fn idle_timeout(
    table: &Table<'_>,
    upstream: &str,
    instance: Instancing,
) -> Result<Option<Duration>> {
    let written = table.parse("idle_timeout", value::timeout)?;
    if instance.separates_callers() {
        return Ok(written.or(Some(CALLER_IDLE_TIMEOUT)));
    }
    if instance == Instancing::Shared && !is_child(table) {
        warn_if_written(table, "idle_timeout", upstream, "has no effect on a remote upstream that is shared");
    }
    Ok(written.filter(|_| is_child(table)))
}

pub(super) fn starts_on_demand(table: &Table<'_>) -> bool {
    is_child(table) && table.get("idle_timeout").is_some()
}

pub(super) fn max_instances(table: &Table<'_>, upstream: &str, instance: Instancing) -> Result<usize> {
    if instance == Instancing::Shared {
        warn_if_written(table, "max_instances", upstream, "has no effect on an upstream that is shared");
    }
    let default = if is_child(table) { MAX_CHILDREN } else { MAX_SESSIONS };
    Ok(table.parse("max_instances", value::positive)?.unwrap_or(default))
}

/// This goes by the keys, since the launch of an upstream that lacks a variable does not say what it would be.
fn is_child(table: &Table<'_>) -> bool {
    !is_remote(table) && !is_relay_only(table)
}

fn is_remote(table: &Table<'_>) -> bool {
    ADDRESS_KEYS.iter().any(|key| table.get(key).is_some())
}

fn is_relay_only(table: &Table<'_>) -> bool {
    let has_relay = table.get("relay_url").or(table.get("relay_port")).is_some();
    has_relay && !is_remote(table) && table.get("command").is_none()
}

fn warn_if_written(table: &Table<'_>, key: &str, upstream: &str, problem: &str) {
    if let Some(field) = table.get(key) {
        field.scope.warn(field.warning(problem).about(upstream));
    }
}
