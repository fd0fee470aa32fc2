//! Getting a caller's own lists at an upstream that varies by caller, where only an instance that acts as that caller
//! can read them.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use portico_protocol::{CallError, Caller, Era, ListKind};
use tokio::time::{Instant, timeout_at};

use super::{
    account_changes,
    instance::{Identity, Instance},
    lease::Lease,
    pool::Pool,
};
use crate::notify::OtherReplicas;

/// How long a list waits for an instance that has had its first start.
const RESTART_TIMEOUT: Duration = Duration::from_secs(1);

/// What the lists are wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// A client lists, which is not worth a long wait, nor another caller's state.
    List(Era, ListKind),
    /// A call names something that is not listed so far.
    Name,
}

impl Need {
    fn list(self) -> (Era, ListKind) {
        match self {
            Self::List(era, kind) => (era, kind),
            Self::Name => (Era::Legacy, ListKind::Tools),
        }
    }
}

/// Brings the caller's lists up to date, and starts its instance if no replica has one.
pub async fn load(pool: Arc<Pool>, caller: Caller, need: Need) -> Result<(), CallError> {
    pool.common.shared.accounts.loaded().await;
    let identity = Arc::new(pool.identify(&caller)?);
    if let Some(own) = pool.callers.get(&caller).filter(|_| pool.keep_if_current(&identity)) {
        return refresh(&own, need).await;
    }
    let (era, _) = need.list();
    let others = pool.elsewhere(&caller, era);
    if let Some(others) = &others
        && fetch(&pool, others, &identity, need).await
    {
        return Ok(());
    }
    // A session is cheap enough to be opened again for a list.
    if !pool.is_remote() && pool.callers.remembered.are_current(&identity) {
        return Ok(());
    }
    if need != Need::Name && has_common_lists(&pool) && pool.is_full() {
        tracing::debug!(upstream = %pool.common.name, %caller, "no instance is free, so the common lists are shown");
        return Ok(());
    }
    let Some(lease) = start(&pool, others, identity, need).await? else { return Ok(()) };
    refresh(&lease.instance, need).await
}

fn has_common_lists(pool: &Pool) -> bool {
    pool.common.lists().listings.is_some()
}

/// Returns `None` if another replica has just started the instance, whose lists have then been fetched.
async fn start(
    pool: &Pool,
    others: Option<Arc<dyn OtherReplicas>>,
    identity: Arc<Identity>,
    need: Need,
) -> Result<Option<Lease>, CallError> {
    let upstream = &pool.common.name;
    let caller = identity.caller();
    let Some(others) = others else { return pool.lease_for_lists(&caller).map(Some) };
    let Some(claim) = others.claim(upstream, &caller).await else {
        fetch(pool, &others, &identity, need).await;
        return Ok(None);
    };
    let lease = pool.lease_for_lists(&caller)?;
    others.hold(upstream, &caller, claim, lease.instance_ended().boxed());
    Ok(Some(lease))
}

/// Returns whether another replica has the caller's instance.
async fn fetch(pool: &Pool, others: &Arc<dyn OtherReplicas>, identity: &Arc<Identity>, need: Need) -> bool {
    let caller = identity.caller();
    let (era, kind) = need.list();
    let is_held = Arc::clone(others).refresh(&pool.common.name, &caller, kind, era).await;
    match pool.copy_of_lists(&caller).and_then(|copy| copy.listings) {
        _ if !is_held => {}
        // The copy goes when that instance stops.
        Some(listings) => pool.callers.remembered.insert(Arc::clone(identity), listings),
        None if has_common_lists(pool) => account_changes::forget_lists(pool, &caller),
        None => {}
    }
    is_held
}

/// Waits for an instance at this replica to come up, and to reread a list that is out of date.
pub async fn refresh(own: &Arc<Instance>, need: Need) -> Result<(), CallError> {
    let (era, kind) = need.list();
    if !own.is_up() {
        // A session is opened only for a use.
        let _lease = Lease::new(own, None);
        let mut deadline = Instant::now() + RESTART_TIMEOUT;
        if own.status().first_start.is_none() {
            deadline = deadline.max(own.usage.created + own.settings().gateway.startup_wait);
        }
        match need {
            Need::Name => own.until_up(era).await?,
            Need::List(..) => timeout_at(deadline, own.until_up(era)).await.unwrap_or(Ok(()))?,
        }
    }
    own.refresh(kind, era).await;
    Ok(())
}
