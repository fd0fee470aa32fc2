//! What the store keeps for pins: what was first seen of each upstream, and the sightings since.

use std::time::{Duration, SystemTime};

use portico_config::{Config, PinKey, Pins};
use portico_oauth::hashed;
use portico_protocol::Json;
use portico_runtime::offload;
use portico_store::{Change as Update, Result, Store, Table};
use serde::{Deserialize, Serialize};

use super::Change;

const DAY: Duration = Duration::from_hours(24);
/// A baseline that no gateway has read for this long is for an upstream or a config that is gone.
const BASELINE_LIFETIME: Duration = Duration::from_hours(400 * 24);
const BASELINE_RENEWAL_INTERVAL: Duration = Duration::from_hours(30 * 24);
const SIGHTING_LIFETIME: Duration = Duration::from_hours(7 * 24);
/// The limits for one upstream, past which the oldest are forgotten.
const MAX_SIGHTING_BYTES: usize = 4 << 20;
const MAX_SIGHTINGS: usize = 5000;
const MAX_REPORTED: usize = 10_000;

/// The pins are JSON in a string, so that they can be parsed off the runtime.
#[derive(Serialize, Deserialize)]
struct FirstSeen {
    pins: String,
    saved: SystemTime,
}

/// A definition that a running gateway was listed, and that differed from its baseline.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sighting {
    pub key: PinKey,
    pub definition: String,
    pub time: SystemTime,
}

#[derive(Default, Serialize, Deserialize)]
struct Sightings {
    /// The latest of each thing, oldest first.
    latest: Vec<Sighting>,
    /// The digests of the changes that have been reported, so that neither a restart nor a replica repeats one that day.
    reported: Vec<(String, SystemTime)>,
}

/// The records of every upstream. They are encrypted, since what a caller is listed may be private.
#[derive(Clone)]
pub struct PinStore {
    first_seen: Table<FirstSeen>,
    sightings: Table<Sightings>,
}

/// Names the records of one upstream.
pub struct RecordKey(String);

impl PinStore {
    /// The records in a store.
    pub fn new(store: &Store) -> Self {
        Self { first_seen: store.encrypted_table("pins"), sightings: store.encrypted_table("pin_sightings") }
    }

    /// Several configs may share the default `state_dir`, and give different servers one name. The launch settings are no
    /// part of the key, since a new version of a server is just what pins are for.
    pub(super) fn key(config: &Config, upstream: &str) -> RecordKey {
        let file = config.lock.config_file.as_deref().filter(|_| config.redis_url.is_none());
        RecordKey(hashed(&format!("{upstream} {}", file.unwrap_or("".as_ref()).display())))
    }

    /// What was first seen. A record that cannot be read, as after a change of `secret_key`, counts as none.
    pub(super) async fn first_seen(&self, key: &RecordKey) -> Result<Option<Pins>> {
        let Some(Ok(record)) = self.first_seen.read(&key.0).await? else { return Ok(None) };
        if is_older(record.saved, BASELINE_RENEWAL_INTERVAL) {
            drop(self.save(key, record.pins.clone()).await);
        }
        Ok(offload(move || serde_json::from_str(&record.pins).ok()).await)
    }

    pub(super) async fn set_first_seen(&self, key: &RecordKey, pins: Pins) -> Result<()> {
        self.save(key, offload(move || Json::of(&pins).text().to_owned()).await).await
    }

    async fn save(&self, key: &RecordKey, pins: String) -> Result<()> {
        let saved = SystemTime::now();
        self.first_seen.put(&key.0, &FirstSeen { pins, saved }, Some(saved + BASELINE_LIFETIME)).await
    }

    pub(super) async fn sightings(&self, key: &RecordKey) -> Result<Vec<Sighting>> {
        let mut latest = self.sightings.read(&key.0).await?.and_then(Result::ok).unwrap_or_default().latest;
        latest.retain(|sighting| !is_older(sighting.time, SIGHTING_LIFETIME));
        Ok(latest)
    }

    /// Stores changes, each with its digest, and says of each whether it is still to be reported.
    pub(super) async fn add_sightings(
        &self,
        key: &RecordKey,
        changes: &[(Change, String)],
    ) -> Result<Vec<bool>> {
        self.change_sightings(key, |record| {
            let time = SystemTime::now();
            record.reported.retain(|(_, time)| !is_older(*time, DAY));
            let reported: foldhash::HashSet<_> =
                record.reported.iter().map(|(digest, _)| digest.clone()).collect();
            let news: Vec<_> = changes.iter().map(|(_, digest)| !reported.contains(digest)).collect();
            let keys: foldhash::HashSet<_> = changes.iter().map(|(change, _)| &change.key).collect();
            record.latest.retain(|sighting| !keys.contains(&sighting.key));
            for ((change, digest), is_news) in changes.iter().zip(&news) {
                let definition = change.after.as_ref().map_or("", Json::text).to_owned();
                record.latest.push(Sighting { key: change.key.clone(), definition, time });
                record.reported.extend(is_news.then(|| (digest.clone(), time)));
            }
            record.trim();
            news
        })
        .await
    }

    /// Forgets the sightings of things whose changes have been accepted.
    pub(super) async fn remove_sightings(&self, key: &RecordKey, changes: &[Change]) -> Result<()> {
        if self.sightings(key).await?.is_empty() {
            return Ok(());
        }
        let keys: foldhash::HashSet<_> = changes.iter().map(|change| &change.key).collect();
        self.change_sightings(key, |record| {
            record.latest.retain(|sighting| !keys.contains(&sighting.key));
            record.reported.clear();
        })
        .await
    }

    async fn change_sightings<T>(&self, key: &RecordKey, change: impl Fn(&mut Sightings) -> T) -> Result<T> {
        if let Some(Err(_)) = self.sightings.read(&key.0).await? {
            self.sightings.remove(&key.0).await?;
        }
        let decide = |found: Option<Sightings>| {
            let mut record = found.unwrap_or_default();
            let outcome = change(&mut record);
            (Update::Put(record, Some(SystemTime::now() + SIGHTING_LIFETIME)), outcome)
        };
        self.sightings.update(&key.0, decide).await
    }
}

impl Sightings {
    fn trim(&mut self) {
        let mut bytes = 0;
        let fits = |sighting: &&Sighting| {
            bytes += sighting.definition.len();
            bytes <= MAX_SIGHTING_BYTES
        };
        let kept = self.latest.iter().rev().take(MAX_SIGHTINGS).take_while(fits).count();
        self.latest.drain(..self.latest.len() - kept);
        self.reported.drain(..self.reported.len().saturating_sub(MAX_REPORTED));
    }
}

fn is_older(time: SystemTime, age: Duration) -> bool {
    time.elapsed().is_ok_and(|elapsed| elapsed > age)
}
