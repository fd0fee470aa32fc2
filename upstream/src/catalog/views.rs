//! Every view that one configuration allows, built in advance so that a request allocates none.

use std::{collections::HashMap, sync::Arc};

use portico_config::Config;
use portico_protocol::{Caller, CatalogMode, Naming, Rules, View};

use super::Upstream;

/// The row of the callers who may use everything.
pub const UNRESTRICTED: usize = 0;
/// The row of the callers whose `clients` entry is gone, and who may use nothing.
const FORBIDDEN: usize = 1;

pub struct Views {
    pub config: Arc<Config>,
    /// In the order of the configuration, and empty until the upstreams are started.
    pub started: Vec<Arc<Upstream>>,
    /// Where each upstream is in the configuration.
    pub positions: foldhash::HashMap<Arc<str>, usize>,
    /// There is a row for each distinct set of rules. It has the view of each upstream's own endpoint, then that of
    /// an endpoint whose upstream is gone or hidden, and last that of the merged endpoint.
    pub rows: Vec<Vec<Arc<View>>>,
    /// The row of each `clients` entry.
    by_entry: foldhash::HashMap<String, usize>,
}

impl Views {
    pub fn new(config: Arc<Config>, started: Vec<Arc<Upstream>>) -> Self {
        let names: Vec<Arc<str>> = config.upstreams.iter().map(|known| known.name.as_str().into()).collect();
        let mut rows = Vec::new();
        let mut by_rules = HashMap::new();
        let mut row_of = |rules| {
            *by_rules.entry(rules).or_insert_with(|| {
                rows.push(row(rows.len(), &names, rules, config.catalog_mode));
                rows.len() - 1
            })
        };
        // These two come first, as `UNRESTRICTED` and `FORBIDDEN`.
        row_of(None);
        row_of(Some(Rules::nothing()));
        let entries = config.access.policies.keys();
        let by_entry =
            entries.map(|name| (name.clone(), row_of(config.access.restriction(Some(name))))).collect();
        Self { positions: names.into_iter().zip(0..).collect(), rows, by_entry, config, started }
    }

    /// A caller's view at the endpoint of the upstream `scope`, or at the merged one.
    pub fn get(&self, caller: &Caller, scope: Option<&str>) -> &Arc<View> {
        let row_of = |entry| self.by_entry.get(entry).copied().unwrap_or(FORBIDDEN);
        let gone = self.positions.len();
        let column = scope.map_or(gone + 1, |name| self.positions.get(name).copied().unwrap_or(gone));
        &self.rows[caller.entry().map_or(UNRESTRICTED, row_of)][column]
    }

    /// The view itself, or the one that has taken its place if it is from another configuration.
    pub fn current<'a>(&'a self, view: &'a Arc<View>, caller: &Caller) -> &'a Arc<View> {
        let (row, column) = view.index;
        if self.rows.get(row).and_then(|row| row.get(column)).is_some_and(|own| Arc::ptr_eq(own, view)) {
            return view;
        }
        // No upstream has the empty name, so an endpoint that showed nothing stays that way.
        self.get(caller, (!view.is_merged()).then(|| view.upstreams.first().map_or("", |name| name)))
    }

    /// The view that has every upstream, merged.
    pub fn unrestricted(&self) -> &Arc<View> {
        &self.rows[UNRESTRICTED][self.positions.len() + 1]
    }
}

fn row(row: usize, names: &[Arc<str>], rules: Option<&Rules>, mode: CatalogMode) -> Vec<Arc<View>> {
    let shared_rules = rules.cloned().map(Arc::new);
    let view = |column, upstreams, naming, mode| {
        Arc::new(View { upstreams, rules: shared_rules.clone(), naming, mode, index: (row, column) })
    };
    let is_known = |name: &&Arc<str>| rules.is_none_or(|rules| rules.reveals(name));
    let empty = view(names.len(), Vec::new(), Naming::Own, CatalogMode::Normal);
    let merged =
        view(names.len() + 1, names.iter().filter(is_known).cloned().collect(), Naming::Merged, mode);
    let single = |(column, name)| match is_known(&name) {
        true => view(column, vec![Arc::clone(name)], Naming::Own, CatalogMode::Normal),
        false => Arc::clone(&empty),
    };
    names.iter().enumerate().map(single).chain([Arc::clone(&empty), merged]).collect()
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
            config.access.policies.insert(entry.into(), Arc::new(Policy { rules, ..Policy::default() }));
        }
        Views::new(Arc::new(config), Vec::new())
    }

    #[test]
    fn entries_with_equal_rules_share_a_view() {
        let views = views(&[("a", "up/push"), ("b", "up/push"), ("c", "up")]);
        let [a, b, c] = ["a", "b", "c"].map(|entry| views.get(&Caller::with_entry("ada", Some(entry)), None));
        assert!(Arc::ptr_eq(a, b) && !Arc::ptr_eq(a, c));
        assert_eq!((a.upstreams.len(), c.upstreams.len()), (1, 0));
    }

    #[test]
    fn no_entry_allows_everything_and_a_lost_entry_nothing() {
        let views = views(&[]);
        assert!(Arc::ptr_eq(views.get(&Caller::anonymous(), None), views.unrestricted()));
        let lost = views.get(&Caller::with_entry("ada", Some("gone")), Some("up"));
        assert!(lost.upstreams.is_empty() && !lost.rules.as_ref().unwrap().allows("up", Some("tool")));
    }

    #[test]
    fn a_view_from_before_a_reload_gives_way_to_the_new_rules_at_the_same_endpoint() {
        let caller = Caller::with_entry("ada", Some("a"));
        let (before, after) = (views(&[("a", "up/push")]), views(&[("a", "up/pull")]));
        for scope in [None, Some("up"), Some("gone")] {
            assert!(Arc::ptr_eq(
                after.current(before.get(&caller, scope), &caller),
                after.get(&caller, scope)
            ));
        }
    }
}
