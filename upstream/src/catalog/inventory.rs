//! Tools as the operator sees them, in the admin UI and in the commands.

use std::{collections::HashMap, sync::Arc};

use portico_protocol::{CatalogMode, Era, Json, ListKind, Object, Target, View};

use super::{names, snapshot::Snapshot};

/// The operator is shown what a client of this era gets.
const ERA: Era = Era::Legacy;

/// A tool that an upstream lists, or one of the gateway's own.
#[derive(Clone, Debug)]
pub struct ToolStatus {
    /// The name of its upstream, or [`Target::GATEWAY`].
    pub upstream: Arc<str>,
    /// Its name at that upstream.
    pub name: String,
    /// The name that clients know it by, or would.
    pub merged_name: String,
    /// The merged name that it would have without its entry in `tools.rename`, if it has such an entry.
    pub renamed_from: Option<String>,
    /// Its entry in `tools.describe`.
    pub configured_description: Option<String>,
    /// Its definition as the upstream gave it, not redacted.
    pub original: Object,
    /// What clients are sent, or why they get nothing.
    pub shown: Result<Json, Absence>,
    /// Whether `tools/list` has it, or would, under the configured `catalog_mode`.
    pub is_listed: bool,
    is_app_only: bool,
}

/// Why clients do not get a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// `allow` or `deny` hides it.
    SwitchedOff,
    /// Its definition would break clients, or its pin does not allow it.
    Withheld,
    /// An earlier tool has its name.
    Shadowed,
}

impl ToolStatus {
    /// Whether it is one of the gateway's own tools.
    pub fn is_gateways(&self) -> bool {
        &*self.upstream == Target::GATEWAY
    }

    /// The size of the definition that clients get, or would.
    pub fn bytes(&self) -> usize {
        self.shown.as_ref().map_or_else(|_| self.original.to_json().text().len(), |shown| shown.text().len())
    }
}

/// What a definition costs a model, by the usual rule of thumb. Every tokenizer counts differently.
pub fn estimated_tokens(bytes: usize) -> usize {
    bytes.div_ceil(4)
}

/// The tools that a model can use in a merged view, in the order in which they are listed.
pub fn usable(snapshot: &Snapshot, view: &Arc<View>) -> Vec<ToolStatus> {
    let catalog = snapshot.catalog(view, ERA);
    let own = catalog.tools().filter(|(_, tool)| tool.target.is_gateways());
    let own = own.map(|(name, tool)| ToolStatus {
        upstream: Arc::clone(&tool.target.upstream),
        name: name.to_owned(),
        merged_name: name.to_owned(),
        renamed_from: None,
        configured_description: None,
        original: tool.definition.clone(),
        shown: Ok(tool.shown_as(name, ERA)),
        is_listed: view.mode == CatalogMode::Normal || tool.is_exposed,
        is_app_only: false,
    });
    let all = own.chain(of_upstreams(snapshot, view, None));
    all.filter(|tool| tool.shown.is_ok() && !tool.is_app_only).collect()
}

/// All that the upstreams of a merged view list as tools, or all that one of them does.
pub fn of_upstreams(snapshot: &Snapshot, view: &Arc<View>, only: Option<&str>) -> Vec<ToolStatus> {
    let config = &snapshot.views.config;
    let catalog = snapshot.catalog(view, ERA);
    let holders: HashMap<_, _> = catalog.tools().collect();
    let mut tools = Vec::new();
    for upstream in view.upstreams.iter().filter(|name| only.is_none_or(|only| ***name == *only)) {
        let position = snapshot.views.positions[upstream];
        let Some(listing) = snapshot.lists[position].listing(ERA) else { continue };
        let settings = &config.upstreams[position];
        for (name, original, entry) in listing.list(ListKind::Tools).originals() {
            let merged_name = names::merged(settings, &config.separator, ListKind::Tools, &name);
            let shown = match (entry, holders.get(&*merged_name)) {
                (None, _) if settings.tools.shows_listed(&name, &original) => Err(Absence::Withheld),
                (Some(entry), Some(holder)) if holder.target == entry.target => {
                    Ok(holder.shown_as(&merged_name, ERA))
                }
                (Some(_), Some(_)) => Err(Absence::Shadowed),
                _ => Err(Absence::SwitchedOff),
            };
            let prefixed = |_| names::prefixed(&settings.prefix, &config.separator, &name);
            tools.push(ToolStatus {
                upstream: Arc::clone(upstream),
                renamed_from: settings.tools.rename.get(&name).map(prefixed),
                configured_description: settings.tools.describe.get(&name).cloned(),
                is_listed: view.mode == CatalogMode::Normal || settings.expose,
                is_app_only: entry.is_some_and(|entry| entry.is_app_only),
                name,
                merged_name,
                original,
                shown,
            });
        }
    }
    tools
}
