//! The vectors in the store: one record for each upstream, which bounds them however often its tools change.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use portico_config::EmbeddingEndpoint;
use portico_runtime::offload;
use portico_search::Vector;
use portico_store::{Store, Table};
use serde_json::json;
use tracing::warn;

/// A record is written whenever its upstream's list is embedded, as at each start. This removes those of past upstreams.
const LIFETIME: Duration = Duration::from_secs(90 * 24 * 60 * 60);
/// How many vectors a record keeps beyond those of the latest list, for callers who have other lists of that upstream.
const MAX_SPARE_VECTORS: usize = 512;

/// Stands for one text as one model embeds it.
pub type Fingerprint = String;

pub fn fingerprint(endpoint: &EmbeddingEndpoint, text: &str) -> Fingerprint {
    let all = json!([endpoint.url.as_str(), endpoint.model, text]).to_string();
    BASE64_STANDARD_NO_PAD.encode(digest(&SHA256, all.as_bytes()))
}

/// Vectors by their texts, those that were used last coming first.
pub type Record = Vec<(Fingerprint, Vector)>;

pub struct SavedVectors(Table<Vec<(Fingerprint, String)>>);

impl SavedVectors {
    pub fn new(store: &Store) -> Self {
        // Much of a text can be worked out from its vector, and a caller's own list may be private.
        Self(store.encrypted_table("tool_vectors"))
    }

    /// A record that cannot be read counts as empty, since its vectors can be made again.
    pub async fn load(&self, upstream: &str) -> Record {
        let found = self.0.get(upstream).await;
        let found =
            found.inspect_err(|error| warn!("search.embeddings: saved vectors are not read: {error}"));
        let decode = |(fingerprint, text): (Fingerprint, String)| {
            Some((fingerprint, Vector::from_bytes(&BASE64_STANDARD_NO_PAD.decode(text).ok()?)?))
        };
        let encoded = found.ok().flatten().unwrap_or_default();
        offload(move || encoded.into_iter().filter_map(decode).collect()).await
    }

    /// Saves the vectors of a list, and the most recent others of the `earlier` record.
    pub async fn save(&self, upstream: &str, current: HashMap<Fingerprint, Vector>, earlier: Record) {
        let encoded = offload(move || {
            let encode = |(fingerprint, vector): (Fingerprint, Vector)| {
                (fingerprint, BASE64_STANDARD_NO_PAD.encode(vector.to_bytes()))
            };
            merge(current, earlier).map(encode).collect()
        });
        if let Err(error) = self.0.put(upstream, &encoded.await, Some(SystemTime::now() + LIFETIME)).await {
            warn!("search.embeddings: vectors are not saved: {error}");
        }
    }
}

fn merge(
    current: HashMap<Fingerprint, Vector>,
    mut earlier: Record,
) -> impl Iterator<Item = (Fingerprint, Vector)> {
    earlier.retain(|(fingerprint, _)| !current.contains_key(fingerprint));
    earlier.truncate(MAX_SPARE_VECTORS);
    current.into_iter().chain(earlier)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_the_whole_list_and_the_512_most_recent_others() {
        let entry = |number: usize| (number.to_string(), Vector::new(&[1.0]).unwrap());
        let merged = merge((0..600).map(entry).collect(), (500..2000).map(entry).collect());
        let mut kept: Vec<usize> = merged.map(|(fingerprint, _)| fingerprint.parse().unwrap()).collect();
        kept.sort_unstable();
        assert!(kept.into_iter().eq(0..600 + 512));
    }
}
