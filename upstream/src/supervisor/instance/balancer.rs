//! Which of an upstream's several URLs takes a call or a new session.
//!
//! A link leads to one URL for life, so whatever belongs to it stays there. Besides its own links, the common instance
//! keeps a pair to each URL. Those take the calls that need no session, and their health is that of the URL.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use portico_config::{Balance, Remote};
use portico_protocol::{Caller, Era};
use tokio::time::Instant;

use crate::{catalog::ByEra, mcp::link::Link};

/// For so long after a URL has failed, a start tries the others first.
const FAILURE_LIFETIME: Duration = Duration::from_secs(30);

/// What all the instances of an upstream know of its URLs.
#[derive(Default)]
pub struct Balancer {
    /// The links to the URLs that are up, in the order of the configuration.
    up: ArcSwap<Vec<ByEra<Arc<Link>>>>,
    failed_at: Mutex<HashMap<usize, Instant>>,
    /// Sessions and calls take their turns apart, or each could always fall on the same URL.
    call_turn: AtomicUsize,
    session_turn: AtomicUsize,
}

impl Balancer {
    pub fn add(&self, links: &ByEra<Arc<Link>>) {
        self.up.rcu(|up| {
            let mut up = [&up[..], std::slice::from_ref(links)].concat();
            up.sort_by_key(|links| links[0].url_position());
            up
        });
    }

    pub fn remove(&self, links: &ByEra<Arc<Link>>) {
        self.up
            .rcu(|up| Vec::from_iter(up.iter().filter(|other| !Arc::ptr_eq(&other[0], &links[0])).cloned()));
    }

    pub fn note_outcome(&self, position: usize, has_failed: bool) {
        let mut failed_at = self.failed_at.lock();
        _ = if has_failed { failed_at.insert(position, Instant::now()) } else { failed_at.remove(&position) };
    }

    /// The link for a call that needs no session, at the URL in `position` if the call has to go there.
    pub fn link_for_call(&self, balance: Balance, era: Era, position: Option<usize>) -> Option<Arc<Link>> {
        let suits =
            |link: &Link| !link.has_session() && position.is_none_or(|_| link.url_position() == position);
        let turn = (balance == Balance::RoundRobin && position.is_none()).then_some(&self.call_turn);
        self.choose(turn, |links| suits(&links[era as usize])).map(|links| Arc::clone(&links[era as usize]))
    }

    /// The links beside which a caller's new session is opened.
    pub fn links_for_session(&self, balance: Balance) -> Option<ByEra<Arc<Link>>> {
        self.choose((balance == Balance::RoundRobin).then_some(&self.session_turn), |_| true)
    }

    /// Any open link of this era, which shows what kind of server this is.
    pub fn any_link(&self, era: Era) -> Option<Arc<Link>> {
        self.choose(None, |_| true).map(|links| Arc::clone(&links[era as usize]))
    }

    fn choose(
        &self,
        turn: Option<&AtomicUsize>,
        suits: impl Fn(&ByEra<Arc<Link>>) -> bool,
    ) -> Option<ByEra<Arc<Link>>> {
        let up = self.up.load();
        let mut usable = up.iter().filter(|links| links.iter().all(|link| !link.is_closed()) && suits(links));
        let turn = turn.map_or(0, |turn| turn.fetch_add(1, Relaxed));
        usable.nth(turn.checked_rem(usable.clone().count())?).cloned()
    }

    /// The positions of the URLs, in the order in which a start tries them. An instance that acts as its caller goes by
    /// that caller's name, so that every replica takes the caller to the same URL.
    pub fn start_order(&self, remote: &Remote, caller: Option<&Caller>) -> Vec<usize> {
        let mut positions = Vec::from_iter(0..remote.urls().count());
        if let Some(caller) = caller.filter(|_| remote.balance == Balance::RoundRobin) {
            let mut hasher = DefaultHasher::new();
            caller.name().hash(&mut hasher);
            let first = hasher.finish() as usize % positions.len();
            positions.rotate_left(first);
        }
        let failed_at = self.failed_at.lock();
        positions.sort_by_key(|position| {
            failed_at.get(position).is_some_and(|at| at.elapsed() < FAILURE_LIFETIME)
        });
        positions
    }
}
