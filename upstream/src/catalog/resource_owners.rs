//! Remembering which upstream mentioned a resource that none of them lists.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use portico_protocol::{Caller, Json, Object};

use crate::catalog::apps;

const MAX_URIS: usize = 16_384;
const MAX_URI_BYTES: usize = 2048;

/// The URIs that upstreams have most recently named to each caller. When there are too many, the caller with the most loses its oldest.
#[derive(Default)]
pub struct ResourceOwners {
    linked: Mutex<Owners>,
    /// The files of the skills that callers have asked for by URIs which the catalog leads elsewhere.
    skill_files: Mutex<Owners>,
}

#[derive(Default)]
struct Owners {
    by_caller: HashMap<Caller, CallerUris>,
    /// The last of these is the next to lose a URI.
    by_rank: BTreeMap<Rank, Caller>,
    count: usize,
    last_serial: u64,
}

/// How many URIs a caller has, and how old its oldest is.
type Rank = (usize, Reverse<u64>);

#[derive(Default)]
struct CallerUris {
    /// Each URI's upstream and serial number.
    by_uri: HashMap<Arc<str>, (Arc<str>, u64)>,
    by_age: BTreeMap<u64, Arc<str>>,
}

impl ResourceOwners {
    /// Notes the resources that a tool result, a prompt or a read links to, embeds, or names as its App.
    pub fn note(&self, caller: &Caller, upstream: &Arc<str>, result: &Object) {
        let note = |uri: &str| self.linked.lock().insert(caller, uri, upstream);
        apps::named_by(result).iter().for_each(|uri| note(uri));
        let lists = ["content", "messages", "contents"].into_iter().filter_map(|key| result.get(key));
        let items = lists.filter(|list| list.may_have_uri()).filter_map(Json::items).flatten();
        for item in items.filter_map(|item| item.object()) {
            let block = item.object("content").unwrap_or(item);
            let resource = block.object("resource").unwrap_or(block);
            resource.string("uri").inspect(|uri| note(uri));
        }
    }

    pub fn upstream_of(&self, caller: &Caller, uri: &str) -> Option<Arc<str>> {
        self.linked.lock().upstream_of(caller, uri)
    }

    pub(super) fn note_skill_file(&self, caller: &Caller, upstream: &Arc<str>, uri: &str) {
        self.skill_files.lock().insert(caller, uri, upstream);
    }

    pub(super) fn upstream_of_skill_file(&self, caller: &Caller, uri: &str) -> Option<Arc<str>> {
        self.skill_files.lock().upstream_of(caller, uri)
    }
}

impl Owners {
    fn upstream_of(&self, caller: &Caller, uri: &str) -> Option<Arc<str>> {
        Some(Arc::clone(&self.by_caller.get(caller)?.by_uri.get(uri)?.0))
    }

    fn insert(&mut self, caller: &Caller, uri: &str, upstream: &Arc<str>) {
        if uri.len() > MAX_URI_BYTES {
            return;
        }
        self.last_serial += 1;
        let serial = self.last_serial;
        self.update(caller, |uris| uris.insert(uri, upstream, serial));
        if self.count > MAX_URIS
            && let Some(heaviest) = self.by_rank.values().next_back().cloned()
        {
            self.update(&heaviest, CallerUris::remove_oldest);
        }
    }

    /// Changes one caller's URIs, and keeps the count and the ranks in step.
    fn update(&mut self, caller: &Caller, change: impl FnOnce(&mut CallerUris)) {
        let uris = self.by_caller.entry(caller.clone()).or_default();
        if let Some(rank) = uris.rank() {
            self.by_rank.remove(&rank);
        }
        self.count -= uris.by_age.len();
        change(uris);
        self.count += uris.by_age.len();
        // A map keeps its capacity, which would add up over callers who were each the heaviest once.
        uris.by_uri.shrink_to(2 * uris.by_age.len());
        match uris.rank() {
            Some(rank) => drop(self.by_rank.insert(rank, caller.clone())),
            None => drop(self.by_caller.remove(caller)),
        }
    }
}

impl CallerUris {
    fn rank(&self) -> Option<Rank> {
        Some((self.by_age.len(), Reverse(*self.by_age.keys().next()?)))
    }

    fn insert(&mut self, uri: &str, upstream: &Arc<str>, serial: u64) {
        let uri = Arc::<str>::from(uri);
        let earlier = self.by_uri.remove(&uri);
        if let Some((_, serial)) = &earlier {
            self.by_age.remove(serial);
        }
        // An App's URI stays with the first upstream to name it, because any other's gets an alias.
        let owner =
            earlier.filter(|_| apps::is_app(&uri)).map_or_else(|| Arc::clone(upstream), |(owner, _)| owner);
        self.by_age.insert(serial, Arc::clone(&uri));
        self.by_uri.insert(uri, (owner, serial));
    }

    fn remove_oldest(&mut self) {
        if let Some((_, uri)) = self.by_age.pop_first() {
            self.by_uri.remove(&uri);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn among_callers_with_as_many_uris_the_oldest_uri_goes() {
        let mut owners = Owners::default();
        for number in 0..MAX_URIS + 2 {
            owners.insert(&Caller::new(&number.to_string()), "a://b", &"up".into());
        }
        assert_eq!(
            (owners.count, owners.by_caller.len(), owners.by_rank.len()),
            (MAX_URIS, MAX_URIS, MAX_URIS)
        );
        assert_eq!(["1", "2"].map(|name| owners.by_caller.contains_key(&Caller::new(name))), [false, true]);
    }
}
