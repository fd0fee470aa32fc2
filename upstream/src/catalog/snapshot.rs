//! What every upstream had published at one moment.

use std::sync::{Arc, OnceLock};

use portico_config::Config;
use portico_protocol::{Era, ListKind};

use super::{Catalog, Entry};
use crate::instance::{ByEra, Published};

pub struct Snapshot {
    config: Arc<Config>,
    /// In the order of the configuration.
    published: Vec<Published>,
    merged: ByEra<OnceLock<Arc<Catalog>>>,
    single: Vec<ByEra<OnceLock<Arc<Catalog>>>>,
}

impl Snapshot {
    pub fn new(config: &Arc<Config>, mut published: Vec<Published>) -> Self {
        published.resize_with(config.upstreams.len(), Published::default);
        let single = published.iter().map(|_| Default::default()).collect();
        Self { config: Arc::clone(config), published, merged: Default::default(), single }
    }

    /// The catalog of the upstream at `position`, or of all of them.
    pub fn catalog(&self, position: Option<usize>, era: Era) -> Arc<Catalog> {
        let (slots, range) = match position {
            Some(position) => (&self.single[position], position..position + 1),
            None => (&self.merged, 0..self.published.len()),
        };
        Arc::clone(slots[era as usize].get_or_init(|| {
            let upstreams = self.config.upstreams[range.clone()].iter().zip(&self.published[range]);
            Arc::new(Catalog::new(&self.config, era, position.is_none(), upstreams))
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
