//! The tools of one list, and their vectors once those are known.

use std::sync::Arc;

use portico_search::ToolVectors;
use tokio::{sync::watch, time::Instant};

/// The texts of one upstream's tools. The vectors are kept here, so they take memory only as long as the list does.
pub struct Corpus {
    pub(crate) upstream: Arc<str>,
    /// Makes the texts, which are needed too seldom to be kept.
    pub(crate) texts: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    /// `None` until an embedder has taken the corpus on.
    pub(crate) progress: watch::Sender<Option<Progress>>,
}

/// How far an embedder has come with a corpus.
pub struct Progress {
    /// The id of the embedder. After a reload there may be another, whose model gives other vectors.
    pub embedder: u64,
    pub queued_at: Instant,
    pub vectors: Option<ToolVectors>,
}

impl Corpus {
    /// A corpus without vectors. `texts` gives one text for each tool, and runs off the runtime.
    pub fn new(upstream: Arc<str>, texts: impl Fn() -> Vec<String> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { upstream, texts: Box::new(texts), progress: watch::Sender::new(None) })
    }

    /// Hands over the vectors, unless another embedder has taken the corpus on.
    pub(crate) fn publish(&self, embedder: u64, vectors: ToolVectors) {
        self.progress.send_modify(|progress| {
            if let Some(progress) = progress.as_mut().filter(|progress| progress.embedder == embedder) {
                progress.vectors = Some(vectors);
            }
        });
    }
}
