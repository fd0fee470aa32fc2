//! Getting a caller's own lists at an upstream that varies by caller, where only an instance that acts as that caller
//! can read them.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use portico_protocol::{CallError, Caller, Era, FailureReason, ListKind};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    account_changes,
    instance::{Identity, Instance},
    lease::Lease,
    pool::Pool,
};
use crate::notify::OtherReplicas;

/// How long a list waits for an instance that has had its first start.
const RESTART_TIMEOUT: Duration = Duration::from_secs(1);
/// A replica that has just claimed an instance takes a moment to start it, so it is asked again after this long.
const CLAIM_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_CLAIM_ATTEMPTS: u32 = 8;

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
    let identity =
        Arc::new(pool.identify(&caller).inspect_err(|_| account_changes::forget_copy(&pool, &caller))?);
    if let Some(own) = pool.callers.get(&caller).filter(|_| pool.keep_if_current(&identity)) {
        return refresh(&own, need).await;
    }
    let (era, _) = need.list();
    let others = pool.elsewhere(&caller, era);
    if let Some(others) = &others
        && fetch(&pool, others, &identity, need).await?
    {
        return Ok(());
    }
    // A session is cheap enough to be opened again for a list.
    if !pool.is_remote() && pool.callers.remembered.are_current(&identity) {
        return Ok(());
    }
    let Some(lease) = start(&pool, others, identity, need).await? else { return Ok(()) };
    refresh(&lease.instance, need).await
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
    let Some(others) = others else { return pool.lease_for_lists(&caller, need).map(Some) };
    for attempt in 0..MAX_CLAIM_ATTEMPTS {
        sleep(CLAIM_RETRY_DELAY * attempt).await;
        if let Some(claim) = others.claim(upstream, &caller).await {
            let lease = pool.lease_for_lists(&caller, need)?;
            others.hold(upstream, &caller, claim, lease.instance_ended().boxed());
            return Ok(Some(lease));
        }
        if fetch(pool, &others, &identity, need).await? {
            return Ok(None);
        }
    }
    Err(pool.common.failure(FailureReason::Unavailable, "is moving between replicas".into()))
}

/// Returns whether another replica has the caller's instance.
async fn fetch(
    pool: &Pool,
    others: &Arc<dyn OtherReplicas>,
    identity: &Arc<Identity>,
    need: Need,
) -> Result<bool, CallError> {
    let caller = identity.caller();
    let (era, kind) = need.list();
    if !Arc::clone(others).refresh(&pool.common.name, &caller, kind, era).await? {
        return Ok(false);
    }
    let Some(listings) = pool.copy_of_lists(&caller).and_then(|copy| copy.listings) else {
        account_changes::forget_lists(pool, &caller);
        return Ok(true);
    };
    let is_first = pool.callers.remembered.identity(&caller).is_none();
    // The copy goes when that instance stops.
    pool.callers.remembered.insert(Arc::clone(identity), listings);
    // An announcement may have brought the copy a moment ago, and have yet to put it in the catalog.
    if is_first {
        account_changes::report(pool, Some(&caller), &[]);
    }
    Ok(true)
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
        let is_starting = |_| own.failure(FailureReason::Unavailable, "is still starting".into());
        match need {
            Need::Name => own.until_up(era).await?,
            Need::List(..) => timeout_at(deadline, own.until_up(era)).await.map_err(is_starting)??,
        }
    }
    own.refresh(kind, era).await;
    Ok(())
}
