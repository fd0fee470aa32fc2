//! What clients can see and call.

pub(crate) mod apps;
mod conflicts;
pub(crate) mod directory;
mod entry;
mod listing;
pub(crate) mod meta_tools;
pub mod names;
mod page;
pub(crate) mod resolve;
pub(crate) mod resource_owners;
mod search;
mod snapshot;
mod template;
mod tool;
mod validity;
pub(crate) mod viewer;

use std::{
    collections::{HashMap, hash_map},
    sync::{Arc, OnceLock},
    time::Duration,
};

use portico_config::{CatalogMode, Config, Rules, UpstreamConfig};
use portico_protocol::{Era, Incident, Json, ListKind, Object, Target, meta, translate};
use url::Url;

use self::{
    conflicts::{AppOwners, SchemaIds},
    page::Rendered,
    search::Field,
};
pub use self::{
    entry::Entry,
    listing::{List, Listed, Listing, Source},
    snapshot::Snapshot,
    tool::shorten,
    validity::has_dangling_reference,
};
use crate::{catalog::meta_tools::MetaTool, supervisor::instance::Published};

/// The schemes that MCP defines for every server.
const COMMON_SCHEMES: [&str; 4] = ["file:", "git:", "http:", "https:"];

/// The lists that one endpoint shows to clients of one era, at one moment. It never changes, so whatever
/// is derived from it is computed once.
pub struct Catalog {
    era: Era,
    is_merged: bool,
    is_complete: bool,
    mode: CatalogMode,
    page_size: usize,
    /// What is forbidden is left out before anything else, so that it leaves no trace.
    rules: Option<Rules>,
    sources: Vec<(Arc<UpstreamConfig>, Arc<Listing>)>,
    app_owners: AppOwners,
    /// Indexed by `kind as usize`.
    shelves: [Shelf; 4],
    /// Finds tools by their positions on their shelf.
    field: OnceLock<Field<usize>>,
}

#[derive(Default)]
struct Shelf {
    /// In the order of the configuration, then of each upstream's own list.
    entries: Vec<Arc<Entry>>,
    /// Every name that reaches an entry. `None` marks an original name that several upstreams have, or may have.
    by_name: foldhash::HashMap<String, Option<Arc<Target>>>,
    /// For clients without and with support for MCP Apps.
    rendered: [OnceLock<Rendered>; 2],
}

impl Catalog {
    fn new<'a>(
        config: &Config,
        era: Era,
        is_merged: bool,
        rules: Option<&Rules>,
        upstreams: impl Iterator<Item = (&'a Arc<UpstreamConfig>, &'a Published)> + Clone,
    ) -> Self {
        let mut catalog = Self {
            era,
            is_merged,
            is_complete: upstreams.clone().all(|(_, published)| published.listing(era).is_some()),
            mode: if is_merged { config.catalog_mode } else { CatalogMode::Normal },
            page_size: config.page_size,
            rules: rules.cloned(),
            sources: upstreams
                .clone()
                .filter_map(|(config, published)| {
                    Some((Arc::clone(config), Arc::clone(published.listing(era)?)))
                })
                .collect(),
            app_owners: AppOwners::default(),
            shelves: Default::default(),
            field: OnceLock::new(),
        };
        if is_merged {
            let kinds = [ListKind::Resources, ListKind::Templates, ListKind::Tools];
            catalog.app_owners = AppOwners::new(kinds.into_iter().flat_map(|kind| catalog.allowed(kind)));
        }
        let is_limited = upstreams.clone().any(|(upstream, _)| upstream.calls.max_result_bytes.is_some());
        let own = MetaTool::of(catalog.mode).iter().chain(is_limited.then_some(&MetaTool::ReadResult));
        let own: Vec<_> = own
            .map(|tool| {
                Arc::new(Entry::of_gateway(tool.name(), tool.definition(), config.gateway_call_settings()))
            })
            .collect();
        catalog.shelves =
            ListKind::ALL.map(|kind| catalog.shelve(kind, if kind == ListKind::Tools { &own } else { &[] }));
        if is_merged {
            for kind in [ListKind::Tools, ListKind::Prompts] {
                let known = upstreams.clone().filter_map(|(_, published)| {
                    Some((&published.listings.as_ref()?[era as usize], published.withdrawn))
                });
                let is_settled = upstreams
                    .clone()
                    .all(|(_, published)| published.listings.is_some() || published.has_failed);
                catalog.shelves[kind as usize].add_original_names(kind, rules, is_settled, known);
            }
        }
        catalog
    }

    fn name_of<'a>(&self, entry: &'a Entry) -> &'a str {
        if self.is_merged { &entry.merged_name } else { &entry.target.name }
    }

    fn allowed(&self, kind: ListKind) -> impl Iterator<Item = &Arc<Entry>> {
        let listed = self.sources.iter().flat_map(move |(_, listing)| listing.entries(kind));
        listed.filter(|entry| entry.is_allowed_by(self.rules.as_ref()))
    }

    fn shelve(&self, kind: ListKind, own: &[Arc<Entry>]) -> Shelf {
        let mut shelf = Shelf::default();
        let mut schema_ids = SchemaIds::default();
        for entry in own.iter().chain(self.allowed(kind)) {
            let mut entry =
                if self.is_merged { self.app_owners.with_aliases(entry) } else { Arc::clone(entry) };
            match shelf.by_name.entry(self.name_of(&entry).to_owned()) {
                hash_map::Entry::Vacant(free) => {
                    if !schema_ids.admit(&entry) {
                        self.report(
                            Incident::CatalogCollision,
                            &entry,
                            "its outputSchema is left out: an earlier one has the same $id",
                        );
                        Arc::make_mut(&mut entry).definition.take("outputSchema");
                    }
                    free.insert(Some(Arc::clone(&entry.target)));
                    if self.would_fail_the_list(&entry) {
                        let detail =
                            "left out of the merged list before 2026-07-28: it is not an absolute URI";
                        self.report(Incident::EntryWithheld, &entry, detail);
                    } else {
                        shelf.entries.push(entry);
                    }
                }
                hash_map::Entry::Occupied(taken) => {
                    let holder = taken.get().as_ref().map_or("", |target| &target.upstream);
                    let detail = format_args!(
                        "left out of {}: {holder} has the same {} and comes first",
                        kind.method(),
                        kind.key()
                    );
                    self.report(Incident::CatalogCollision, &entry, detail);
                }
            }
        }
        shelf
    }

    /// Version 1 of the Python SDK refuses a list over one such resource. Other clients can use it, so it stays
    /// readable, and listed wherever it cannot cost them another upstream's resources.
    fn would_fail_the_list(&self, entry: &Entry) -> bool {
        entry.kind == ListKind::Resources
            && self.is_merged
            && self.era == Era::Legacy
            && Url::parse(&entry.merged_name).is_err()
    }

    fn report(&self, incident: Incident, entry: &Entry, detail: impl std::fmt::Display) {
        // The other catalogs are built from the same lists, and would only say it again.
        if self.is_merged && self.rules.is_none() && self.era == Era::Legacy {
            incident.report(&entry.target.upstream, &entry.merged_name, detail);
        }
    }

    pub(crate) fn find(&self, kind: ListKind, name: &str) -> Option<Arc<Target>> {
        self.shelves[kind as usize].by_name.get(name)?.clone()
    }

    pub(crate) fn is_ambiguous(&self, kind: ListKind, name: &str) -> bool {
        self.shelves[kind as usize].by_name.get(name).is_some_and(Option::is_none)
    }

    /// The upstream that lists a URI, has a tool with it as its App, or has a template for it.
    pub(crate) fn upstream_of(&self, uri: &str) -> Option<Arc<str>> {
        let by_template = || {
            let mut templates = self.shelves[ListKind::Templates as usize].entries.iter();
            templates
                .find(|entry| is_template_for(entry, uri))
                .map(|entry| Arc::clone(&entry.target.upstream))
        };
        let listed = self.find(ListKind::Resources, uri).map(|target| Arc::clone(&target.upstream));
        listed.or_else(|| self.app_owners.get(uri).cloned()).or_else(by_template)
    }

    /// Whether an upstream lists a URI, even if the merged list has another upstream's entry for it.
    pub(crate) fn lists(&self, upstream: &str, kind: ListKind, uri: &str) -> bool {
        let listing = self.sources.iter().find(|(config, _)| config.name == upstream);
        listing.is_some_and(|(_, listing)| listing.entries(kind).iter().any(|entry| entry.target.name == uri))
    }

    /// Whether a URI that an upstream has linked to is likely its own, even if another's template matches it.
    /// With any other scheme, it may well be pointing at that other upstream's resource.
    pub(crate) fn could_serve(&self, upstream: &str, uri: &str) -> bool {
        let has_common_scheme = COMMON_SCHEMES.iter().any(|scheme| uri.starts_with(scheme));
        self.sources.iter().filter(|(config, _)| config.name == upstream).any(|(_, listing)| {
            has_common_scheme && listing.has_resources()
                || listing.entries(ListKind::Templates).iter().any(|entry| is_template_for(entry, uri))
        })
    }

    /// For a URI that no list explains: the only upstream that has resources at all.
    pub(crate) fn upstream_by_default(&self) -> Option<Arc<str>> {
        let is_open = |upstream: &str| self.rules.as_ref().is_none_or(|rules| rules.allows(upstream, None));
        let mut with_resources =
            self.sources.iter().filter(|(config, listing)| listing.has_resources() && is_open(&config.name));
        let (only, _) = with_resources.next().filter(|_| with_resources.next().is_none())?;
        Some(only.name.as_str().into())
    }

    pub(crate) fn tools(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.shelves[ListKind::Tools as usize].entries.iter().map(|entry| (self.name_of(entry), &**entry))
    }

    pub(crate) fn tools_for_models(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.tools().filter(|(_, tool)| tool.is_for_models())
    }

    /// The tools that match a query by their merged names, best first.
    pub(crate) fn search(&self, query: &str) -> impl ExactSizeIterator<Item = (&str, &Entry)> {
        let tools = &self.shelves[ListKind::Tools as usize].entries;
        let field = self.field.get_or_init(|| {
            let mut shown = tools.iter().enumerate().filter(|(_, tool)| tool.is_for_models()).peekable();
            let mut field = Field::new();
            for list in self.sources.iter().map(|(_, listing)| listing.list(ListKind::Tools)) {
                // Both are in the same order.
                let find = |entry: &Arc<Entry>| {
                    shown
                        .next_if(|(_, tool)| Arc::ptr_eq(&tool.target, &entry.target))
                        .map(|(position, _)| position)
                };
                field.add(list.index(), list.entries().iter().map(find));
            }
            field
        });
        field.search(query).map(|position| (self.name_of(&tools[position]), &*tools[position]))
    }

    /// How long a client may keep a list: no longer than any upstream allows, and not while one is missing.
    fn ttl(&self, kind: ListKind) -> Duration {
        let least = self.sources.iter().filter_map(|(_, listing)| listing.list(kind).ttl).min();
        least
            .filter(|_| self.is_complete)
            .unwrap_or_default()
            .min(Duration::from_millis(translate::MAX_TTL_MS))
    }

    /// The gateway's `ServerCapabilities`. They do not depend on which upstreams happen to be up, because
    /// a legacy client learns them only once.
    pub fn capabilities(&self) -> Object {
        let mut capabilities = Object::new()
            .with("tools", Json::literal(r#"{"listChanged":true}"#))
            .with("prompts", Json::literal(r#"{"listChanged":true}"#))
            .with("resources", Json::literal(r#"{"subscribe":true,"listChanged":true}"#))
            .with("completions", Json::EMPTY)
            .with("logging", Json::EMPTY);
        if let Some(settings) = self.sources.iter().find_map(|(_, listing)| listing.apps.clone()) {
            capabilities.set("extensions", Object::new().with(meta::APPS_EXTENSION, settings));
        }
        capabilities
    }

    /// The upstreams' instructions, each under its name when they are merged.
    pub fn instructions(&self) -> Option<String> {
        let given = self
            .sources
            .iter()
            .filter_map(|(config, listing)| Some((&config.name, listing.instructions.as_deref()?)));
        let sections: Vec<_> = given
            .map(|(name, text)| if self.is_merged { format!("## {name}\n\n{text}") } else { text.to_owned() })
            .collect();
        (!sections.is_empty()).then(|| sections.join("\n\n"))
    }
}

fn is_template_for(entry: &Entry, uri: &str) -> bool {
    entry.template.as_ref().is_some_and(|template| template.matches(uri))
}

impl Shelf {
    /// Lets an upstream's own name for a thing reach it too, where that is unambiguous: an MCP App calls
    /// tools by those names. A withdrawn upstream still counts, and so does any that is still on its
    /// first start, or their calls would go to a namesake.
    fn add_original_names<'a>(
        &mut self,
        kind: ListKind,
        rules: Option<&Rules>,
        is_settled: bool,
        listings: impl Iterator<Item = (&'a Arc<Listing>, bool)>,
    ) {
        let mut originals = HashMap::<&str, Option<Arc<Target>>>::new();
        for (listing, withdrawn) in listings {
            for entry in listing.entries(kind).iter().filter(|entry| entry.is_allowed_by(rules)) {
                let target = (is_settled && !withdrawn).then(|| Arc::clone(&entry.target));
                originals.entry(&entry.target.name).and_modify(|first| *first = None).or_insert(target);
            }
        }
        for (name, target) in originals {
            self.by_name.entry(name.to_owned()).or_insert(target);
        }
    }
}
