//! What every upstream had published at one moment.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use dashmap::DashMap;
use portico_config::Config;
use portico_protocol::{Era, ListKind};

use super::{Catalog, Entry};
use crate::supervisor::instance::{ByEra, Published};

/// Each upstream's own catalog, then that of one which is gone, then the merged one.
type Catalogs = Vec<ByEra<OnceLock<Arc<Catalog>>>>;

pub struct Snapshot {
    config: Arc<Config>,
    /// In the order of the configuration.
    published: Vec<Published>,
    positions: HashMap<String, usize>,
    unrestricted: Catalogs,
    /// By `clients` entry.
    restricted: DashMap<String, Catalogs>,
}

fn unbuilt(upstreams: usize) -> Catalogs {
    vec![Default::default(); upstreams + 2]
}

impl Snapshot {
    pub fn new(config: &Arc<Config>, mut published: Vec<Published>) -> Self {
        published.resize_with(config.upstreams.len(), Published::default);
        Self {
            config: Arc::clone(config),
            positions: config
                .upstreams
                .iter()
                .enumerate()
                .map(|(position, upstream)| (upstream.name.clone(), position))
                .collect(),
            unrestricted: unbuilt(published.len()),
            published,
            restricted: DashMap::new(),
        }
    }

    /// The catalog of one upstream, or of all of them, under a `clients` entry's policy.
    pub fn catalog(&self, scope: Option<&str>, era: Era, entry: Option<&str>) -> Arc<Catalog> {
        let count = self.published.len();
        let position = scope.map(|name| self.positions.get(name).copied().unwrap_or(count));
        let rules = self.config.access.restriction(entry);
        let pick = |catalogs: &Catalogs| {
            Arc::clone(catalogs[position.unwrap_or(count + 1)][era as usize].get_or_init(|| {
                let range = position.map_or(0..count, |position| position..count.min(position + 1));
                let upstreams = self.config.upstreams[range.clone()].iter().zip(&self.published[range]);
                let known =
                    upstreams.filter(|(upstream, _)| rules.is_none_or(|rules| rules.reveals(&upstream.name)));
                Arc::new(Catalog::new(&self.config, era, position.is_none(), rules, known))
            }))
        };
        let Some(entry) = entry.filter(|_| rules.is_some()) else { return pick(&self.unrestricted) };
        let built = self.restricted.get(entry);
        pick(&built.unwrap_or_else(|| {
            self.restricted
                .entry(entry.to_owned())
                .or_insert_with(|| unbuilt(self.published.len()))
                .downgrade()
        }))
    }

    /// The lists in which an upstream differs from an earlier snapshot.
    pub fn changes_since(&self, earlier: &Self, upstream: &str) -> Vec<(Era, ListKind)> {
        let lists = Era::BOTH.into_iter().flat_map(|era| ListKind::ALL.map(|kind| (era, kind)));
        let moves_aliases = Era::BOTH.map(|era| self.moves_aliases(earlier, upstream, era));
        lists
            .filter(|&(era, kind)| {
                self.entries(upstream, era, kind) != earlier.entries(upstream, era, kind)
                    || moves_aliases[era as usize] && kind != ListKind::Prompts
            })
            .collect()
    }

    /// Whether an upstream has gained or lost an App's URI that another has too, whose entries may then change.
    fn moves_aliases(&self, earlier: &Self, upstream: &str, era: Era) -> bool {
        let changed = &self.apps(upstream, era) ^ &earlier.apps(upstream, era);
        let mut others = self.positions.keys().filter(|other| *other != upstream);
        !changed.is_empty() && others.any(|other| !self.apps(other, era).is_disjoint(&changed))
    }

    fn apps(&self, upstream: &str, era: Era) -> HashSet<&str> {
        let entries = ListKind::ALL.into_iter().flat_map(|kind| self.entries(upstream, era, kind));
        entries.flat_map(|entry| &entry.apps).map(String::as_str).collect()
    }

    fn entries(&self, upstream: &str, era: Era, kind: ListKind) -> &[Arc<Entry>] {
        let listing =
            self.positions.get(upstream).and_then(|position| self.published[*position].listing(era));
        listing.map_or(&[], |listing| listing.entries(kind))
    }
}
