//! Keeping the instances and lists of an upstream that varies by caller in line with what each caller has connected.

use std::{sync::Arc, time::Duration};

use portico_config::Config;
use portico_protocol::{Caller, Era, ListKind};
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{Instant, interval_at},
};

use super::{Sink, instance::Identity, pool::Pool};
use crate::credentials::{AccountChange, CredentialsError};

const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

/// Follows the changes until the pool stops.
pub async fn follow(pool: Arc<Pool>, mut changes: Receiver<AccountChange>) {
    let mut sweeps = interval_at(Instant::now() + SWEEP_INTERVAL, SWEEP_INTERVAL);
    let mut common_lists = None;
    loop {
        tokio::select! {
            () = pool.common.retired() => return,
            change = changes.recv() => match change {
                Ok(change) if *change.upstream == *pool.common.name => changed(&pool, &Caller::new(&change.caller)),
                Ok(_) => {}
                Err(RecvError::Lagged(_)) => {
                    check_all(&pool, |_| false);
                    report(&pool, None, &all_lists());
                }
                Err(RecvError::Closed) => return,
            },
            lists = pool.common.lists_other_than(common_lists.clone()) => {
                common_lists = lists;
                // Those whose lists were like the common ones have had no catalog of their own.
                reread(&pool, pool.callers.known());
            }
            _ = sweeps.tick() => reread(&pool, pool.callers.remembered.remove_expired()),
        }
    }
}

/// The caller's clients are told in any case, since the new lists are read only when one of them asks.
fn changed(pool: &Pool, caller: &Caller) {
    tracing::debug!(upstream = %pool.common.name, %caller, "a caller's account has changed");
    check(pool, caller);
    forget_copy(pool, caller);
    report(pool, Some(caller), &all_lists());
}

/// A reload can change a static client's secrets, and take an upstream out of a caller's policy.
pub fn reloaded(pools: &[Arc<Pool>], sink: &Sink, earlier: &Config) {
    for pool in pools.iter().filter(|pool| pool.common.varies) {
        check_all(pool, |caller| sink.catalogs.scope(caller, &pool.common.name).is_none());
        let access = &pool.common.settings().gateway.access;
        for caller in sink.subscriptions.callers_with_streams() {
            if access.secrets_of(&caller) != earlier.access.secrets_of(&caller) {
                changed(pool, &caller);
            }
        }
    }
}

/// Drops a caller's remembered lists, which its instance has since found to be the common ones.
pub fn forget_lists(pool: &Pool, caller: &Caller) {
    if pool.callers.remembered.remove(caller) {
        report(pool, Some(caller), &[]);
    }
}

/// Drops the copy of a caller's lists from another replica, which does not announce that the caller has lost access.
pub fn forget_copy(pool: &Pool, caller: &Caller) {
    if pool
        .common
        .shared
        .other_replicas()
        .is_some_and(|others| others.forget_lists(&pool.common.name, caller))
    {
        report(pool, Some(caller), &[]);
    }
}

/// Checks every caller, and leaves nothing of those who are `shut_out`.
fn check_all(pool: &Pool, shut_out: impl Fn(&Caller) -> bool) {
    for caller in pool.callers.known() {
        if shut_out(&caller) {
            pool.callers.stop(&caller, "because the caller may no longer use the upstream");
            pool.callers.remembered.remove(&caller);
        } else if !check(pool, &caller) {
            continue;
        }
        report(pool, Some(&caller), &[]);
    }
}

/// Ends a caller's instance and forgets its lists, if they come from a sign-in or a key that it no longer has. Returns
/// whether there was either to end.
pub fn check(pool: &Pool, caller: &Caller) -> bool {
    let callers = &pool.callers;
    let standing = |identity: &Identity| standing(pool, identity);
    let own = callers.get(caller);
    let of_instance = own.as_ref().and_then(|own| own.role.identity()).map(|identity| standing(identity));
    match own.zip(of_instance) {
        Some((own, Standing::Replaced)) => {
            callers.retire_instance(&own, "since its caller has new credentials")
        }
        Some((own, ended @ (Standing::Expired | Standing::Disconnected))) => {
            // The tools stay listed, so that a call to one is told to connect again.
            if ended == Standing::Expired {
                callers.remembered.insert_from(&own);
            }
            callers.stop_instance(&own, "because its caller is no longer connected");
        }
        _ => {}
    }
    let of_lists = callers.remembered.identity(caller).map(|identity| standing(&identity));
    if matches!(of_lists, Some(Standing::Replaced | Standing::Disconnected)) {
        callers.remembered.remove(caller);
    }
    [of_instance, of_lists].into_iter().flatten().any(|standing| standing != Standing::Current)
}

/// What has become of the credentials in an identity.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Current,
    Replaced,
    /// The issuer has ended the sign-in.
    Expired,
    Disconnected,
}

fn standing(pool: &Pool, identity: &Identity) -> Standing {
    match pool.common.shared.accounts.credentials(&pool.common.config(), &identity.caller()) {
        Ok(current) if !current.is_same_as(&identity.credentials) => Standing::Replaced,
        Err(CredentialsError::Expired) => Standing::Expired,
        Err(error) if error.needs_account() => Standing::Disconnected,
        _ => Standing::Current,
    }
}

fn all_lists() -> Vec<(Era, ListKind)> {
    Era::BOTH.into_iter().flat_map(|era| ListKind::ALL.map(|kind| (era, kind))).collect()
}

pub fn report(pool: &Pool, caller: Option<&Caller>, announced: &[(Era, ListKind)]) {
    if let Some(sink) = pool.common.shared.sink.upgrade() {
        sink.lists_changed(&pool.common.name, caller, announced);
    }
}

fn reread(pool: &Pool, callers: Vec<Caller>) {
    if let Some(sink) = pool.common.shared.sink.upgrade() {
        callers.iter().for_each(|caller| sink.reread_lists(&pool.common.name, caller));
    }
}
