//! What the instances of one upstream share, even if each connects by itself.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use portico_openapi::Api;
use portico_protocol::Era;

use super::balancer::Balancer;
use crate::{
    catalog::{ByEra, List, Listed, Settings},
    mcp::link::Link,
    transport::Connections,
};

#[derive(Default)]
pub struct PoolState {
    pub connections: ArcSwap<Connections>,
    pub balancer: Balancer,
    /// A REST API's operations, as the common instance last read them.
    pub api: ArcSwapOption<Api>,
    has_connected: AtomicBool,
    has_had_session: AtomicBool,
    /// The list of each kind that any caller has read last.
    latest_lists: Mutex<ByEra<[List; 4]>>,
}

impl PoolState {
    /// Notes the links that a caller's instance has opened.
    pub fn note_links(&self, links: &[Arc<Link>]) {
        self.has_had_session.fetch_or(links.iter().any(|link| link.has_session()), SeqCst);
        self.has_connected.store(true, SeqCst);
    }

    /// Whether the server has shown that it keeps no session for a caller, who can then be served at any replica.
    pub fn is_sessionless(&self) -> bool {
        self.has_connected.load(SeqCst) && !self.has_had_session.load(SeqCst)
    }

    /// The same list, in the memory of another caller's if that is identical. Most people are listed the same things.
    pub fn deduplicate(&self, era: Era, listed: &Listed, list: List, settings: &Arc<Settings>) -> List {
        let mut latest = self.latest_lists.lock();
        let latest = &mut latest[era as usize][listed.kind as usize];
        // The entries are compared too, since each caller's own keys are redacted in them.
        let same = latest.renewed(listed, list.ttl, settings).filter(|same| same.entries == list.entries);
        *latest = same.unwrap_or(list);
        latest.clone()
    }
}
