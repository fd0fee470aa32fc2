//! One upstream's lists, checked and shaped by its configuration.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    hash::{Hash, Hasher},
    sync::{Arc, Weak},
    time::Duration,
};

use portico_embeddings::Corpus;
use portico_protocol::{Json, ListKind, Object, meta, redact::Redactor};
use portico_search::Index;

use serde::{Deserialize, Serialize};

use super::{ByEra, Entry, MetaTool, Settings, pinning, search::ListSearch, tool, validity};
use crate::mcp::link::Server;

/// All that an upstream shows in one era.
#[derive(Clone)]
pub struct Listing {
    pub(super) introduction: Arc<Introduction>,
    /// The instructions as clients get them.
    pub instructions: Option<String>,
    /// Indexed by `kind as usize`.
    pub lists: [List; 4],
}

/// What an upstream said of itself in the handshake, as far as clients hear of it. It has not been redacted.
#[derive(Clone, PartialEq, Eq)]
pub struct Introduction {
    pub(super) instructions: Option<String>,
    pub(super) declares_resources: bool,
    pub(super) apps: Option<Json>,
    pub(super) skills: Option<SkillSupport>,
}

/// What an upstream with skills can do beyond listing and getting them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SkillSupport {
    pub reads_directories: bool,
}

impl Introduction {
    pub fn of(server: &Server) -> Self {
        let mut extensions = server.capabilities.object("extensions").unwrap_or_default();
        Self {
            instructions: server.instructions.clone(),
            declares_resources: server.declares("resources", None),
            apps: extensions.take(meta::APPS_EXTENSION).and_then(validity::extension_settings),
            skills: extensions
                .object(meta::SKILLS_EXTENSION)
                .map(|it| SkillSupport { reads_directories: it.flag("directoryRead") }),
        }
    }

    pub(super) fn redacted_instructions(&self, redactor: &Redactor) -> Option<String> {
        redacted(self.instructions.as_deref(), redactor)
    }

    fn instructions_for_clients(&self, source: &Source<'_>) -> Option<String> {
        pinning::permitted_instructions(self.redacted_instructions(source.redactor)?, source)
    }
}

impl Listing {
    pub fn new(introduction: Introduction, source: &Source<'_>) -> Self {
        Self {
            instructions: introduction.instructions_for_clients(source),
            introduction: Arc::new(introduction),
            lists: Default::default(),
        }
    }

    /// Rebuilds each list whose entries were made under other settings. A list that both eras share is rebuilt once.
    pub fn reshape(listings: &mut ByEra<Arc<Self>>, source: &Source<'_>) {
        for kind in ListKind::ALL {
            let is_shared = Arc::ptr_eq(&listings[0].list(kind).entries, &listings[1].list(kind).entries);
            let mut first = None;
            for listing in &mut *listings {
                let Some(listed) = listing.list(kind).outdated(source.settings) else { continue };
                let list = first.take().unwrap_or_else(|| listing.list(kind).rebuilt(listed, source));
                first = is_shared.then(|| list.clone());
                Arc::make_mut(listing).lists[kind as usize] = list;
            }
        }
        for listing in listings {
            let instructions = listing.introduction.instructions_for_clients(source);
            if listing.instructions != instructions {
                Arc::make_mut(listing).instructions = instructions;
            }
        }
    }

    /// Feeds a hasher all that is pinned of it, as the upstream sent that.
    pub fn hash_pinned(&self, hasher: &mut impl Hasher) {
        self.introduction.instructions.hash(hasher);
        pinning::PINNED_KINDS.map(|kind| self.list(kind).listed().map(|listed| &listed.pages)).hash(hasher);
    }

    /// Its settings for the MCP Apps extension, if it declares that.
    pub fn apps(&self) -> Option<&Json> {
        self.introduction.apps.as_ref()
    }

    pub fn has_resources(&self) -> bool {
        self.introduction.declares_resources || !self.entries(ListKind::Resources).is_empty()
    }

    pub fn list(&self, kind: ListKind) -> &List {
        &self.lists[kind as usize]
    }

    pub fn entries(&self, kind: ListKind) -> &[Arc<Entry>] {
        &self.list(kind).entries
    }
}

pub(super) fn redacted(instructions: Option<&str>, redactor: &Redactor) -> Option<String> {
    let mut introduction = Object::new().with("instructions", instructions?);
    redactor.content(&mut introduction);
    introduction.string("instructions").map(Cow::into_owned)
}

/// One of an upstream's lists. Its clones share their entries and their search index.
#[derive(Clone, Default)]
pub struct List {
    pub entries: Arc<[Arc<Entry>]>,
    search: Arc<ListSearch>,
    /// How long the list may be kept, or `None` if the upstream has no such list.
    pub ttl: Option<Duration>,
    /// What the entries were made from, and under which settings.
    origin: Option<(Listed, Weak<Settings>)>,
}

/// A list as its upstream gave it.
#[derive(Clone, PartialEq, Eq)]
pub struct Listed {
    pub kind: ListKind,
    /// The unparsed array of each page, which is enough to show that a reread list has not changed.
    pub pages: Arc<[Json]>,
    /// Whether calls to the upstream must repeat arguments in headers.
    pub needs_headers: bool,
    /// Whether the upstream may answer any call with a task, as only a modern one can.
    pub makes_tasks: bool,
}

impl Listed {
    pub(super) fn entries(&self) -> Vec<Json> {
        self.pages.iter().filter_map(Json::items).flatten().collect()
    }
}

/// The upstream that a list comes from, with what is needed to make entries of the list.
pub struct Source<'a> {
    pub upstream: &'a Arc<str>,
    pub settings: &'a Arc<Settings>,
    pub redactor: &'a Redactor,
}

impl List {
    pub fn new(listed: Listed, ttl: Option<Duration>, source: &Source<'_>) -> Self {
        let originals = listed.entries();
        if listed.kind == ListKind::Tools {
            tool::report_unmatched_rules(&originals, source);
        }
        let entries = originals.iter().filter_map(|entry| Entry::new(&listed, entry, source));
        let mut seen = HashSet::new();
        // A server that repeats its cursor repeats a page.
        let entries = entries.filter(|entry| seen.insert(entry.target.name.clone())).map(Arc::new).collect();
        let search = Arc::new(ListSearch::new(&source.settings.upstream));
        Self { entries, search, ttl, origin: Some((listed, Arc::downgrade(source.settings))) }
    }

    /// This list with a new lifetime, if neither what the upstream listed nor the settings have changed.
    pub fn renewed(&self, listed: &Listed, ttl: Option<Duration>, settings: &Arc<Settings>) -> Option<Self> {
        let earlier = self.listed()?;
        (self.outdated(settings).is_none() && earlier == listed).then(|| Self { ttl, ..self.clone() })
    }

    /// Whether both lists share their entries and have the same lifetime.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.entries, &other.entries) && self.ttl == other.ttl
    }

    /// Builds the list's index if the list can be searched, so that no search waits for that.
    pub fn indexed(self, source: &Source<'_>) -> Self {
        let has_search = MetaTool::of(source.settings.gateway.catalog_mode).contains(&MetaTool::Search);
        if has_search && self.entries.first().is_some_and(|entry| entry.kind == ListKind::Tools) {
            self.index();
        }
        self
    }

    /// Makes the entries again from what was listed. If they come out the same, as they mostly do, the earlier ones
    /// are kept with what has been derived from them.
    fn rebuilt(&self, listed: &Listed, source: &Source<'_>) -> Self {
        let mut list = Self::new(listed.clone(), self.ttl, source);
        if list.entries == self.entries && list.search.is_like(&self.search) {
            list.entries = Arc::clone(&self.entries);
            list.search = Arc::clone(&self.search);
        }
        list.indexed(source)
    }

    pub(super) fn index(&self) -> &Arc<Index> {
        self.search.index(&self.entries)
    }

    /// The texts to embed for its tools, unless it has none.
    pub(super) fn corpus(&self) -> Option<&Arc<Corpus>> {
        self.search.corpus(&self.entries)
    }

    /// Each name that the upstream listed, with the definition that it gave, and the entry unless that is hidden or
    /// withheld.
    pub fn originals(&self) -> Vec<(String, Object, Option<&Entry>)> {
        let Some(listed) = self.listed() else { return Vec::new() };
        let by_name: HashMap<_, _> =
            self.entries.iter().map(|entry| (&*entry.target.name, &**entry)).collect();
        let mut seen = HashSet::new();
        let originals = listed.entries().into_iter().filter_map(|original| {
            let original = original.object()?;
            let name = original.string(listed.kind.key()).filter(|name| !name.is_empty())?.into_owned();
            let entry = by_name.get(&*name).copied();
            seen.insert(name.clone()).then_some((name, original, entry))
        });
        originals.collect()
    }

    pub(super) fn listed(&self) -> Option<&Listed> {
        self.origin.as_ref().map(|(listed, _)| listed)
    }

    /// What the upstream listed, if the entries were made under other settings than these.
    fn outdated(&self, current: &Arc<Settings>) -> Option<&Listed> {
        let (listed, settings) = self.origin.as_ref()?;
        (settings.as_ptr() != Arc::as_ptr(current)).then_some(listed)
    }
}
