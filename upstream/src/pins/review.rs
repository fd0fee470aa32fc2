//! All that differs from each upstream's baseline, for the operator to read.

use std::{mem::take, sync::Arc};

use portico_config::{Config, PinMode, Pins, UpstreamConfig};
use portico_oauth::hashed;
use portico_protocol::{Json, redact::Redactor};
use portico_runtime::offload;

use super::{Change, PinStore, store::Sighting};
use crate::catalog::{Catalogs, Settings, Source, pinning::as_pins};

/// What an upstream is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Baseline {
    /// Its part of the lock file, which may be missing.
    Lock,
    /// What a gateway first saw of it.
    FirstSeen,
    /// Nothing yet, since no gateway has seen it.
    None,
}

impl Baseline {
    /// What a message calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "portico.lock",
            Self::FirstSeen => "what was first seen",
            Self::None => "nothing",
        }
    }
}

/// How one upstream differs from its baseline.
#[derive(Clone, Debug)]
pub struct Review {
    /// Its settings.
    pub upstream: Arc<UpstreamConfig>,
    /// What it is compared with.
    pub baseline: Baseline,
    /// Whether it has listed anything. If not, the changes are only those that a gateway saw earlier.
    pub has_lists: bool,
    /// The instructions first, then tools and prompts by name.
    pub changes: Vec<Change>,
    pub(super) pinned: Arc<Pins>,
    pub(super) listed: Arc<Pins>,
}

impl Review {
    /// Stands for exactly these changes, so that a form can accept what its page showed and nothing else.
    pub fn digest(&self) -> String {
        hashed(&String::from_iter(self.changes.iter().map(Change::digest)))
    }

    /// The changes in the groups that are accepted by one action: all that is listed now, and then each sighting alone.
    /// A sighting may be something that the server has shown for a moment and withdrawn, so it never comes along.
    pub fn into_parts(mut self) -> Vec<Self> {
        let (sightings, listed) =
            take(&mut self.changes).into_iter().partition::<Vec<_>, _>(Change::is_sighting);
        let groups = [listed].into_iter().chain(sightings.into_iter().map(|sighting| vec![sighting]));
        groups.filter(|changes| !changes.is_empty()).map(|changes| Self { changes, ..self.clone() }).collect()
    }

    /// How many tools, prompts and instructions the baseline has.
    pub fn pinned_count(&self) -> usize {
        self.pinned.definitions.len()
    }
}

/// The lock file's pins for an upstream, if those are its baseline.
pub(super) fn locked_baseline(config: &Config, upstream: &UpstreamConfig) -> Option<Pins> {
    let locked = config.lock.upstreams.get(&upstream.name).cloned();
    locked.or_else(|| (upstream.pins == PinMode::Enforce).then(Pins::default))
}

/// Reviews each upstream whose pins are not off. Without a store, the lock file is the baseline of all, and only what
/// is listed now counts.
pub async fn review(
    config: &Arc<Config>,
    catalogs: &Catalogs,
    redactor: &Arc<Redactor>,
    store: Option<&PinStore>,
) -> portico_store::Result<Vec<Review>> {
    let mut reviews = Vec::new();
    for upstream in config.upstreams.iter().filter(|upstream| upstream.pins != PinMode::Off) {
        let key = PinStore::key(config, &upstream.name);
        let (baseline, pinned) = match (locked_baseline(config, upstream), store) {
            (None, Some(store)) => match store.first_seen(&key).await? {
                Some(pins) => (Baseline::FirstSeen, pins),
                None => (Baseline::None, Pins::default()),
            },
            (locked, _) => (Baseline::Lock, locked.unwrap_or_default()),
        };
        let sightings = match store {
            Some(store) => store.sightings(&key).await?,
            None => Vec::new(),
        };
        let listings = catalogs.listings(&upstream.name);
        let settings = Arc::new(Settings { gateway: Arc::clone(config), upstream: Arc::clone(upstream) });
        let redactor = Arc::clone(redactor);
        let compare = move || {
            let upstream = Arc::clone(&settings.upstream);
            let source =
                Source { upstream: &upstream.name.as_str().into(), settings: &settings, redactor: &redactor };
            let listed = as_pins(listings.iter().flatten().map(Arc::as_ref), &source);
            let has_lists = listings.is_some();
            let changes = changes(&pinned, &listed, sightings, has_lists && !upstream.varies_by_caller());
            Review { upstream, baseline, has_lists, changes, pinned: pinned.into(), listed: listed.into() }
        };
        reviews.push(offload(compare).await);
    }
    Ok(reviews)
}

/// `is_whole` says whether `listed` is all that the upstream lists to anyone at its start.
fn changes(pinned: &Pins, listed: &Pins, sightings: Vec<Sighting>, is_whole: bool) -> Vec<Change> {
    let mut changes = Change::all(pinned, listed);
    let changed: foldhash::HashSet<_> = changes.iter().map(|change| change.key.clone()).collect();
    let seen = sightings.into_iter().filter(|sighting| !changed.contains(&sighting.key));
    changes.extend(seen.filter_map(|Sighting { key, definition, time }| {
        let mut change = Change::of(pinned, &key, &Json::parse(&definition)?)?;
        change.seen = Some(time);
        Some(change)
    }));
    let changed: foldhash::HashSet<_> = changes.iter().map(|change| change.key.clone()).collect();
    let is_gone = |key: &&_| {
        is_whole
            && listed.get(key).is_empty()
            && !pinned.not_always_listed.contains(key)
            && !changed.contains(*key)
    };
    changes.extend(pinned.definitions.keys().filter(is_gone).map(|key| Change::gone(pinned, key)));
    changes.sort_by(|one, other| one.key.cmp(&other.key));
    changes
}
