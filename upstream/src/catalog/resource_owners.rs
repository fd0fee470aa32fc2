//! Remembering which upstream mentioned a resource that none of them lists.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use portico_protocol::{Caller, Json, Object};

use crate::catalog::apps;

const MAX_LINKS: usize = 16_384;
const MAX_URI: usize = 2048;

/// The most recently linked URIs. When the table is full, the caller with the most loses its oldest.
#[derive(Default)]
pub struct ResourceOwners(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_caller: HashMap<Caller, CallerLinks>,
    /// The last of these is the next to lose a link.
    by_rank: BTreeMap<Rank, Caller>,
    count: usize,
    last_serial: u64,
}

/// How many links a caller has, and how old its oldest is.
type Rank = (usize, Reverse<u64>);

#[derive(Default)]
struct CallerLinks {
    /// Each URI's upstream and serial number.
    by_uri: HashMap<Arc<str>, (Arc<str>, u64)>,
    by_age: BTreeMap<u64, Arc<str>>,
}

impl ResourceOwners {
    /// Notes the resources that a tool result, a prompt or a read links to, embeds, or names as its App.
    pub fn note(&self, caller: &Caller, upstream: &Arc<str>, result: &Object) {
        let note = |uri: &str| {
            if uri.len() <= MAX_URI {
                self.0.lock().insert(caller, uri, upstream);
            }
        };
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
        Some(Arc::clone(&self.0.lock().by_caller.get(caller)?.by_uri.get(uri)?.0))
    }
}

impl Table {
    fn insert(&mut self, caller: &Caller, uri: &str, upstream: &Arc<str>) {
        self.last_serial += 1;
        let serial = self.last_serial;
        self.update(caller, |links| links.insert(uri, upstream, serial));
        if self.count > MAX_LINKS
            && let Some(heaviest) = self.by_rank.values().next_back().cloned()
        {
            self.update(&heaviest, CallerLinks::remove_oldest);
        }
    }

    /// Changes one caller's links, and keeps the count and the ranks in step.
    fn update(&mut self, caller: &Caller, change: impl FnOnce(&mut CallerLinks)) {
        let links = self.by_caller.entry(caller.clone()).or_default();
        if let Some(rank) = links.rank() {
            self.by_rank.remove(&rank);
        }
        self.count -= links.by_age.len();
        change(links);
        self.count += links.by_age.len();
        // A map keeps its capacity, which would add up over callers who were each the heaviest once.
        links.by_uri.shrink_to(2 * links.by_age.len());
        match links.rank() {
            Some(rank) => drop(self.by_rank.insert(rank, caller.clone())),
            None => drop(self.by_caller.remove(caller)),
        }
    }
}

impl CallerLinks {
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
    fn among_callers_with_as_many_links_the_oldest_link_goes() {
        let mut table = Table::default();
        for number in 0..MAX_LINKS + 2 {
            table.insert(&Caller::new(&number.to_string()), "a://b", &"up".into());
        }
        assert_eq!(
            (table.count, table.by_caller.len(), table.by_rank.len()),
            (MAX_LINKS, MAX_LINKS, MAX_LINKS)
        );
        assert_eq!(["1", "2"].map(|name| table.by_caller.contains_key(&Caller::new(name))), [false, true]);
    }
}
