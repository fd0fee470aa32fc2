//! The current catalog of every view, and how one request reads it.

use std::{borrow::Cow, sync::Arc, time::Duration};

use arc_swap::{ArcSwap, ArcSwapOption};
use dashmap::DashMap;
use futures_util::future::join_all;
use portico_config::Config;
use portico_embeddings::Embedder;
use portico_protocol::{
    Call, CallError, Caller, CatalogMode, Era, FailureReason, ListKind, RequestId, Target, UpstreamFailure,
    View,
};
use portico_store::Store;
use tokio::{sync::Notify, time::timeout};
use tracing::debug;

use super::{
    ByEra, Catalog, Listing, ResourceOwners, ToolStatus, Upstream, inventory, snapshot::Snapshot,
    views::Views,
};

/// The longest wait of a request that can be answered without the upstreams that are starting. Some clients give
/// `initialize` only five seconds, which include the gateway's own start.
pub(super) const BRIEF_WAIT: Duration = Duration::from_millis(1500);

/// What all the upstreams list, as each caller sees it at each endpoint.
pub struct Catalogs {
    common: ArcSwap<Snapshot>,
    /// The snapshots of the callers who have lists of their own.
    personal: DashMap<Caller, Arc<Snapshot>, foldhash::fast::RandomState>,
    /// Notified once any lists have changed, and the notices of that are in the clients' queues.
    pub(crate) changed: Notify,
    pub(crate) resource_owners: Arc<ResourceOwners>,
    /// There is one only with `search.embeddings`.
    embedder: ArcSwapOption<Embedder>,
}

impl Catalogs {
    /// The catalogs of a configuration whose upstreams have listed nothing yet.
    pub fn new(config: Arc<Config>) -> Arc<Self> {
        Arc::new(Self {
            common: ArcSwap::new(Snapshot::take(&Arc::new(Views::new(config, Vec::new())), None)),
            personal: DashMap::default(),
            changed: Notify::new(),
            resource_owners: Arc::default(),
            embedder: ArcSwapOption::empty(),
        })
    }

    /// Takes on a configuration's `search.embeddings`, and keeps the vectors if that has not changed.
    pub fn configure_embeddings(&self, config: &Config, store: &Store) {
        let endpoint = config.search.embeddings.as_ref();
        if self.embedder().as_deref().map(Embedder::endpoint) != endpoint {
            self.embedder.store(endpoint.map(|endpoint| Embedder::start(endpoint.clone(), store).into()));
        }
    }

    pub(super) fn embedder(&self) -> Option<Arc<Embedder>> {
        self.embedder.load_full()
    }

    /// Has the common lists embedded before anyone searches them. A caller's own are embedded at their first search.
    fn embed_ahead(&self, snapshot: &Snapshot) {
        let config = &snapshot.views.config;
        let Some(embedder) = self.embedder().filter(|_| config.search.embeds_ahead) else { return };
        let mut modes =
            config.profiles.iter().map(|profile| profile.catalog_mode).chain([config.catalog_mode]);
        if modes.any(|mode| mode == CatalogMode::Lazy) {
            let listings = snapshot.lists.iter().flat_map(|lists| Era::BOTH.map(|era| lists.listing(era)));
            let corpora = listings.flatten().filter_map(|listing| listing.list(ListKind::Tools).corpus());
            corpora.for_each(|corpus| embedder.prepare(corpus));
        }
    }

    /// A caller's view at the endpoint of the upstream or profile `scope`, or at `/mcp`.
    pub fn view(&self, caller: &Caller, scope: Option<&str>) -> Arc<View> {
        self.common.load().views.get(caller, scope)
    }

    /// The scope of an upstream's or a profile's endpoint, if there is one of that name that the caller may know of.
    pub fn scope(&self, caller: &Caller, name: &str) -> Option<Arc<str>> {
        let view = self.view(caller, Some(name));
        let Some(profile) = &view.profile else { return view.upstreams.first().cloned() };
        // A profile's name and instructions are not for a restricted caller who may use none of its upstreams.
        (!view.upstreams.is_empty() || self.view(caller, None).rules.is_empty()).then(|| Arc::clone(profile))
    }

    /// The way into the catalog for a request of this era, by this caller and at this endpoint.
    pub fn lookup<'a>(&'a self, caller: &'a Caller, scope: Option<&str>, era: Era) -> Lookup<'a> {
        Lookup {
            catalogs: self,
            caller,
            era,
            view: self.view(caller, scope),
            only_tool: None,
            request_id: None,
        }
    }

    /// The way into the catalog for a call, which has its view already.
    pub(crate) fn lookup_for<'a>(&'a self, call: &'a Call) -> Lookup<'a> {
        let Call { caller, client, view, request_id, .. } = call;
        let era = client.revision.era();
        Lookup {
            catalogs: self,
            caller,
            era,
            view: Arc::clone(view),
            only_tool: None,
            request_id: Some(request_id),
        }
    }

    /// The tools that the upstreams list, or that one of them does, whether or not clients get them.
    pub fn upstream_tools(&self, only: Option<&str>) -> Vec<ToolStatus> {
        self.with_snapshot(&Caller::anonymous(), |snapshot| {
            inventory::of_upstreams(snapshot, snapshot.views.unrestricted(), only)
        })
    }

    /// The tools that a caller's model can use at the merged endpoint, the gateway's own first.
    pub fn inventory(&self, caller: &Caller) -> Vec<ToolStatus> {
        self.inventory_of_profile(caller, None)
    }

    /// Like [`Self::inventory`], within a profile if one is named.
    pub fn inventory_of_profile(&self, caller: &Caller, profile: Option<&str>) -> Vec<ToolStatus> {
        self.with_snapshot(caller, |snapshot| {
            inventory::usable(snapshot, &snapshot.views.within(caller, profile, None))
        })
    }

    /// What an upstream lists to the callers who have no lists of their own, once it has listed anything.
    pub(crate) fn listings(&self, upstream: &str) -> Option<ByEra<Arc<Listing>>> {
        let snapshot = self.common.load();
        snapshot.lists[*snapshot.views.positions.get(upstream)?].listings.clone()
    }

    /// Reports the collisions in the current lists, which are those of `owner` if there is one, unless that has been done.
    pub(crate) fn report_collisions(&self, owner: Option<&Caller>) {
        let snapshot =
            owner.map_or_else(|| self.common.load_full(), |owner| self.with_snapshot(owner, Arc::clone));
        snapshot.catalog(snapshot.views.unrestricted(), Era::Legacy);
    }

    fn is_awaited(&self, upstream: &str) -> bool {
        let snapshot = self.common.load();
        snapshot.views.positions.get(upstream).is_some_and(|at| snapshot.lists[*at].is_awaited())
    }

    fn with_snapshot<T>(&self, caller: &Caller, read: impl FnOnce(&Arc<Snapshot>) -> T) -> T {
        match self.personal.get(caller) {
            Some(own) => read(&own),
            None => read(&self.common.load()),
        }
    }

    /// Takes on another configuration. This and [`Self::update`] must not run at the same time.
    pub(crate) fn reconfigure(&self, config: Arc<Config>, started: Vec<Arc<Upstream>>) {
        self.replace_snapshots(&Arc::new(Views::new(config, started)));
    }

    fn replace_snapshots(&self, views: &Arc<Views>) -> Arc<Snapshot> {
        self.personal.alter_all(|caller, _| Snapshot::take(views, Some(caller)));
        let current = Snapshot::take(views, None);
        self.common.store(Arc::clone(&current));
        self.embed_ahead(&current);
        // The common lists may have caught up with a caller's own.
        self.personal.retain(|_, snapshot| snapshot.is_personal);
        current
    }

    /// Takes the lists anew, for all callers or for `owner` alone. Returns the snapshots from before and after, unless
    /// the upstream that has changed is no longer configured.
    pub(crate) fn update(
        &self,
        upstream: &str,
        owner: Option<&Caller>,
    ) -> Option<(Arc<Snapshot>, Arc<Snapshot>)> {
        let common = self.common.load_full();
        common.views.positions.get(upstream)?;
        let Some(caller) = owner else {
            let current = self.replace_snapshots(&common.views);
            return Some((common, current));
        };
        let current = Snapshot::take(&common.views, owner);
        let previous = match current.is_personal {
            true => self.personal.insert(caller.clone(), Arc::clone(&current)),
            false => self.personal.remove(caller).map(|(_, snapshot)| snapshot),
        };
        Some((previous.unwrap_or(common), current))
    }
}

/// One request's way into the catalog. If a reload replaces its view while it waits, it reads by the new one.
pub struct Lookup<'a> {
    pub(super) catalogs: &'a Catalogs,
    pub(super) caller: &'a Caller,
    pub(super) era: Era,
    pub(super) view: Arc<View>,
    only_tool: Option<&'a str>,
    /// Names the request in the debug log.
    pub request_id: Option<&'a RequestId>,
}

impl<'a> Lookup<'a> {
    /// With a name, the same way into a catalog that lists no other tool. Reading that does not take longer with more tools.
    #[must_use]
    pub fn only_tool(self, name: Option<&'a str>) -> Self {
        Self { only_tool: name, ..self }
    }

    /// The view for the call to carry, so that no reload during the look-up escapes the policy layer.
    pub fn into_view(self) -> Arc<View> {
        match self.catalogs.common.load().views.current(&self.view, self.caller) {
            Cow::Borrowed(_) => self.view,
            Cow::Owned(current) => current,
        }
    }

    /// The catalog for a list, once the upstreams that have no lists yet have had their `startup_wait`, and those that
    /// are rereading `kind` a moment.
    pub async fn catalog(&self, kind: ListKind) -> Arc<Catalog> {
        self.await_lists().await;
        self.refresh(kind).await;
        self.catalog_now()
    }

    /// The catalog for a handshake, which gives the upstreams only a moment to bring their instructions.
    pub async fn catalog_soon(&self) -> Arc<Catalog> {
        drop(timeout(BRIEF_WAIT, self.await_lists()).await);
        self.catalog_now()
    }

    async fn await_lists(&self) {
        if self.catalog_now().awaits_lists() {
            debug!(
                request_id = self.request_id.map(display),
                "waiting for the upstreams that have no lists yet"
            );
            self.await_lists_of(&self.upstreams(ListKind::Tools)).await;
        }
    }

    /// Waits until none of these upstreams is [awaited](super::PublishedLists::is_awaited) any longer.
    pub(super) async fn await_lists_of(&self, upstreams: &[Arc<Upstream>]) {
        let waiting = async {
            loop {
                let changed = self.catalogs.changed.notified();
                if !upstreams.iter().any(|upstream| self.catalogs.is_awaited(&upstream.name)) {
                    return;
                }
                changed.await;
            }
        };
        // Even with no `startup_wait`, saved lists get the moment that it takes to read them.
        drop(timeout(self.config().startup_wait.max(BRIEF_WAIT), waiting).await);
    }

    /// Gives the lists of this kind that may be out of date a moment to be reread.
    pub(super) async fn refresh(&self, kind: ListKind) {
        let upstreams = self.upstreams(ListKind::Tools);
        join_all(upstreams.iter().map(|known| known.provider.refresh(self.caller, kind, self.era))).await;
    }

    /// What a name stands for if the caller's policy hides it: in the list of one upstream, or else at this endpoint. Only
    /// the operator may be told.
    pub(super) fn find_forbidden(
        &self,
        upstream: Option<&str>,
        kind: ListKind,
        name: &str,
    ) -> Option<Arc<Target>> {
        self.catalogs.with_snapshot(self.caller, |snapshot| {
            let own = snapshot.views.current(&self.view, self.caller);
            let open = snapshot.views.without_rules(&own, upstream).filter(|_| !own.rules.is_empty())?;
            let target = snapshot.catalog(open, self.era).find(kind, name)?;
            let tool = (kind == ListKind::Tools).then_some(&*target.name);
            (!own.allows(&target.upstream, tool) && !target.is_gateways()).then_some(target)
        })
    }

    pub(crate) fn catalog_now(&self) -> Arc<Catalog> {
        let whole = self.catalogs.with_snapshot(self.caller, |snapshot| {
            snapshot.catalog(&snapshot.views.current(&self.view, self.caller), self.era)
        });
        self.only_tool.map(|name| whole.with_only_tool(name).into()).unwrap_or(whole)
    }

    /// A function that builds the whole catalog as it is now, for one look, and a key that is the same for equal catalogs
    /// as long as their functions exist.
    pub(crate) fn deferred_catalog(&self) -> ([usize; 3], impl Fn() -> Arc<Catalog> + use<>) {
        let snapshot = self.catalogs.with_snapshot(self.caller, Arc::clone);
        let view = snapshot.views.current(&self.view, self.caller).into_owned();
        let era = self.era;
        let key = [Arc::as_ptr(&snapshot).addr(), Arc::as_ptr(&view).addr(), era as usize];
        (key, move || snapshot.transient_catalog(&view, era))
    }

    pub(super) fn config(&self) -> Arc<Config> {
        Arc::clone(&self.catalogs.common.load().views.config)
    }

    /// The upstreams at which the caller may use things of this kind. Those for tools are all that it knows of.
    pub(super) fn upstreams(&self, kind: ListKind) -> Vec<Arc<Upstream>> {
        let snapshot = self.catalogs.common.load();
        let view = snapshot.views.current(&self.view, self.caller);
        let permitted = view.upstreams.iter().filter(|name| view.permits(name, kind));
        permitted
            .filter_map(|name| snapshot.views.started.get(snapshot.views.positions[name]))
            .cloned()
            .collect()
    }

    /// The same request at one upstream's endpoint, still narrowed by its profile.
    pub(super) fn at(&self, upstream: &Upstream) -> Self {
        let profile = self.view.profile.as_deref();
        let view = self.catalogs.common.load().views.within(self.caller, profile, Some(&upstream.name));
        Self { view, ..*self }
    }

    /// Waits for one upstream's list as [`Self::catalog`] would, and says why if it has none to show.
    pub(super) async fn require_list(&self, upstream: &Upstream, kind: ListKind) -> Result<(), CallError> {
        let catalog = self.at(upstream).only_tool(None).catalog(kind).await;
        // Without a source, the only tool can be the one that stands for the others.
        if catalog.source(&upstream.name).is_some() || catalog.tools_for_models().next().is_some() {
            return Ok(());
        }
        let is_starting =
            |_| UpstreamFailure::new(&upstream.name, FailureReason::Unavailable, "is still starting", false);
        timeout(BRIEF_WAIT, upstream.provider.listed(self.caller)).await.map_err(is_starting)?
    }

    /// Waits until an upstream's list is as current as it can be had, which may take a whole start.
    pub(super) async fn wait_for_list(&self, upstream: &Upstream, kind: ListKind) -> Result<(), CallError> {
        debug!(request_id = self.request_id.map(display), upstream = %upstream.name, "waiting for the upstream's list");
        upstream.provider.listed(self.caller).await?;
        upstream.provider.refresh(self.caller, kind, self.era).await;
        Ok(())
    }
}

pub(super) async fn starts_ended(upstreams: &[Arc<Upstream>]) {
    join_all(upstreams.iter().map(|upstream| upstream.provider.start_ended())).await;
}

#[cfg(test)]
mod tests {
    use portico_config::{Policy, Process, Sources, load_single};
    use portico_protocol::Rules;

    use super::*;

    #[test]
    fn a_reload_during_a_lookup_narrows_the_view_that_the_call_carries() {
        let sources = Sources::new(Process { state_dir: Some("/unused".into()), ..Process::default() });
        let mut config = load_single(&sources, "up", "unused".into(), Vec::new()).unwrap().config;
        Arc::make_mut(&mut config.access).policies.insert("team".into(), Arc::default());
        let catalogs = Catalogs::new(Arc::new(config.clone()));
        let caller = Caller::with_entry("ada", Some("team"));
        let lookup = catalogs.lookup(&caller, None, Era::Legacy);
        assert!(lookup.view.permits("up", ListKind::Tools));

        let rules = Rules { allow: None, deny: vec!["up".into()] };
        Arc::make_mut(&mut config.access)
            .policies
            .insert("team".into(), Arc::new(Policy { rules, ..Policy::default() }));
        catalogs.reconfigure(Arc::new(config), Vec::new());
        assert!(!lookup.into_view().permits("up", ListKind::Tools));
    }
}
