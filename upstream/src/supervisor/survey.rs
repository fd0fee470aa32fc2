//! The fleet as an operator looks it over.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use portico_config::{CatalogMode, Config, UpstreamConfig};
use portico_protocol::{Caller, Era, Json, ListKind, Revision, Target};
use tokio::time::Instant;

use crate::{Fleet, Viewer, catalog::names};

/// How an upstream's first start went.
#[derive(Clone, Debug)]
pub struct FirstStart {
    /// Its settings.
    pub upstream: Arc<UpstreamConfig>,
    /// How long it was waited for.
    pub took: Duration,
    /// A failure is a phrase that follows the upstream's name. It has not been redacted.
    pub outcome: Result<Offer, String>,
    /// Whether it failed because nobody is signed in to it.
    pub needs_sign_in: bool,
}

/// What an upstream that is up speaks and lists.
#[derive(Clone, Debug)]
pub struct Offer {
    /// `stdio`, `http` or `sse`.
    pub transport: &'static str,
    /// One for each era that it is spoken to in.
    pub revisions: Vec<Revision>,
    /// The length of each list after filtering, in the order of [`ListKind::ALL`].
    pub counts: [usize; 4],
    /// Its own names for all its tools, hidden ones included.
    pub own_tools: Vec<String>,
}

/// A tool that a model can use at the merged endpoint.
#[derive(Clone, Debug)]
pub struct Tool {
    /// The name that clients know it by.
    pub name: String,
    /// Its upstream, and its name there.
    pub target: Arc<Target>,
    /// What clients are sent.
    pub definition: Json,
    /// Whether `tools/list` has it under the configured `catalog_mode`.
    pub is_listed: bool,
}

impl Fleet {
    /// Waits for every upstream's first start, each up to its `startup_timeout`.
    pub async fn first_starts(&self) -> Vec<FirstStart> {
        let (roster, since) = (self.roster.load_full(), Instant::now());
        join_all(roster.pools.iter().map(|pool| async move {
            let instance = &pool.common;
            instance.tried().await;
            FirstStart {
                upstream: instance.config(),
                took: since.elapsed(),
                outcome: instance.current_offer(),
                needs_sign_in: instance.health().needs_sign_in,
            }
        }))
        .await
    }

    /// The tools that a caller has at this moment, in the order in which they are listed.
    pub fn inventory(&self, caller: Caller) -> Vec<Tool> {
        let lists_all = self.config().catalog_mode == CatalogMode::Normal;
        let catalog = self.catalog_now(&Viewer { caller, scope: None, era: Era::Legacy });
        let tools = catalog.tools().filter(|(_, tool)| !tool.is_app_only).map(|(name, tool)| Tool {
            name: name.to_owned(),
            target: Arc::clone(&tool.target),
            definition: tool.shown_as(name, Era::Legacy),
            is_listed: lists_all || tool.is_exposed,
        });
        tools.collect()
    }
}

/// The upstreams that must run for a tool's name to mean what it would with all of them running.
pub fn candidates(config: &Config, tool: &str) -> Vec<Arc<UpstreamConfig>> {
    let could_have = |upstream: &UpstreamConfig| {
        names::could_have(upstream, None, &config.separator, ListKind::Tools, tool)
    };
    // With no prefix or rename to go by, it may be any upstream's own name for a tool.
    let is_telling = config.upstreams.iter().filter(|upstream| could_have(upstream)).any(|upstream| {
        !upstream.prefix.is_empty() || upstream.tools.rename.values().any(|renamed| renamed == tool)
    });
    config.upstreams.iter().filter(|upstream| !is_telling || could_have(upstream)).cloned().collect()
}
