//! The running fleet as its admin sees it, and the one thing that they can do to it without a reload.

use std::{sync::Arc, time::SystemTime};

use portico_config::UpstreamConfig;
use portico_protocol::{Caller, Era, Json, ListKind, Object, Revision};

use crate::{Fleet, Viewer, catalog::names};

/// How one upstream stands. None of its text has been redacted.
#[derive(Clone, Debug)]
pub struct Standing {
    /// Its settings.
    pub upstream: Arc<UpstreamConfig>,
    /// What it is doing.
    pub condition: Condition,
    /// The transport and the revisions of its last good start.
    pub spoke: Option<(&'static str, Vec<Revision>)>,
    /// The length of each list after filtering, in the order of [`ListKind::ALL`].
    pub counts: [usize; 4],
    /// How often it has been started again after a failure.
    pub restarts: u64,
    /// When it last failed, with a phrase that follows its name.
    pub last_failure: Option<(SystemTime, String)>,
}

/// What an upstream is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It is on its way up.
    Starting,
    /// It can take calls.
    Up,
    /// It waits for someone to sign in to it.
    Locked,
    /// It has failed, and will be tried again.
    Down,
    /// It has failed, and will not be tried again unasked.
    GivenUp,
}

/// A tool that an upstream lists, whether or not clients get it.
#[derive(Clone, Debug)]
pub struct OwnTool {
    /// Its upstream's settings.
    pub upstream: Arc<UpstreamConfig>,
    /// Its name there.
    pub name: String,
    /// The name that clients know it by, or would.
    pub merged_name: String,
    /// Its definition as the upstream gave it, not redacted.
    pub original: Object,
    /// What clients are sent, or why they get nothing.
    pub shown: Result<Json, Absence>,
}

/// Why clients do not get a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// `allow` or `deny` hides it.
    SwitchedOff,
    /// Its definition would break clients.
    Withheld,
    /// An earlier tool has its name.
    Shadowed,
}

/// What a definition costs a model, by the usual rule of thumb. Every tokenizer counts differently.
pub fn estimated_tokens(bytes: usize) -> usize {
    bytes.div_ceil(4)
}

impl Fleet {
    /// How each upstream stands. Asking never starts one.
    pub fn standings(&self) -> Vec<Standing> {
        self.roster.load().pools.iter().map(|pool| pool.common.standing()).collect()
    }

    /// The last lines that an upstream's children wrote to standard error, oldest first and not redacted.
    pub fn stderr(&self, upstream: &str) -> Vec<(SystemTime, String)> {
        let instances = self.pool(upstream).map(|pool| pool.instances()).unwrap_or_default();
        let mut lines: Vec<_> = instances.iter().flat_map(|instance| instance.stderr.lines()).collect();
        lines.sort_by_key(|(time, _)| *time);
        lines
    }

    /// Starts an upstream again, if there is one of this name. Its calls in flight finish first.
    pub fn restart(&self, upstream: &str) -> bool {
        let roster = self.roster.load();
        let pool = roster.by_name.get(upstream);
        pool.inspect(|pool| pool.instances().iter().for_each(|instance| instance.restart())).is_some()
    }

    /// The tools of one upstream or of all, in the order in which they are listed.
    pub fn own_tools(&self, only: Option<&str>) -> Vec<OwnTool> {
        let (roster, era, kind) = (self.roster.load(), Era::Legacy, ListKind::Tools);
        let catalog = self.catalog_now(&Viewer { caller: Caller::anonymous(), scope: None, era });
        let mut tools = Vec::new();
        for pool in roster.pools.iter().filter(|pool| only.is_none_or(|name| *pool.common.name == *name)) {
            let (upstream, published) = (pool.common.config(), pool.common.published());
            let Some(listing) = published.listing(era) else { continue };
            for (name, original, entry) in listing.list(kind).originals() {
                let merged_name = names::merged(&upstream, &roster.config.separator, kind, &name);
                let holder = catalog.find(kind, &merged_name);
                let shown = match entry {
                    None if upstream.tools.shows(&name) => Err(Absence::Withheld),
                    None => Err(Absence::SwitchedOff),
                    Some(entry) if holder.is_some_and(|holder| holder != entry.target) => {
                        Err(Absence::Shadowed)
                    }
                    Some(entry) => Ok(entry.shown_as(&merged_name, era)),
                };
                tools.push(OwnTool { upstream: Arc::clone(&upstream), name, merged_name, original, shown });
            }
        }
        tools
    }
}
