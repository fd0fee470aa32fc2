//! The lists of one view's upstreams, merged into one catalog.

mod by_name;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use portico_config::{Config, UpstreamConfig};
use portico_protocol::{
    Capabilities, CatalogMode, Era, Json, ListKind, Naming, Object, RpcError, Target, View, meta, translate,
};
use portico_runtime::offload_if;
use portico_telemetry::Incident;
use url::Url;

use self::by_name::{Found, OriginalNames, ShownNames};
use super::{
    Entry, Listing, MetaTool, PublishedLists,
    conflicts::{AppOwners, SchemaIds},
    connect_tool,
    listing::SkillSupport,
    page,
    search::{Searchable, on_search_thread},
};

/// The schemes that MCP defines for every server.
const COMMON_SCHEMES: [&str; 4] = ["file:", "git:", "http:", "https:"];
/// To serialise more entries than this takes milliseconds, so it is done off the runtime.
const LONG_LIST: usize = 500;
/// To serialise an entry takes about this many times as long as to copy one that is serialised already.
const SERIALISING_COST: usize = 10;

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
    /// The lists of the upstreams that have been given up on.
    withdrawn: Vec<Arc<Listing>>,
    app_owners: AppOwners,
    /// Indexed by `kind as usize`.
    tables: [Table; 4],
    searchable: OnceLock<Arc<Searchable>>,
}

/// The entries of one kind. A gateway may have thousands of views, so it only points to what they share.
struct Table {
    /// In the order of the configuration, then of each upstream's own list.
    entries: Vec<Arc<Entry>>,
    /// These and the few that can be used although they are not listed.
    by_name: ShownNames,
    /// Few clients ever use these names, so they are gathered when a name is not found among the others.
    by_original_name: OnceLock<OriginalNames>,
    /// For clients without and with support for MCP Apps. A page is a copy of its entries, so only a view without
    /// rules keeps it.
    first_pages: [OnceLock<Object>; 2],
}

impl Table {
    fn new(naming: Naming) -> Self {
        Self {
            entries: Vec::new(),
            by_name: ShownNames::new(naming),
            by_original_name: OnceLock::new(),
            first_pages: Default::default(),
        }
    }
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
        let withdrawn = upstreams.iter().filter(|(_, lists)| lists.is_withdrawn);
        let withdrawn = withdrawn.filter_map(|(_, lists)| Some(&lists.listings.as_ref()?[era as usize]));
        let mut catalog = Self {
            tables: ListKind::ALL.map(|_| Table::new(view.naming)),
            view,
            era,
            page_size: config.page_size,
            own_instructions: profile.and_then(|profile| profile.instructions.clone()),
            is_complete: sources.len() == upstreams.len(),
            awaited: awaited.map(|(upstream, _)| upstream.name.as_str().into()).collect(),
            has_latecomers: upstreams.iter().any(is_latecomer),
            sources,
            withdrawn: withdrawn.cloned().collect(),
            app_owners: AppOwners::default(),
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
        catalog.add_connect_tools(config, upstreams);
        catalog
    }

    /// They come last, so that none takes the name of a real tool. Each is listed only while no tool of its upstream is.
    fn add_connect_tools(&mut self, config: &Config, upstreams: &[UpstreamLists<'_>]) {
        for (upstream, lists) in upstreams {
            let Some(entry) = connect_tool::entry(config, upstream, &self.view) else { continue };
            if self.look_up(ListKind::Tools, self.name_of(&entry)).is_some() {
                continue;
            }
            let entry = Arc::new(entry);
            let table = &mut self.tables[ListKind::Tools as usize];
            table.by_name.insert(&entry);
            let mut tools =
                lists.listing(self.era).into_iter().flat_map(|listing| listing.entries(ListKind::Tools));
            if !tools.any(|tool| tool.is_allowed_by(&self.view)) {
                table.entries.push(entry);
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
        let mut table = Table::new(self.view.naming);
        let mut schema_ids = SchemaIds::default();
        for entry in own.iter().chain(self.allowed(kind)) {
            let mut entry =
                if self.view.is_merged() { self.app_owners.with_aliases(entry) } else { Arc::clone(entry) };
            if let Some(first) = table.by_name.get(self.name_of(&entry)) {
                let detail = format_args!(
                    "left out of {}: {} has the same {} and comes first",
                    kind.method(),
                    first.target.upstream,
                    kind.key()
                );
                self.report(Incident::CatalogCollision, &entry, detail);
                continue;
            }
            if !schema_ids.admit(&entry) {
                let detail = "its outputSchema is left out: an earlier one has the same $id";
                self.report(Incident::CatalogCollision, &entry, detail);
                Arc::make_mut(&mut entry).definition.take("outputSchema");
            }
            table.by_name.insert(&entry);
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
    fn original_names(&self, kind: ListKind) -> OriginalNames {
        let mut originals = OriginalNames::default();
        if self.view.is_merged() && matches!(kind, ListKind::Tools | ListKind::Prompts) {
            self.allowed(kind).for_each(|entry| originals.insert(entry, self.has_latecomers));
            let withdrawn = self.withdrawn.iter().flat_map(|listing| listing.entries(kind));
            for entry in withdrawn.filter(|entry| entry.is_allowed_by(&self.view)) {
                originals.insert(entry, true);
            }
        }
        originals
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

    fn look_up(&self, kind: ListKind, name: &str) -> Option<Found<'_>> {
        let table = &self.tables[kind as usize];
        match table.by_name.get(name) {
            Some(entry) => Some(Found::One(entry)),
            None => table.by_original_name.get_or_init(|| self.original_names(kind)).get(name),
        }
    }

    pub(super) fn find(&self, kind: ListKind, name: &str) -> Option<Arc<Target>> {
        match self.look_up(kind, name)? {
            Found::One(entry) => Some(Arc::clone(&entry.target)),
            Found::Ambiguous => None,
        }
    }

    pub(super) fn is_ambiguous(&self, kind: ListKind, name: &str) -> bool {
        matches!(self.look_up(kind, name), Some(Found::Ambiguous))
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

    /// A catalog that lists nothing but the tool of this name, if this one lists that.
    pub(super) fn with_only_tool(&self, name: &str) -> Self {
        let mut tables = ListKind::ALL.map(|_| Table::new(self.view.naming));
        let tools = &mut tables[ListKind::Tools as usize];
        // Only a `connect` tool can have a name without being listed.
        let is_listed = |tool: &&Arc<Entry>| {
            tool.target.stands_for.is_none() || self.connect_tools().any(|it| it == name)
        };
        if let Some(tool) = self.tables[ListKind::Tools as usize].by_name.get(name).filter(is_listed) {
            tools.by_name.insert(tool);
            tools.entries.push(Arc::clone(tool));
        }
        Self {
            view: Arc::clone(&self.view),
            own_instructions: None,
            awaited: self.awaited.clone(),
            sources: Vec::new(),
            withdrawn: Vec::new(),
            app_owners: AppOwners::default(),
            tables,
            searchable: OnceLock::new(),
            ..*self
        }
    }

    /// The entry that is listed under this name, and all that follow it.
    fn entries_from(&self, kind: ListKind, name: &str) -> Option<&[Arc<Entry>]> {
        let Table { entries, by_name, .. } = &self.tables[kind as usize];
        let first = by_name.get(name)?;
        Some(&entries[entries.iter().position(|entry| Arc::ptr_eq(entry, first))?..])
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
        if let Some(cursor) = cursor.filter(|cursor| **cursor != Json::NULL) {
            let rest = page::name_in(cursor).and_then(|name| self.entries_from(kind, &name));
            let rest = rest.filter(|rest| self.page_size > 0 && self.is_listed(&rest[0], shows_apps));
            let rest =
                rest.ok_or_else(|| RpcError::invalid_params("Invalid cursor; list again from the start"))?;
            return Ok(self.page_of(kind, rest, shows_apps).await);
        }
        let kept = &table.first_pages[usize::from(shows_apps)];
        if let Some(page) = kept.get() {
            return Ok(page.clone());
        }
        let page = self.page_of(kind, &table.entries, shows_apps).await;
        Ok(if self.view.rules.is_empty() { kept.get_or_init(|| page).clone() } else { page })
    }

    /// The page that starts with `rest`, which is the end of the table of this kind.
    async fn page_of(self: &Arc<Self>, kind: ListKind, rest: &[Arc<Entry>], shows_apps: bool) -> Object {
        let start = self.tables[kind as usize].entries.len() - rest.len();
        let catalog = Arc::clone(self);
        let serialise = move || {
            let ttl = (catalog.era == Era::Modern).then(|| catalog.ttl(kind));
            let rest = catalog.tables[kind as usize].entries[start..].iter();
            let listed = rest.filter(|entry| catalog.is_listed(entry, shows_apps));
            page::page(kind, catalog.page_size, ttl, listed.map(|entry| catalog.shown(entry)))
        };
        let size = if self.page_size == 0 { rest.len() } else { self.page_size };
        let on_page = rest.iter().filter(|entry| self.is_listed(entry, shows_apps)).take(size);
        let cost = |entry: &Arc<Entry>| {
            if entry.is_serialised(self.name_of(entry), self.era) { 1 } else { SERIALISING_COST }
        };
        let is_long = on_page.map(cost).sum::<usize>() > LONG_LIST * SERIALISING_COST;
        offload_if(is_long, serialise).await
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
        page::page(kind, 0, ttl, included.map(|entry| self.shown(entry)))
    }

    fn listed(&self, kind: ListKind, shows_apps: bool) -> impl Iterator<Item = &Arc<Entry>> {
        self.tables[kind as usize].entries.iter().filter(move |entry| self.is_listed(entry, shows_apps))
    }

    fn is_listed(&self, entry: &Entry, shows_apps: bool) -> bool {
        let lists_all = entry.kind != ListKind::Tools || self.view.mode == CatalogMode::Normal;
        (lists_all || entry.is_exposed) && (shows_apps || !entry.is_app_only)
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
        let is_same = |(ours, theirs): (&Arc<Entry>, &Arc<Entry>)| {
            Arc::ptr_eq(ours, theirs) && self.view.naming == other.view.naming
                || self.shown(ours) == other.shown(theirs)
        };
        let differs = |&kind: &ListKind| {
            self.listed(kind, true).count() != other.listed(kind, true).count()
                || !self.listed(kind, true).zip(other.listed(kind, true)).all(is_same)
        };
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
    let needs_account = || lists.wait_has_ended && upstream.varies_by_caller();
    lists.listings.is_none() && !lists.has_failed && !needs_account()
}

fn is_template_for(entry: &Entry, uri: &str) -> bool {
    entry.template.as_ref().is_some_and(|template| template.matches(uri))
}
