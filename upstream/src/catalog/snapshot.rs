//! What every upstream had published at one moment.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

use portico_protocol::{Caller, Era, ListKind, View};

use super::{ByEra, Catalog, Entry, PublishedLists, Upstream, cache::Cache, views::Views};

/// The catalog of each view in one row of [`Views`], built when it is first asked for.
type Row = Vec<ByEra<OnceLock<Arc<Catalog>>>>;

pub struct Snapshot {
    pub views: Arc<Views>,
    /// In the order of the configuration.
    pub lists: Vec<PublishedLists>,
    /// Whether any of the lists are one caller's own.
    pub is_personal: bool,
    /// For the rows that [`Views`] builds in advance.
    catalogs: Vec<OnceLock<Row>>,
    /// For the other rows, by their numbers.
    other_catalogs: Cache<usize, Arc<Row>>,
}

impl Snapshot {
    /// The lists as they are now for `owner`, or for the callers who have none of their own.
    pub fn take(views: &Arc<Views>, owner: Option<&Caller>) -> Arc<Self> {
        let mut is_personal = false;
        let mut lists = Vec::new();
        for Upstream { provider, .. } in views.started.iter().map(Arc::as_ref) {
            let own = owner.and_then(|_| provider.lists(owner));
            is_personal |= own.is_some();
            lists.push(own.or_else(|| provider.lists(None)).unwrap_or_default());
        }
        lists.resize_with(views.positions.len(), PublishedLists::default);
        let catalogs = vec![OnceLock::new(); views.fixed_rows()];
        Arc::new(Self {
            views: Arc::clone(views),
            lists,
            is_personal,
            catalogs,
            other_catalogs: Cache::default(),
        })
    }

    /// The catalog of a view, which must be one of this snapshot's `views`.
    pub fn catalog(&self, view: &Arc<View>, era: Era) -> Arc<Catalog> {
        self.with_slot(view, era, |slot| Arc::clone(slot.get_or_init(|| self.build(view, era))))
    }

    /// The same catalog for one look. If it has to be built for a view with rules, of which there may be thousands, it is not kept.
    pub fn transient_catalog(&self, view: &Arc<View>, era: Era) -> Arc<Catalog> {
        if view.rules.is_empty() {
            return self.catalog(view, era);
        }
        self.with_slot(view, era, |slot| slot.get().cloned()).unwrap_or_else(|| self.build(view, era))
    }

    fn with_slot<T>(&self, view: &View, era: Era, read: impl FnOnce(&OnceLock<Arc<Catalog>>) -> T) -> T {
        let (row, column) = view.index;
        let new_row = || vec![Default::default(); self.views.columns()];
        let catalogs: &Row = match self.catalogs.get(row) {
            Some(fixed) => fixed.get_or_init(new_row),
            None => &self.other_catalogs.get_or_make(&row, || Arc::new(new_row())),
        };
        read(&catalogs[column][era as usize])
    }

    fn build(&self, view: &Arc<View>, era: Era) -> Arc<Catalog> {
        let Views { config, positions, .. } = &*self.views;
        let shown = view.upstreams.iter().map(|name| positions[name]);
        let shown: Vec<_> = shown.map(|at| (&config.upstreams[at], &self.lists[at])).collect();
        Arc::new(Catalog::new(config, Arc::clone(view), era, &shown))
    }

    /// The lists in which an upstream differs from an earlier snapshot.
    pub fn changes_since(&self, earlier: &Self, upstream: &str) -> Vec<(Era, ListKind)> {
        let lists = Era::BOTH.into_iter().flat_map(|era| ListKind::ALL.map(|kind| (era, kind)));
        let moves_aliases = Era::BOTH.map(|era| self.moves_aliases(earlier, upstream, era));
        let has_changed = |&(era, kind): &(Era, ListKind)| {
            self.entries(upstream, era, kind) != earlier.entries(upstream, era, kind)
                || moves_aliases[era as usize] && kind != ListKind::Prompts
        };
        lists.filter(has_changed).collect()
    }

    /// Whether an upstream has gained or lost an App's URI that another has too, whose entries may then change.
    fn moves_aliases(&self, earlier: &Self, upstream: &str, era: Era) -> bool {
        let changed = &self.apps(upstream, era) ^ &earlier.apps(upstream, era);
        let mut others = self.views.positions.keys().filter(|other| ***other != *upstream);
        !changed.is_empty() && others.any(|other| !self.apps(other, era).is_disjoint(&changed))
    }

    fn apps(&self, upstream: &str, era: Era) -> HashSet<&str> {
        let entries = ListKind::ALL.into_iter().flat_map(|kind| self.entries(upstream, era, kind));
        entries.flat_map(|entry| &entry.apps).map(String::as_str).collect()
    }

    fn entries(&self, upstream: &str, era: Era, kind: ListKind) -> &[Arc<Entry>] {
        let listing = self.views.positions.get(upstream).and_then(|at| self.lists[*at].listing(era));
        listing.map_or(&[], |listing| listing.entries(kind))
    }
}
