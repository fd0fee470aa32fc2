//! Skills behind one endpoint: which upstream has a skill, and the URIs under which clients get its files.
//!
//! Nothing of a skill is kept, and its files need not be listed. So a skill keeps its URIs only if the catalog alone
//! leads each of them back to its upstream, and otherwise gets [aliases](super::alias). That holds at every replica.

use std::sync::Arc;

use portico_protocol::{Json, ListKind, Object, Target};

use super::{
    Catalog, Lookup,
    alias::{alias, parse_alias},
    apps::edited,
};

const SCHEME: &str = "skill://";
const MAIN_FILE: &str = "/SKILL.md";

/// Whether a URI of an upstream that has skills is that of a skill's file, as far as it shows.
pub(super) fn is_file(uri: &str) -> bool {
    uri.starts_with(SCHEME) || uri.ends_with(MAIN_FILE)
}

/// The upstream that gets a URI which no list or template explains.
pub(super) fn upstream_by_default(catalog: &Catalog, uri: &str) -> Option<Arc<str>> {
    let first_with_skills = || Some(catalog.with_skills().next()?.0.name.as_str().into());
    catalog.upstream_by_default().or_else(|| uri.starts_with(SCHEME).then(first_with_skills)?)
}

fn owner(catalog: &Catalog, uri: &str) -> Option<Arc<str>> {
    catalog.upstream_of(uri).or_else(|| upstream_by_default(catalog, uri))
}

fn leads_to(catalog: &Catalog, upstream: &str, uri: &str) -> bool {
    parse_alias(uri).is_none() && owner(catalog, uri).is_some_and(|owner| *owner == *upstream)
}

pub(super) fn has_skills(catalog: &Catalog, upstream: &str) -> bool {
    catalog.with_skills().any(|(config, _)| config.name == upstream)
}

/// The upstream that has a skill's file. A link to the same URI in another's result does not change that.
pub(super) fn upstream_of_file(lookup: &Lookup<'_>, catalog: &Catalog, uri: &str) -> Option<Arc<str>> {
    let asked_for = lookup.catalogs.resource_owners.upstream_of_skill_file(lookup.caller, uri);
    asked_for
        .or_else(|| is_file(uri).then(|| owner(catalog, uri))?)
        .filter(|upstream| has_skills(catalog, upstream))
}

/// The alias for a URI in an upstream's result, if that is of one of its skills and would lead elsewhere.
pub(super) fn alias_for_link(catalog: &Catalog, upstream: &str, uri: &str) -> Option<String> {
    let is_own = is_file(uri) && has_skills(catalog, upstream);
    (is_own && !leads_to(catalog, upstream, uri)).then(|| alias(upstream, uri))
}

/// The skills that one caller has at one endpoint.
pub struct Skills<'a> {
    lookup: Lookup<'a>,
    catalog: Arc<Catalog>,
}

impl<'a> Skills<'a> {
    /// Waits for the upstreams as a list does.
    pub async fn new(lookup: Lookup<'a>) -> Self {
        let catalog = lookup.catalog(ListKind::Resources).await;
        Self { lookup, catalog }
    }

    /// This URI at each upstream that has skills.
    pub fn at_each_upstream(&self, uri: &str) -> Vec<Arc<Target>> {
        let upstreams = self.catalog.with_skills().map(|(config, _)| config);
        upstreams
            .map(|config| Target::new(config.name.as_str().into(), uri, Arc::clone(&config.calls)).into())
            .collect()
    }

    /// Where to ask for a skill or a folder, likeliest first. A skill need not be listed, so any upstream may have it.
    /// `routed` is where a read of the URI would go.
    pub fn candidates(&self, uri: &str, routed: Option<Arc<Target>>) -> Vec<Arc<Target>> {
        let mut candidates = self.at_each_upstream(routed.as_ref().map_or(uri, |routed| &routed.name));
        let is_routed =
            |target: &Arc<Target>| routed.as_ref().is_some_and(|it| it.upstream == target.upstream);
        candidates.sort_by_key(|target| !is_routed(target));
        candidates.retain(|target| target.name == uri || is_routed(target));
        candidates
    }

    /// An entry of an upstream's `skills/list`, as the client gets it.
    pub fn listed(&self, upstream: &str, mut skill: Object) -> Object {
        let mut uris = uris_in(&skill);
        // The files of a dynamic skill are not named, so this stands for them.
        if skill.string("resources").is_some() {
            uris.extend(skill.string("uri").map(|uri| format!("{uri}.other")));
        }
        if self.lookup.view.is_merged() && !uris.iter().all(|uri| leads_to(&self.catalog, upstream, uri)) {
            add_aliases(upstream, &mut skill, "resources");
        }
        skill
    }

    /// Gives the URIs in a skill or a folder the form of the one that the client has asked for.
    pub fn found(&self, target: &Target, asked_for: &str, holder: &mut Object) {
        if target.name != asked_for {
            return add_aliases(&target.upstream, holder, "resources");
        }
        let owners = &self.lookup.catalogs.resource_owners;
        for uri in uris_in(holder).iter().filter(|uri| !leads_to(&self.catalog, &target.upstream, uri)) {
            owners.note_skill_file(self.lookup.caller, &target.upstream, uri);
        }
    }
}

/// The `uri` of a skill, and that of each of a skill's or a folder's `resources`.
fn uris_in(holder: &Object) -> Vec<String> {
    let files = holder.get("resources").and_then(Json::items).unwrap_or_default();
    let of_files = files.iter().filter_map(|file| file.strings(["uri"]).into_iter().next()?);
    holder.string("uri").into_iter().chain(of_files).map(String::from).collect()
}

/// Gives the contents of a skill's file the alias that it was read by, if it was.
pub(super) fn restore_alias(target: &Target, asked_for: &str, result: &mut Object) {
    if target.name != asked_for {
        add_aliases(&target.upstream, result, "contents");
    }
}

/// Puts an alias in place of an object's own `uri`, and of that of each item in one of its lists.
fn add_aliases(upstream: &str, holder: &mut Object, list: &'static str) {
    let rename = |object: &mut Object| {
        if let Some(renamed) = object.string("uri").map(|uri| alias(upstream, &uri)) {
            object.set("uri", renamed);
        }
    };
    rename(holder);
    if let Some(items) = holder.get(list).and_then(Json::items) {
        holder.set(list, Json::array(items.iter().map(|item| edited(item, rename))));
    }
}
