//! Embedding tools in the background, one request at a time.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use portico_runtime::offload;
use portico_search::{ToolVectors, Vector};
use tokio::sync::mpsc;
use tracing::{debug, warn};

use crate::{
    Corpus,
    backoff::pause_after,
    client::{BATCH_SIZE, Client, EmbeddingError, PROBE_TEXT},
    saved::{Fingerprint, SavedVectors, fingerprint},
};

const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// An upstream's further tools are found by their words alone.
const MAX_TOOLS: usize = 10_000;
/// Small models read no more than about 256 tokens, and some servers refuse a longer text.
const MAX_TEXT_BYTES: usize = 800;

pub struct Worker {
    pub embedder: u64,
    pub client: Arc<Client>,
    pub saved: SavedVectors,
}

impl Worker {
    /// A corpus that fails goes to the end of the queue, so that it does not keep out the others.
    pub async fn run(self, mut queued: mpsc::Receiver<Weak<Corpus>>, queue: mpsc::Sender<Weak<Corpus>>) {
        let mut failures = 0_u32;
        while let Some(next) = queued.recv().await {
            let Some(corpus) = next.upgrade() else { continue };
            match self.embed(&corpus).await {
                Ok(vectors) => {
                    corpus.publish(self.embedder, vectors);
                    failures = 0;
                }
                Err(error) => {
                    if failures == 0 {
                        warn!(
                            "search.embeddings: the tools of {} are not embedded yet: {error}",
                            corpus.upstream
                        );
                    }
                    if queue.try_send(next).is_err() {
                        corpus.progress.send_replace(None);
                    }
                    failures = failures.saturating_add(1);
                    pause_after(failures).await;
                }
            }
        }
    }

    /// The vector of each tool. Only those that are not in the store are asked for.
    async fn embed(&self, corpus: &Arc<Corpus>) -> Result<ToolVectors, EmbeddingError> {
        let texts = self.texts(corpus).await;
        let wanted: HashSet<_> = texts.iter().map(|(fingerprint, _)| fingerprint).collect();
        let (usable, spare): (Vec<_>, _) =
            (self.saved.load(&corpus.upstream).await.into_iter()).partition(|(fingerprint, vector)| {
                wanted.contains(fingerprint) && self.client.could_make(vector)
            });
        let mut known: HashMap<_, _> = usable.into_iter().collect();
        let from_store = known.len();
        let outcome = self.embed_missing(&corpus.upstream, &texts, &mut known).await;
        debug!(upstream = %corpus.upstream, from_store, embedded = known.len() - from_store, "got the vectors of tools");

        // The saved vectors may have just turned out to be another model's. The next attempt then replaces them.
        let is_one_model = known.values().all(|vector| self.client.could_make(vector));
        let vector_of = |(fingerprint, _): &(Fingerprint, String)| known.get(fingerprint).cloned();
        let vectors = is_one_model.then(|| texts.iter().map(vector_of).collect());
        // What was embedded before a failure is saved too, so that a long list gets through a rate limit.
        if outcome.is_ok() || known.len() > from_store {
            self.saved.save(&corpus.upstream, known, spare).await;
        }
        outcome.and(vectors.ok_or(EmbeddingError::Malformed))
    }

    async fn texts(&self, corpus: &Arc<Corpus>) -> Vec<(Fingerprint, String)> {
        let corpus = Arc::clone(corpus);
        let client = Arc::clone(&self.client);
        let prepare = move |mut text: String| {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            (fingerprint(&client.endpoint, &text), text)
        };
        offload(move || (corpus.texts)().into_iter().take(MAX_TOOLS).map(prepare).collect()).await
    }

    /// A batch that is refused is halved until the texts to blame are found, and those are left out.
    async fn embed_missing(
        &self,
        upstream: &str,
        texts: &[(Fingerprint, String)],
        known: &mut HashMap<Fingerprint, Vector>,
    ) -> Result<(), EmbeddingError> {
        let missing: Vec<_> =
            texts.iter().filter(|(fingerprint, _)| !known.contains_key(fingerprint)).collect();
        let mut batches: Vec<_> = missing.chunks(BATCH_SIZE).rev().collect();
        let mut refused = 0_usize;
        while let Some(batch) = batches.pop() {
            let input: Vec<_> = batch.iter().map(|(_, text)| text.as_str()).collect();
            match self.client.embed(&input, BATCH_TIMEOUT).await {
                Ok(vectors) => {
                    known.extend(batch.iter().map(|(fingerprint, _)| fingerprint.clone()).zip(vectors))
                }
                Err(error) if !error.blames_the_input() => return Err(error),
                Err(_) if batch.len() > 1 => batches.extend(batch.chunks(batch.len().div_ceil(2)).rev()),
                Err(_) => {
                    // An endpoint that refuses every text, as for an unknown model, has to be tried again later.
                    self.client.embed(&[PROBE_TEXT], BATCH_TIMEOUT).await?;
                    refused += 1;
                }
            }
        }
        if refused > 0 {
            warn!(
                "search.embeddings: the endpoint refuses {refused} of the tools of {upstream}, which only words find"
            );
        }
        Ok(())
    }
}
