//! Making changes part of their baselines.

use portico_config::{
    Config, Pins,
    edit::{EditError, change_lock},
};
use portico_protocol::Json;
use portico_runtime::offload;

use super::{Baseline, PinStore, Review};
use crate::catalog::meaning::{Likeness, closest};

/// How many definitions of one thing are accepted at a time, for an upstream that words it differently for each caller.
const MAX_DEFINITIONS: usize = 16;

/// Which upstreams' pins go into the lock file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockUse {
    /// Those whose baseline it is already.
    WhereBaseline,
    /// All, so that the file can be committed.
    Always,
}

/// Why changes were not accepted.
#[derive(Debug, thiserror::Error)]
pub enum AcceptError {
    /// The lock file cannot be replaced.
    #[error(transparent)]
    Lock(#[from] EditError),
    /// The store cannot be used.
    #[error(transparent)]
    Store(#[from] portico_store::Error),
}

/// Accepts the changes that these reviews have. Returns whether the lock file has been given any, in which case a
/// gateway has to reload.
pub async fn accept(
    config: &Config,
    store: &PinStore,
    reviews: &[Review],
    lock_use: LockUse,
) -> Result<bool, AcceptError> {
    let mut locked = Vec::new();
    for review in reviews {
        let pins = accepted_pins(review);
        if review.baseline == Baseline::FirstSeen && !review.changes.is_empty() {
            store.set_first_seen(&PinStore::key(config, &review.upstream.name), pins.clone()).await?;
        }
        if review.baseline == Baseline::Lock || lock_use == LockUse::Always {
            locked.push((review.upstream.name.clone(), pins));
        }
    }
    let config_file = config.lock.config_file.clone().filter(|_| !locked.is_empty());
    let uses_lock = config_file.is_some();
    if let Some(config_file) = config_file {
        offload(move || change_lock(&config_file, |lock| lock.upstreams.extend(locked))).await?;
    }
    for review in reviews.iter().filter(|review| !review.changes.is_empty()) {
        store.remove_sightings(&PinStore::key(config, &review.upstream.name), &review.changes).await?;
    }
    Ok(uses_lock)
}

fn accepted_pins(Review { changes, pinned, listed, .. }: &Review) -> Pins {
    let mut pins = Pins::clone(pinned);
    for change in changes {
        let key = &change.key;
        match &change.after {
            None => drop(pins.definitions.remove(key)),
            // What one caller was listed says nothing against what the others are, so it is added to that.
            Some(definition) if change.is_sighting() => {
                let definitions = pins.definitions.entry(key.clone()).or_default();
                definitions.push(definition.clone());
                // The first is the usual one, so the next gives way.
                if definitions.len() > MAX_DEFINITIONS {
                    definitions.remove(1);
                }
                pins.not_always_listed.extend(listed.get(key).is_empty().then(|| key.clone()));
            }
            Some(_) => {
                // A definition that is only written differently stays as it is, so that the file's diff is short.
                let as_pinned = |definition: &Json| match closest(pinned.get(key), definition) {
                    Some((Likeness::Same, earlier)) => earlier.clone(),
                    _ => definition.clone(),
                };
                pins.definitions.insert(key.clone(), listed.get(key).iter().map(as_pinned).collect());
                pins.not_always_listed.remove(key);
            }
        }
    }
    pins
}
