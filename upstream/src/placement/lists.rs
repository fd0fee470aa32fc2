//! Copies of the lists that callers' instances have at other replicas.
//!
//! A copy is fetched when its instance announces a change, so that names resolve without asking. It is checked again
//! whenever a client lists, because the instance may change a list and say nothing.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use futures_util::{StreamExt, stream};
use portico_protocol::{CallError, Era, FailureReason, ListKind, UpstreamFailure};
use portico_store::{ReplicaError, ReplicaId, Topic};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::{
    Placement,
    announcements::Announcement,
    frame::{Frame, Header},
    key::InstanceKey,
};
use crate::catalog::{ByEra, ListProvider, Listing, PublishedLists, SavedLists, Source};

/// How long a list waits for the other replica, which itself waits up to a second for the instance.
const FETCH_TIMEOUT: Duration = Duration::from_secs(2);
/// A replica that is killed says nothing of its instances, so a copy that is not checked for this long is removed.
const COPY_LIFETIME: Duration = Duration::from_hours(1);
/// How long it waits if there is nothing to show meanwhile, since the instance may be starting there.
const FIRST_FETCH_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_COPIES: usize = 65_536;

/// There is no answer if the replica does not have the instance.
const LISTS: Topic<Request, Response> = Topic::new("lists");

#[derive(Serialize, Deserialize)]
struct Request {
    key: InstanceKey,
    /// The list that a client is waiting for, which the instance is given a moment to reread.
    wanted: Option<(Era, ListKind)>,
    /// The digest of the copy that the asker has.
    known: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Response {
    /// Rises with each response of one replica, since two may overtake each other.
    version: u64,
    lists: OwnLists,
}

#[derive(Serialize, Deserialize)]
enum OwnLists {
    /// The caller sees what everyone does.
    Common,
    Unchanged,
    Changed {
        digest: u64,
        saved: Box<SavedLists>,
    },
    /// The instance acts as its caller, and has not come up. This says why.
    Missing(Box<Header>),
}

#[derive(Default)]
pub struct ListCopies {
    copies: DashMap<InstanceKey, ListCopy, foldhash::fast::RandomState>,
    last_version: AtomicU64,
}

struct ListCopy {
    listings: ByEra<Arc<Listing>>,
    digest: u64,
    holder: ReplicaId,
    version: u64,
    checked: Instant,
}

impl ListCopies {
    /// The copy under the present settings, which a reload may have changed.
    pub fn get(&self, key: &InstanceKey, source: &Source<'_>) -> Option<PublishedLists> {
        let mut copy = self.copies.get_mut(key)?;
        Listing::reshape(&mut copy.listings, source);
        Some(PublishedLists { listings: Some(copy.listings.clone()), ..PublishedLists::default() })
    }

    /// Returns whether there was a copy.
    pub fn remove(&self, key: &InstanceKey) -> bool {
        self.copies.remove(key).is_some()
    }

    /// Removes the copies that have not been checked for too long, and returns whose they were.
    pub fn remove_expired(&self) -> Vec<InstanceKey> {
        let mut expired = Vec::new();
        self.copies.retain(|key, copy| {
            let is_kept = copy.checked.elapsed() < COPY_LIFETIME;
            expired.extend((!is_kept).then(|| key.clone()));
            is_kept
        });
        expired
    }
}

pub fn serve(placement: &Arc<Placement>) {
    let here = Arc::clone(placement);
    placement.replicas.serve(&LISTS, move |request| {
        stream::once(respond(Arc::clone(&here), request)).flat_map(stream::iter)
    });
}

async fn respond(placement: Arc<Placement>, Request { key, wanted, known }: Request) -> Option<Response> {
    let pool = placement.holding_pool(&key)?;
    let mut error = None;
    if let Some((era, kind)) = wanted {
        error = pool.refresh_for_other_replica(&key.caller, kind, era).await.err();
        // The instance may have turned out to have credentials that its caller has replaced.
        pool.callers.get(&key.caller)?;
    }
    let redactor = placement.redactor.for_caller(&key.caller);
    let version = placement.lists.last_version.fetch_add(1, Relaxed);
    let Some(listings) = pool.lists(Some(&key.caller)).and_then(|lists| lists.listings) else {
        let missing =
            |error| OwnLists::Missing(Box::new(Frame::of_outcome(Err(redactor.error(error))).header));
        return Some(Response { version, lists: error.map_or(OwnLists::Common, missing) });
    };
    let saved = SavedLists::of(&listings);
    let digest = foldhash::quality::FixedState::default().hash_one(&saved);
    if known == Some(digest) {
        return Some(Response { version, lists: OwnLists::Unchanged });
    }
    // The other replica redacts them too, but may not know every secret that this one does.
    let saved = Box::new(saved.redacted(&redactor));
    Some(Response { version, lists: OwnLists::Changed { digest, saved } })
}

/// Brings the copy up to date for a client that lists. If the other replica is slow, the client gets it as it is.
/// Returns whether another replica has the instance, or why that has no lists to give.
pub async fn refresh(
    placement: Arc<Placement>,
    key: InstanceKey,
    era: Era,
    kind: ListKind,
) -> Result<bool, CallError> {
    let unanswered = || {
        let detail = "is at another replica, which has not given its lists yet";
        Some(Err(UpstreamFailure::new(&key.upstream, FailureReason::Unavailable, detail, false).into()))
    };
    let refreshing = async {
        let remembered = placement.holders.get(&key);
        if let Some(holder) = remembered
            && let Ok(Some(fetched)) = fetch(&placement, holder, &key, Some((era, kind))).await
        {
            return Some(fetched);
        }
        placement.holders.forget(&key);
        // Without the store, the caller's next call starts a new instance here, which has the common lists.
        match placement.replicas.holder_of(&key.claim_name()).await {
            Ok(Some(holder)) => {
                fetch(&placement, holder, &key, Some((era, kind))).await.unwrap_or_else(|_| unanswered())
            }
            _ => None,
        }
    };
    let has_nothing_to_show = placement.supervisor.pool(&key.upstream).is_some_and(|pool| {
        let mut lists = [None, Some(&key.caller)].into_iter().filter_map(|owner| pool.lists(owner));
        pool.common.varies && lists.all(|lists| lists.listings.is_none())
    });
    let limit = if has_nothing_to_show { FIRST_FETCH_TIMEOUT } else { FETCH_TIMEOUT };
    let fetched = timeout(limit, refreshing).await.unwrap_or_else(|_| unanswered()).transpose()?;
    if fetched.unwrap_or_else(|| placement.lists.remove(&key)) {
        placement.sink.lists_changed(&key.upstream, Some(&key.caller), &[]);
    }
    Ok(fetched.is_some())
}

/// Acts on another replica's announcement that an instance's lists have changed, or have ended with it.
pub async fn changed_at(
    placement: &Placement,
    holder: ReplicaId,
    key: InstanceKey,
    changes: Vec<(Era, ListKind)>,
) {
    if placement.holding_pool(&key).is_some() {
        return;
    }
    if let Ok(Ok(None) | Err(ReplicaError::Gone)) =
        timeout(FETCH_TIMEOUT, fetch(placement, holder, &key, None)).await
    {
        placement.lists.copies.remove_if(&key, |_, copy| copy.holder == holder);
    }
    placement.sink.lists_changed(&key.upstream, Some(&key.caller), &changes);
}

/// Drops the copy of an instance that now runs here, and has the other replicas check theirs.
pub fn moved_here(placement: &Placement, key: &InstanceKey) {
    if placement.lists.copies.remove(key).is_some() {
        placement.sink.lists_changed(&key.upstream, Some(&key.caller), &[]);
        placement.announcer.announce(key.clone(), Announcement::ListsChanged(Vec::new()));
    }
}

/// Gives what [`keep`] returns, or `None` if that replica does not have the instance.
async fn fetch(
    placement: &Placement,
    holder: ReplicaId,
    key: &InstanceKey,
    wanted: Option<(Era, ListKind)>,
) -> Result<Option<Result<bool, CallError>>, ReplicaError> {
    let known = placement.lists.copies.get(key).map(|copy| copy.digest);
    let request = Request { key: key.clone(), wanted, known };
    let Some(response) = placement.replicas.ask(holder, &LISTS, &request).next().await.transpose()? else {
        return Ok(None);
    };
    placement.holders.confirm(key, holder);
    Ok(Some(keep(placement, holder, key, response)))
}

/// Returns whether the copy has changed, or why the instance has no lists.
fn keep(
    placement: &Placement,
    holder: ReplicaId,
    key: &InstanceKey,
    Response { version, lists }: Response,
) -> Result<bool, CallError> {
    let copies = &placement.lists.copies;
    let is_newer = |copy: &ListCopy| copy.holder != holder || copy.version < version;
    let checked = Instant::now();
    Ok(match lists {
        OwnLists::Missing(why) => Frame::from(*why).into_outcome(&key.upstream).transpose().map(|_| false)?,
        OwnLists::Common => copies.remove_if(key, |_, copy| is_newer(copy)).is_some(),
        OwnLists::Unchanged => {
            if let Some(mut copy) = copies.get_mut(key).filter(|copy| is_newer(copy)) {
                *copy = ListCopy { listings: copy.listings.clone(), holder, version, checked, ..*copy };
            }
            false
        }
        OwnLists::Changed { digest, saved } => {
            let Some(pool) = placement.supervisor.pool(&key.upstream) else { return Ok(false) };
            let listings = pool.as_source(&key.caller, |source| saved.restore(source));
            let is_wanted =
                copies.get(key).map(|copy| is_newer(&copy)).unwrap_or_else(|| copies.len() < MAX_COPIES);
            if is_wanted {
                copies.insert(key.clone(), ListCopy { listings, digest, holder, version, checked });
            }
            is_wanted
        }
    })
}
