//! What searches derive from one upstream's list of tools.

use std::sync::{Arc, OnceLock};

use portico_config::UpstreamConfig;
use portico_embeddings::Corpus;
use portico_search::{Index, spaced};

use crate::catalog::Entry;

/// A list's index and corpus. Each is made when it is first needed, so a list that nobody searches has neither.
#[derive(Default)]
pub struct ListSearch {
    /// The upstream's name and description, which count as words of each of its tools.
    about_upstream: String,
    index: OnceLock<Arc<Index>>,
    corpus: OnceLock<Arc<Corpus>>,
}

impl ListSearch {
    pub fn new(upstream: &UpstreamConfig) -> Self {
        let description = upstream.description.as_deref().unwrap_or_default();
        Self { about_upstream: format!("{} {description}", upstream.name), ..Self::default() }
    }

    /// Whether both would make the same of the same tools.
    pub fn is_like(&self, other: &Self) -> bool {
        self.about_upstream == other.about_upstream
    }

    pub fn index(&self, tools: &[Arc<Entry>]) -> &Arc<Index> {
        let text = |tool: &Entry| format!("{} {}", tool.searchable_text(), self.about_upstream);
        self.index
            .get_or_init(|| Index::new(tools.iter().map(|tool| (&*tool.merged_name, text(tool)))).into())
    }

    /// Returns `None` if there are no tools.
    pub fn corpus(&self, tools: &Arc<[Arc<Entry>]>) -> Option<&Arc<Corpus>> {
        let upstream = &tools.first()?.target.upstream;
        Some(self.corpus.get_or_init(|| {
            let tools = Arc::clone(tools);
            Corpus::new(Arc::clone(upstream), move || tools.iter().map(|tool| embedded_text(tool)).collect())
        }))
    }
}

/// It leaves out the upstream, whose name would make all of its tools look alike to a model.
fn embedded_text(tool: &Entry) -> String {
    format!("{}: {}", spaced(&tool.target.name), tool.description())
}
