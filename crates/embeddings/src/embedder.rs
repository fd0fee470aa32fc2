//! What a search asks for its vectors.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use portico_config::EmbeddingEndpoint;
use portico_search::{Embeddings, ToolVectors};
use portico_store::Store;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Corpus, client::Client, corpus::Progress, queries::Queries, saved::SavedVectors, worker::Worker,
};

/// A corpus that finds the queue full is offered again by the next search of it.
const MAX_QUEUED: usize = 1024;
/// Searches wait for a corpus only this long after it was queued, so a large one does not slow them all.
const NEW_CORPUS_WAIT: Duration = Duration::from_secs(2);

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// Embeds tools and queries with one model. Dropping it ends its work in the background.
pub struct Embedder {
    id: u64,
    client: Arc<Client>,
    queries: Queries,
    /// A list that is replaced while it waits here is skipped.
    queue: mpsc::Sender<Weak<Corpus>>,
    _worker: AbortOnDropHandle<()>,
}

impl Embedder {
    /// Needs a runtime. It sends nothing until it is asked for vectors.
    pub fn start(endpoint: EmbeddingEndpoint, store: &Store) -> Self {
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let client = Arc::new(Client::new(endpoint));
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        let worker = Worker { embedder: id, client: Arc::clone(&client), saved: SavedVectors::new(store) };
        let _worker = AbortOnDropHandle::new(tokio::spawn(worker.run(queued, queue.clone())));
        Self { id, queries: Queries::start(Arc::clone(&client)), client, queue, _worker }
    }

    /// The settings that it was started with.
    pub fn endpoint(&self) -> &EmbeddingEndpoint {
        &self.client.endpoint
    }

    /// Has a corpus embedded in the background, unless that has been done or begun.
    pub fn prepare(&self, corpus: &Arc<Corpus>) {
        corpus.progress.send_if_modified(|progress| {
            let is_queued = !progress.as_ref().is_some_and(|progress| self.is_current(progress))
                && self.queue.try_send(Arc::downgrade(corpus)).is_ok();
            if is_queued {
                *progress = Some(Progress { embedder: self.id, queued_at: Instant::now(), vectors: None });
            }
            is_queued
        });
    }

    fn is_current(&self, progress: &Progress) -> bool {
        let sample = progress.vectors.as_ref().and_then(|vectors| vectors.iter().flatten().next());
        progress.embedder == self.id && sample.is_none_or(|vector| self.client.could_make(vector))
    }

    /// The vectors for a search of these corpora, or `None` if it has to do with words alone.
    pub async fn embeddings(&self, query: &str, corpora: &[Arc<Corpus>]) -> Option<Embeddings> {
        corpora.iter().for_each(|corpus| self.prepare(corpus));
        let query = self.queries.embed(query).await?;
        let mut tools = Vec::with_capacity(corpora.len());
        for corpus in corpora {
            tools.push(self.vectors(corpus).await);
        }
        tools.iter().any(Option::is_some).then_some(Embeddings { query, tools })
    }

    async fn vectors(&self, corpus: &Corpus) -> Option<ToolVectors> {
        let mut updates = corpus.progress.subscribe();
        let deadline = updates.borrow().as_ref()?.queued_at + NEW_CORPUS_WAIT;
        let is_done = |progress: &Option<Progress>| progress.as_ref().is_some_and(|it| it.vectors.is_some());
        let progress = timeout_at(deadline, updates.wait_for(is_done)).await.ok()?.ok()?;
        progress.as_ref().filter(|progress| self.is_current(progress))?.vectors.clone()
    }
}
