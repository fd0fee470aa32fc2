//! Every view that one configuration allows. Those of a `clients` entry are built in advance, so that a request
//! allocates none. Those of several entries together, or within a profile, could be too many, and are built on first use.

use std::{
    borrow::Cow,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use portico_config::{Config, Profile};
use portico_protocol::{Caller, CatalogMode, Naming, Rules, View, entries};

use super::{Upstream, cache::Cache};

/// The row of the callers who may use everything.
const UNRESTRICTED: usize = 0;
/// The row of the callers whose `clients` entry is gone, and who may use nothing.
const FORBIDDEN: usize = 1;

pub struct Views {
    pub config: Arc<Config>,
    /// In the order of the configuration, and empty until the upstreams are started.
    pub started: Vec<Arc<Upstream>>,
    /// Where each upstream is in the configuration.
    pub positions: foldhash::HashMap<Arc<str>, usize>,
    /// The upstreams' names, in that order.
    names: Vec<Arc<str>>,
    /// The rows that are built in advance, one for each distinct set of rules.
    rows: Vec<Arc<Row>>,
    /// The row of each `clients` entry.
    by_entry: foldhash::HashMap<String, usize>,
    /// The rows of the callers who have several entries.
    combined: Cache<String, Arc<Row>>,
    /// The rows within profiles, by the number of the caller's own row and the profile's position.
    within_profiles: Cache<(usize, usize), Arc<Row>>,
    /// No number is used twice, so a catalog that was kept for a forgotten row is never taken for another's.
    next_number: AtomicUsize,
}

/// The views that have the same rules and profile.
struct Row {
    number: usize,
    rules: Vec<Arc<Rules>>,
    /// The view of each upstream alone, then that of one that is gone or hidden, and last the merged one.
    views: Vec<Arc<View>>,
}

impl Views {
    pub fn new(config: Arc<Config>, started: Vec<Arc<Upstream>>) -> Self {
        let names: Vec<Arc<str>> = config.upstreams.iter().map(|known| known.name.as_str().into()).collect();
        let mut rows = Vec::new();
        let mut by_rules = HashMap::new();
        let mut row_of = |rules: Option<&Rules>| {
            let rules = Vec::from_iter(rules.cloned().map(Arc::new));
            *by_rules.entry(rules).or_insert_with_key(|rules| {
                rows.push(Row::new(rows.len(), &names, rules.clone(), None, config.catalog_mode));
                rows.len() - 1
            })
        };
        // These two come first, as `UNRESTRICTED` and `FORBIDDEN`.
        row_of(None);
        row_of(Some(Rules::nothing()));
        let entry_names = config.access.policies.keys();
        let by_entry = entry_names
            .map(|name| (name.clone(), row_of(config.access.restriction(Some(name)).as_deref())))
            .collect();
        Self {
            positions: names.iter().cloned().zip(0..).collect(),
            names,
            next_number: rows.len().into(),
            rows,
            by_entry,
            combined: Cache::default(),
            within_profiles: Cache::default(),
            config,
            started,
        }
    }

    /// How many rows are built in advance. They have the lowest numbers.
    pub fn fixed_rows(&self) -> usize {
        self.rows.len()
    }

    /// How many views each row has.
    pub fn columns(&self) -> usize {
        self.names.len() + 2
    }

    /// A caller's view at the endpoint of the upstream or profile `scope`, or at `/mcp`.
    pub fn get(&self, caller: &Caller, scope: Option<&str>) -> Arc<View> {
        match scope.and_then(|name| self.config.profile(name)) {
            Some(_) => self.within(caller, scope, None),
            None => self.within(caller, None, scope),
        }
    }

    /// A caller's view of one upstream or of all, narrowed by a profile if one is named.
    pub fn within(&self, caller: &Caller, profile: Option<&str>, upstream: Option<&str>) -> Arc<View> {
        let gone = self.names.len();
        let column = upstream.map_or(gone + 1, |name| self.positions.get(name).copied().unwrap_or(gone));
        let own = self.row_of(caller);
        let Some(name) = profile else { return Arc::clone(&own.views[column]) };
        let Some(position) = self.config.profiles.iter().position(|profile| profile.name == name) else {
            return Arc::clone(&self.rows[FORBIDDEN].views[gone]);
        };
        let narrow = || self.narrow(&own, &self.config.profiles[position]);
        Arc::clone(&self.within_profiles.get_or_make(&(own.number, position), narrow).views[column])
    }

    fn row_of(&self, caller: &Caller) -> Cow<'_, Arc<Row>> {
        let Some(entry) = caller.entry() else { return Cow::Borrowed(&self.rows[UNRESTRICTED]) };
        match self.by_entry.get(entry) {
            Some(row) => Cow::Borrowed(&self.rows[*row]),
            None if entries::are_several(entry) => {
                Cow::Owned(self.combined.get_or_make(entry, || self.combine(entry)))
            }
            None => Cow::Borrowed(&self.rows[FORBIDDEN]),
        }
    }

    fn combine(&self, entry: &str) -> Arc<Row> {
        let Some(rules) = self.config.access.restriction(Some(entry)) else {
            return Arc::clone(&self.rows[UNRESTRICTED]);
        };
        let number = self.next_number.fetch_add(1, Relaxed);
        Row::new(number, &self.names, vec![Arc::new(rules.into_owned())], None, self.config.catalog_mode)
    }

    fn narrow(&self, own: &Row, profile: &Profile) -> Arc<Row> {
        let mut rules = own.rules.clone();
        rules.extend(profile.rules.restrict().then(|| Arc::new(profile.rules.clone())));
        let number = self.next_number.fetch_add(1, Relaxed);
        Row::new(number, &self.names, rules, Some(profile.name.as_str().into()), profile.catalog_mode)
    }

    /// The view itself, or the one that has taken its place if it is from another configuration.
    pub fn current<'a>(&self, view: &'a Arc<View>, caller: &Caller) -> Cow<'a, Arc<View>> {
        let (row, column) = view.index;
        let own = self.rows.get(row).and_then(|row| row.views.get(column));
        if own.is_some_and(|own| Arc::ptr_eq(own, view)) {
            return Cow::Borrowed(view);
        }
        // No upstream has the empty name, so an endpoint that showed nothing stays that way.
        let upstream = (!view.is_merged()).then(|| view.upstreams.first().map_or("", |name| name));
        Cow::Owned(self.within(caller, view.profile.as_deref(), upstream))
    }

    /// The view that has every upstream, merged.
    pub fn unrestricted(&self) -> &Arc<View> {
        &self.rows[UNRESTRICTED].views[self.names.len() + 1]
    }

    /// The view without any rules of this upstream, or else of the same endpoint. `view` must be one of these views.
    pub fn without_rules(&self, view: &View, upstream: Option<&str>) -> Option<&Arc<View>> {
        let column = upstream.map_or(Some(&view.index.1), |name| self.positions.get(name))?;
        Some(&self.rows[UNRESTRICTED].views[*column])
    }
}

impl Row {
    fn new(
        number: usize,
        names: &[Arc<str>],
        rules: Vec<Arc<Rules>>,
        profile: Option<Arc<str>>,
        mode: CatalogMode,
    ) -> Arc<Self> {
        let view = |column, upstreams, naming, mode| {
            let index = (number, column);
            Arc::new(View { upstreams, rules: rules.clone(), profile: profile.clone(), naming, mode, index })
        };
        let is_known = |name: &&Arc<str>| rules.iter().all(|rules| rules.reveals(name));
        let empty = view(names.len(), Vec::new(), Naming::Own, CatalogMode::Normal);
        let merged =
            view(names.len() + 1, names.iter().filter(is_known).cloned().collect(), Naming::Merged, mode);
        let single = |(column, name)| match is_known(&name) {
            true => view(column, vec![Arc::clone(name)], Naming::Own, CatalogMode::Normal),
            false => Arc::clone(&empty),
        };
        let views = names.iter().enumerate().map(single).chain([Arc::clone(&empty), merged]).collect();
        Arc::new(Self { number, rules, views })
    }
}

#[cfg(test)]
mod tests {
    use portico_config::{Policy, Process, Sources, load_single};

    use super::*;

    fn views(denials: &[(&str, &str)]) -> Views {
        let sources = Sources::new(Process { state_dir: Some("/unused".into()), ..Process::default() });
        let mut config = load_single(&sources, "up", "unused".into(), Vec::new()).unwrap().config;
        for &(entry, denied) in denials {
            let rules = Rules { allow: None, deny: vec![denied.into()] };
            Arc::make_mut(&mut config.access)
                .policies
                .insert(entry.into(), Arc::new(Policy { rules, ..Policy::default() }));
        }
        let rules = Rules { allow: None, deny: vec!["up/drop".into()] };
        let catalog_mode = CatalogMode::Lazy;
        config.profiles.push(Profile { name: "safe".into(), rules, catalog_mode, instructions: None });
        Views::new(Arc::new(config), Vec::new())
    }

    #[test]
    fn entries_with_equal_rules_share_a_view() {
        let views = views(&[("a", "up/push"), ("b", "up/push"), ("c", "up")]);
        let [a, b, c] = ["a", "b", "c"].map(|entry| views.get(&Caller::with_entry("ada", Some(entry)), None));
        assert!(Arc::ptr_eq(&a, &b) && !Arc::ptr_eq(&a, &c));
        assert_eq!((a.upstreams.len(), c.upstreams.len()), (1, 0));
    }

    #[test]
    fn more_combinations_of_entries_than_are_kept_each_get_their_own_rules() {
        let names: Vec<_> = (0..40).map(|number| (format!("e{number}"), format!("up/t{number}"))).collect();
        let views = views(&Vec::from_iter(names.iter().map(|(entry, tool)| (entry.as_str(), tool.as_str()))));
        let mut rows = std::collections::HashSet::new();
        for (one, other) in (0..1600).map(|pair| (pair / 40, pair % 40)) {
            let caller = Caller::with_entry("ada", Some(&format!("e{one}+e{other}")));
            let view = views.get(&caller, Some("safe"));
            let denied = (0..40).filter(|tool| !view.allows("up", Some(&format!("t{tool}"))));
            assert!(denied.eq(std::collections::BTreeSet::from([one, other])));
            assert!(rows.insert(view.index.0) && Arc::ptr_eq(&view, &views.get(&caller, Some("safe"))));
        }
        assert!(views.get(&Caller::with_entry("ada", Some("e0!gone")), None).upstreams.is_empty());
    }

    #[test]
    fn no_entry_allows_everything_and_a_lost_entry_nothing() {
        let views = views(&[]);
        assert!(Arc::ptr_eq(&views.get(&Caller::anonymous(), None), views.unrestricted()));
        let lost = views.get(&Caller::with_entry("ada", Some("gone")), Some("up"));
        assert!(lost.upstreams.is_empty() && !lost.allows("up", Some("tool")));
    }

    #[test]
    fn a_view_from_before_a_reload_gives_way_to_the_new_rules_at_the_same_endpoint() {
        let caller = Caller::with_entry("ada", Some("a"));
        let (before, after) = (views(&[("a", "up/push")]), views(&[("a", "up/pull")]));
        for scope in [None, Some("up"), Some("safe"), Some("gone")] {
            assert!(Arc::ptr_eq(
                &after.current(&before.get(&caller, scope), &caller),
                &after.get(&caller, scope)
            ));
        }
    }

    #[test]
    fn a_view_of_one_upstream_within_a_profile_keeps_to_it_after_a_reload_and_ends_with_it() {
        let caller = Caller::with_entry("ada", Some("a"));
        let view = views(&[("a", "up/push")]).within(&caller, Some("safe"), Some("up"));
        let after = views(&[("a", "up/pull")]);
        let allowed = |view: &View| ["push", "pull", "drop"].map(|tool| view.allows("up", Some(tool)));
        assert_eq!(allowed(&after.current(&view, &caller)), [true, false, false]);

        let without = Config { profiles: Vec::new(), ..Config::clone(&after.config) };
        let gone = Views::new(Arc::new(without), Vec::new()).current(&view, &caller);
        assert_eq!(allowed(&gone), [false; 3]);
    }
}
