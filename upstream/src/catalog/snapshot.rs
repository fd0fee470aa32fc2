//! What every upstream had published at one moment.

use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use portico_config::Config;
use portico_protocol::{Era, ListKind};

use super::{Catalog, Entry};
use crate::instance::{ByEra, Published};

/// The merged catalog, then each upstream's own.
type Catalogs = Vec<ByEra<OnceLock<Arc<Catalog>>>>;

pub struct Snapshot {
    config: Arc<Config>,
    /// In the order of the configuration.
    published: Vec<Published>,
    unrestricted: Catalogs,
    /// By `clients` entry.
    restricted: DashMap<String, Catalogs>,
}

fn unbuilt(upstreams: usize) -> Catalogs {
    vec![Default::default(); upstreams + 1]
}

impl Snapshot {
    pub fn new(config: &Arc<Config>, mut published: Vec<Published>) -> Self {
        published.resize_with(config.upstreams.len(), Published::default);
        Self {
            config: Arc::clone(config),
            unrestricted: unbuilt(published.len()),
            published,
            restricted: DashMap::new(),
        }
    }

    /// The catalog of the upstream at `position`, or of all of them, under a `clients` entry's policy.
    pub fn catalog(&self, position: Option<usize>, era: Era, entry: Option<&str>) -> Arc<Catalog> {
        let rules = self.config.access.restriction(entry);
        let pick = |catalogs: &Catalogs| {
            Arc::clone(catalogs[position.map_or(0, |position| position + 1)][era as usize].get_or_init(
                || {
                    let range = position.map_or(0..self.published.len(), |position| position..position + 1);
                    let upstreams = self.config.upstreams[range.clone()].iter().zip(&self.published[range]);
                    let known = upstreams
                        .filter(|(upstream, _)| rules.is_none_or(|rules| rules.reveals(&upstream.name)));
                    Arc::new(Catalog::new(&self.config, era, position.is_none(), rules, known))
                },
            ))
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

    /// The lists in which the upstream at `position` differs from an earlier snapshot.
    pub fn changes_since(&self, earlier: &Self, position: usize) -> Vec<(Era, ListKind)> {
        let lists = Era::BOTH.into_iter().flat_map(|era| ListKind::ALL.map(|kind| (era, kind)));
        lists
            .filter(|&(era, kind)| {
                !self.entries(position, era, kind).eq(earlier.entries(position, era, kind))
            })
            .collect()
    }

    fn entries(&self, position: usize, era: Era, kind: ListKind) -> impl Iterator<Item = &Arc<Entry>> {
        self.published[position].listing(era).into_iter().flat_map(move |listing| listing.entries(kind))
    }
}
