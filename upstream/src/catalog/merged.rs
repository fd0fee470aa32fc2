//! The lists of one view's upstreams, merged into one catalog.

use std::{
    collections::{HashMap, hash_map},
    sync::{Arc, OnceLock},
    time::Duration,
};

use portico_config::{Config, UpstreamConfig};
use portico_protocol::{
    Capabilities, CatalogMode, Era, Json, ListKind, Object, RpcError, Target, View, meta, translate,
};
use portico_runtime::offload;
use portico_telemetry::Incident;
use url::Url;

use super::{
    Entry, Listing, MetaTool, PublishedLists,
    conflicts::{AppOwners, SchemaIds},
    connect_tool,
    listing::SkillSupport,
    page::Pages,
    search::{Searchable, on_search_thread},
};

/// The schemes that MCP defines for every server.
const COMMON_SCHEMES: [&str; 4] = ["file:", "git:", "http:", "https:"];
/// To serialise more entries than this takes milliseconds, so it is done off the runtime.
const LONG_LIST: usize = 500;

/// The lists that one view shows to clients of one era, at one moment. It never changes, so whatever is derived
/// from it is computed once. What the view forbids is left out before anything else, so that it leaves no trace.
pub struct Catalog {
    view: Arc<View>,
    era: Era,
    page_size: usize,
    /// The instructions of the view's profile, if it has its own.
    own_instructions: Option<String>,
    /// Whether every upstream of the view has its lists in it.
    is_complete: bool,
    /// The upstreams of the view whose lists clients wait for.
    pub(super) awaited: Vec<Arc<str>>,
    /// Whether any upstream of the view has yet to say what it can do, and has not failed either.
    has_latecomers: bool,
    sources: Vec<(Arc<UpstreamConfig>, Arc<Listing>)>,
    app_owners: AppOwners,
    /// Indexed by `kind as usize`.
    tables: [Table; 4],
    searchable: OnceLock<Arc<Searchable>>,
}

/// The entries of one kind.
#[derive(Default)]
struct Table {
    /// In the order of the configuration, then of each upstream's own list.
    entries: Vec<Arc<Entry>>,
    /// Every name that reaches an entry. `None` marks an original name that several upstreams have, or may have.
    by_name: foldhash::HashMap<String, Option<Arc<Target>>>,
    /// For clients without and with support for MCP Apps.
    pages: [OnceLock<Pages>; 2],
}

type UpstreamLists<'a> = (&'a Arc<UpstreamConfig>, &'a PublishedLists);

impl Catalog {
    pub(super) fn new(config: &Config, view: Arc<View>, era: Era, upstreams: &[UpstreamLists<'_>]) -> Self {
        let source = |&(config, lists): &UpstreamLists<'_>| {
            Some((Arc::clone(config), Arc::clone(lists.listing(era)?)))
        };
        let sources: Vec<_> = upstreams.iter().filter_map(source).collect();
        let awaited = upstreams.iter().filter(|(_, lists)| lists.is_awaited());
        let profile = view.profile.as_deref().and_then(|name| config.profile(name));
        let mut catalog = Self {
            view,
            era,
            page_size: config.page_size,
            own_instructions: profile.and_then(|profile| profile.instructions.clone()),
            is_complete: sources.len() == upstreams.len(),
            awaited: awaited.map(|(upstream, _)| upstream.name.as_str().into()).collect(),
            has_latecomers: upstreams.iter().any(is_latecomer),
            sources,
            app_owners: AppOwners::default(),
            tables: Default::default(),
            searchable: OnceLock::new(),
        };
        if catalog.view.is_merged() {
            let kinds = [ListKind::Resources, ListKind::Templates, ListKind::Tools];
            catalog.app_owners = AppOwners::new(kinds.into_iter().flat_map(|kind| catalog.allowed(kind)));
        }
        let truncates = upstreams.iter().any(|(upstream, _)| upstream.calls.max_result_bytes.is_some());
        let own = MetaTool::of(catalog.view.mode).iter().chain(truncates.then_some(&MetaTool::ReadResult));
        let usable = upstreams.iter().map(|(upstream, _)| &***upstream);
        let usable: Vec<_> =
            usable.filter(|upstream| !catalog.view.denies_every_tool(&upstream.name)).collect();
        let entry = |tool: &MetaTool| {
            let target = Target::new(Target::GATEWAY.into(), tool.name(), config.gateway_call_settings());
            Entry::unchecked(ListKind::Tools, target, tool.definition(&usable))
        };
        let own: Vec<_> = own.map(entry).map(Arc::new).collect();
        catalog.tables =
            ListKind::ALL.map(|kind| catalog.table(kind, if kind == ListKind::Tools { &own } else { &[] }));
        if catalog.view.is_merged() {
            catalog.add_original_names(ListKind::Tools, upstreams);
            catalog.add_original_names(ListKind::Prompts, upstreams);
        }
        catalog.add_connect_tools(config, upstreams);
        catalog
    }

    /// They come last, so that none takes the name of a real tool. Each is listed only while no tool of its upstream is.
    fn add_connect_tools(&mut self, config: &Config, upstreams: &[UpstreamLists<'_>]) {
        for (upstream, lists) in upstreams {
            let Some(entry) = connect_tool::entry(config, upstream, &self.view) else { continue };
            let name = self.name_of(&entry).to_owned();
            let table = &mut self.tables[ListKind::Tools as usize];
            let hash_map::Entry::Vacant(free) = table.by_name.entry(name) else { continue };
            free.insert(Some(Arc::clone(&entry.target)));
            let mut tools =
                lists.listing(self.era).into_iter().flat_map(|listing| listing.entries(ListKind::Tools));
            if !tools.any(|tool| tool.is_allowed_by(&self.view)) {
                table.entries.push(Arc::new(entry));
            }
        }
    }

    pub(super) fn awaits_lists(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(super) fn name_of<'a>(&self, entry: &'a Entry) -> &'a str {
        if self.view.is_merged() { &entry.merged_name } else { &entry.target.name }
    }

    fn allowed(&self, kind: ListKind) -> impl Iterator<Item = &Arc<Entry>> {
        let listed = self.sources.iter().flat_map(move |(_, listing)| listing.entries(kind));
        listed.filter(|entry| entry.is_allowed_by(&self.view))
    }

    /// The table of the gateway's `own` entries and then the upstreams'. The first entry with a name keeps it.
    fn table(&self, kind: ListKind, own: &[Arc<Entry>]) -> Table {
        let mut table = Table::default();
        let mut schema_ids = SchemaIds::default();
        for entry in own.iter().chain(self.allowed(kind)) {
            let mut entry =
                if self.view.is_merged() { self.app_owners.with_aliases(entry) } else { Arc::clone(entry) };
            match table.by_name.entry(self.name_of(&entry).to_owned()) {
                hash_map::Entry::Vacant(free) => _ = free.insert(Some(Arc::clone(&entry.target))),
                hash_map::Entry::Occupied(taken) => {
                    let holder = taken.get().as_ref().map_or("", |target| &target.upstream);
                    let detail = format_args!(
                        "left out of {}: {holder} has the same {} and comes first",
                        kind.method(),
                        kind.key()
                    );
                    self.report(Incident::CatalogCollision, &entry, detail);
                    continue;
                }
            }
            if !schema_ids.admit(&entry) {
                let detail = "its outputSchema is left out: an earlier one has the same $id";
                self.report(Incident::CatalogCollision, &entry, detail);
                Arc::make_mut(&mut entry).definition.take("outputSchema");
            }
            if self.would_fail_the_list(&entry) {
                let detail = "left out of the merged list before 2026-07-28: it is not an absolute URI";
                self.report(Incident::EntryWithheld, &entry, detail);
            } else {
                table.entries.push(entry);
            }
        }
        table
    }

    /// Lets an upstream's own name for a thing reach it too, where that is unambiguous: an MCP App calls
    /// tools by those names. A withdrawn upstream still counts, and so does any that is still on its
    /// first start, or their calls would go to a namesake.
    fn add_original_names(&mut self, kind: ListKind, upstreams: &[UpstreamLists<'_>]) {
        let mut originals = HashMap::<&str, Option<Arc<Target>>>::new();
        for (_, lists) in upstreams {
            let entries =
                lists.listings.iter().flat_map(|listings| listings[self.era as usize].entries(kind));
            for entry in entries.filter(|entry| entry.is_allowed_by(&self.view)) {
                let target = (!self.has_latecomers && !lists.is_withdrawn).then(|| Arc::clone(&entry.target));
                originals.entry(&entry.target.name).and_modify(|first| *first = None).or_insert(target);
            }
        }
        for (name, target) in originals {
            self.tables[kind as usize].by_name.entry(name.to_owned()).or_insert(target);
        }
    }

    /// Version 1 of the Python SDK refuses a whole list over one resource whose URI is not absolute. Other clients can
    /// use that resource, so it stays readable, and listed wherever it cannot cost them another upstream's resources.
    fn would_fail_the_list(&self, entry: &Entry) -> bool {
        entry.kind == ListKind::Resources
            && self.view.is_merged()
            && self.era == Era::Legacy
            && Url::parse(&entry.merged_name).is_err()
    }

    fn report(&self, incident: Incident, entry: &Entry, detail: impl std::fmt::Display) {
        // The other catalogs are built from the same lists, and would only say it again.
        let is_whole = self.view.is_merged() && self.view.rules.is_empty() && self.view.profile.is_none();
        if is_whole && self.era == Era::Legacy {
            incident.report(&entry.target.upstream, &entry.merged_name, detail);
        }
    }

    pub(super) fn find(&self, kind: ListKind, name: &str) -> Option<Arc<Target>> {
        self.tables[kind as usize].by_name.get(name)?.clone()
    }

    pub(super) fn is_ambiguous(&self, kind: ListKind, name: &str) -> bool {
        self.tables[kind as usize].by_name.get(name).is_some_and(Option::is_none)
    }

    /// An upstream's settings and lists, if it has any lists here.
    pub(super) fn source(&self, upstream: &str) -> Option<&(Arc<UpstreamConfig>, Arc<Listing>)> {
        self.sources.iter().find(|(config, _)| config.name == upstream)
    }

    /// The upstream that lists a URI, has a tool with it as its App, or has a template for it.
    pub(super) fn upstream_of(&self, uri: &str) -> Option<Arc<str>> {
        let templates = &self.tables[ListKind::Templates as usize].entries;
        let by_template =
            || Some(&templates.iter().find(|entry| is_template_for(entry, uri))?.target.upstream);
        let listed = self.find(ListKind::Resources, uri).map(|target| Arc::clone(&target.upstream));
        listed.or_else(|| self.app_owners.get(uri).or_else(by_template).cloned())
    }

    /// Whether an upstream lists a URI, even if the merged list has another upstream's entry for it.
    pub(super) fn lists(&self, upstream: &str, kind: ListKind, uri: &str) -> bool {
        self.source(upstream)
            .is_some_and(|(_, listing)| listing.entries(kind).iter().any(|entry| entry.target.name == uri))
    }

    /// Whether a URI that an upstream has linked to is likely its own, even if another's template matches it.
    /// With any other scheme, it may well be pointing at that other upstream's resource.
    pub(super) fn could_serve(&self, upstream: &str, uri: &str) -> bool {
        let has_common_scheme = COMMON_SCHEMES.iter().any(|scheme| uri.starts_with(scheme));
        self.source(upstream).is_some_and(|(_, listing)| {
            has_common_scheme && listing.has_resources()
                || listing.entries(ListKind::Templates).iter().any(|entry| is_template_for(entry, uri))
        })
    }

    /// The only upstream that has resources at all, which gets the URIs that no list explains.
    pub(super) fn upstream_by_default(&self) -> Option<Arc<str>> {
        let mut with_resources = self.sources.iter().filter(|(config, listing)| {
            listing.has_resources() && self.view.permits(&config.name, ListKind::Resources)
        });
        let (only, _) = with_resources.next().filter(|_| with_resources.next().is_none())?;
        Some(only.name.as_str().into())
    }

    /// The upstreams whose skills the view may use.
    pub(super) fn with_skills(&self) -> impl Iterator<Item = (&Arc<UpstreamConfig>, SkillSupport)> {
        let declaring =
            self.sources.iter().filter_map(|(config, listing)| Some((config, listing.introduction.skills?)));
        declaring.filter(|(config, _)| self.view.permits(&config.name, ListKind::Resources))
    }

    pub(super) fn tools(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.tables[ListKind::Tools as usize].entries.iter().map(|entry| (self.name_of(entry), &**entry))
    }

    pub(super) fn tools_for_models(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.tools().filter(|(_, tool)| tool.is_for_models())
    }

    /// The names of the `connect` tools that stand for tools which are not known yet.
    pub(super) fn connect_tools(&self) -> impl Iterator<Item = &str> {
        let entries = &self.tables[ListKind::Tools as usize].entries;
        let first = entries.partition_point(|tool| tool.target.stands_for.is_none());
        entries[first..].iter().map(|tool| self.name_of(tool))
    }

    /// The tools that a search may find. They are gathered off the runtime, since that may mean indexing them.
    pub(super) async fn searchable(self: &Arc<Self>) -> Arc<Searchable> {
        if let Some(searchable) = self.searchable.get() {
            return Arc::clone(searchable);
        }
        let catalog = Arc::clone(self);
        on_search_thread(move || {
            Arc::clone(catalog.searchable.get_or_init(|| catalog.gather_searchable().into()))
        })
        .await
    }

    fn gather_searchable(&self) -> Searchable {
        let lists = self.sources.iter().map(|(_, listing)| listing.list(ListKind::Tools));
        // The table has an upstream's tools in the order of that upstream's list.
        let tools = self.tables[ListKind::Tools as usize].entries.iter();
        Searchable::new(lists, tools.filter(|tool| tool.is_for_models() && !tool.target.is_gateways()))
    }

    /// The page of a list that a cursor leads to.
    pub async fn page(
        self: &Arc<Self>,
        kind: ListKind,
        cursor: Option<&Json>,
        client: Capabilities,
    ) -> Result<Object, RpcError> {
        let shows_apps = client.contains(Capabilities::APPS);
        let table = &self.tables[kind as usize];
        if table.pages[usize::from(shows_apps)].get().is_none() && table.entries.len() > LONG_LIST {
            let catalog = Arc::clone(self);
            offload(move || _ = catalog.pages(kind, shows_apps)).await;
        }
        self.pages(kind, shows_apps).get(cursor)
    }

    /// One page with all the entries of some upstreams, which no client may keep.
    pub(super) fn partial_page(
        &self,
        kind: ListKind,
        client: Capabilities,
        includes: impl Fn(&Arc<str>) -> bool,
    ) -> Object {
        let listed = self.listed(kind, client.contains(Capabilities::APPS));
        let included = listed.filter(|entry| includes(&entry.target.upstream));
        let ttl = (self.era == Era::Modern).then_some(Duration::ZERO);
        Pages::new(kind, 0, ttl, included.map(|entry| self.shown(entry))).first
    }

    fn pages(&self, kind: ListKind, shows_apps: bool) -> &Pages {
        self.tables[kind as usize].pages[usize::from(shows_apps)].get_or_init(|| {
            let ttl = (self.era == Era::Modern).then(|| self.ttl(kind));
            Pages::new(
                kind,
                self.page_size,
                ttl,
                self.listed(kind, shows_apps).map(|entry| self.shown(entry)),
            )
        })
    }

    fn listed(&self, kind: ListKind, shows_apps: bool) -> impl Iterator<Item = &Arc<Entry>> {
        let lists_all = kind != ListKind::Tools || self.view.mode == CatalogMode::Normal;
        let entries = self.tables[kind as usize].entries.iter();
        entries.filter(move |entry| (lists_all || entry.is_exposed) && (shows_apps || !entry.is_app_only))
    }

    /// An entry's name and definition, as clients get them.
    fn shown<'a>(&self, entry: &'a Entry) -> (&'a str, Json) {
        let name = self.name_of(entry);
        (name, entry.shown_as(name, self.era))
    }

    /// How long a client may keep a list: no longer than any upstream allows, and not while one is missing.
    fn ttl(&self, kind: ListKind) -> Duration {
        let least = self.sources.iter().filter_map(|(_, listing)| listing.list(kind).ttl).min();
        let ttl = least.filter(|_| self.is_complete).unwrap_or_default();
        ttl.min(Duration::from_millis(translate::MAX_TTL_MS))
    }

    /// The lists that read differently from those of another catalog.
    pub(crate) fn differences(&self, other: &Self) -> Vec<ListKind> {
        let differs = |kind: &ListKind| self.pages(*kind, true).entries != other.pages(*kind, true).entries;
        ListKind::ALL.into_iter().filter(differs).collect()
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
        let declared = self.sources.iter().find_map(|(_, listing)| listing.apps().cloned());
        let mut extensions = Object::new();
        // An upstream that is still starting may turn out to have Apps or skills.
        if let Some(settings) = declared.or(self.has_latecomers.then_some(Json::EMPTY)) {
            extensions.set(meta::APPS_EXTENSION, settings);
        }
        // To declare `directoryRead` is to promise it of every skill.
        match self.with_skills().map(|(_, support)| support.reads_directories).min() {
            Some(true) => extensions.set(meta::SKILLS_EXTENSION, Json::literal(r#"{"directoryRead":true}"#)),
            None if !self.has_latecomers => {}
            _ => extensions.set(meta::SKILLS_EXTENSION, Json::EMPTY),
        }
        capabilities.set_unless_empty("extensions", extensions);
        capabilities
    }

    /// The profile's instructions, or else the upstreams', each under its name when they are merged.
    pub fn instructions(&self) -> Option<String> {
        if let Some(own) = &self.own_instructions {
            return (!own.is_empty()).then(|| own.clone());
        }
        let sections = self.sources.iter().filter_map(|(config, listing)| {
            let text = listing.instructions.as_deref()?;
            let under_name = || format!("## {}\n\n{text}", config.name);
            Some(if self.view.is_merged() { under_name() } else { text.to_owned() })
        });
        sections.reduce(|all, section| all + "\n\n" + &section)
    }
}

fn is_latecomer((upstream, lists): &UpstreamLists<'_>) -> bool {
    // An upstream that lists nothing without a caller's account may stay that way for good, and has not failed.
    let needs_account = upstream.varies_by_caller() && lists.wait_has_ended;
    lists.listings.is_none() && !lists.has_failed && !needs_account
}

fn is_template_for(entry: &Entry, uri: &str) -> bool {
    entry.template.as_ref().is_some_and(|template| template.matches(uri))
}
