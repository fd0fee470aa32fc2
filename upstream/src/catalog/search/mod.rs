//! Searching a catalog's tools. [`portico_search`] ranks them, and this module gives it the tools and their vectors.

mod list;
mod threads;

use std::sync::Arc;

use portico_embeddings::Embedder;
use portico_search::{Embeddings, Results, Scope, bounded_query, spelled_like};

pub use self::{list::ListSearch, threads::on_search_thread};
use super::{Entry, List};

/// The tools that one view's searches look through.
#[derive(Default)]
pub struct Searchable {
    /// Finds positions in `tools`.
    scope: Scope<usize>,
    tools: Vec<Arc<Entry>>,
    /// The list of each index in `scope`.
    lists: Vec<List>,
}

/// What the order of a search's results rests on.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ranking {
    Words,
    /// Some upstreams' tools have no vectors yet.
    PartlyBlended,
    Blended,
}

impl Searchable {
    /// `shown` has those entries of the `lists` that may be found, in the same order.
    pub fn new<'a>(
        lists: impl Iterator<Item = &'a List>,
        shown: impl Iterator<Item = &'a Arc<Entry>>,
    ) -> Self {
        let tools: Vec<_> = shown.cloned().collect();
        let mut remaining = tools.iter().enumerate().peekable();
        let mut position = |entry: &Arc<Entry>| {
            Some(remaining.next_if(|(_, tool)| Arc::ptr_eq(&tool.target, &entry.target))?.0)
        };
        let mut searchable = Self::default();
        for list in lists {
            let positions: Vec<_> = list.entries.iter().map(&mut position).collect();
            if positions.iter().any(Option::is_some) {
                searchable.scope.add(list.index(), positions);
                searchable.lists.push(list.clone());
            }
        }
        Self { tools, ..searchable }
    }

    /// The best `limit` tools for a query.
    pub async fn search(
        self: Arc<Self>,
        query: &str,
        embedder: Option<&Embedder>,
        limit: usize,
    ) -> (Results<Arc<Entry>>, Ranking) {
        let query = bounded_query(query).to_owned();
        let embeddings = self.embeddings(&query, embedder).await;
        let ranking = match &embeddings {
            None => Ranking::Words,
            Some(embeddings) if embeddings.tools.iter().all(Option::is_some) => Ranking::Blended,
            Some(_) => Ranking::PartlyBlended,
        };
        let rank = move || {
            let Results { best, matches, has_exact_match } =
                self.scope.search(&query, embeddings.as_ref(), limit);
            Results { best: self.at(best), matches, has_exact_match }
        };
        (on_search_thread(rank).await, ranking)
    }

    async fn embeddings(&self, query: &str, embedder: Option<&Embedder>) -> Option<Embeddings> {
        let embedder = embedder.filter(|_| !self.lists.is_empty())?;
        let corpora: Vec<_> = self.lists.iter().filter_map(List::corpus).cloned().collect();
        embedder.embeddings(query, &corpora).await
    }

    /// The tools that an unknown name may have been meant for: those spelled like it, or else those with its words.
    pub async fn near(self: Arc<Self>, name: &str, limit: usize) -> Vec<Arc<Entry>> {
        let name = bounded_query(name).to_owned();
        on_search_thread(move || {
            let names = self.tools.iter().map(|tool| [&*tool.merged_name, &*tool.target.name]);
            let mut near = spelled_like(&name, names.enumerate());
            if near.is_empty() {
                near = self.scope.search(&name, None, limit).best;
            }
            near.truncate(limit);
            self.at(near)
        })
        .await
    }

    fn at(&self, positions: Vec<usize>) -> Vec<Arc<Entry>> {
        positions.into_iter().map(|position| Arc::clone(&self.tools[position])).collect()
    }
}
