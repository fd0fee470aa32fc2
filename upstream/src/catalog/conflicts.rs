//! Entries that are valid by themselves, but not in one list with each other.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use portico_protocol::{Json, ListKind};

use super::{Entry, alias::alias, apps};

/// Which upstream each App's URI leads to, where several upstreams are merged.
#[derive(Default)]
pub struct AppOwners(HashMap<String, Arc<str>>);

impl AppOwners {
    /// A URI belongs to the first entry that lists or names it.
    pub fn new<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>) -> Self {
        let mut owners = HashMap::new();
        for entry in entries {
            for uri in &entry.apps {
                owners.entry(uri.clone()).or_insert_with(|| Arc::clone(&entry.target.upstream));
            }
        }
        Self(owners)
    }

    pub fn get(&self, uri: &str) -> Option<&Arc<str>> {
        self.0.get(uri)
    }

    /// The entry with an alias for each App whose URI leads elsewhere.
    pub fn with_aliases(&self, entry: &Arc<Entry>) -> Arc<Entry> {
        let upstream = &entry.target.upstream;
        let rename = |uri: &str| apps::alias_unless_owned(upstream, uri, self.get(uri).map(|owner| &**owner));
        if entry.apps.iter().all(|uri| rename(uri).is_none()) {
            return Arc::clone(entry);
        }
        let mut aliased = Entry::clone(entry);
        if entry.kind == ListKind::Tools {
            apps::rewrite_meta(&mut aliased.definition, &rename);
        } else {
            aliased.merged_name = alias(upstream, &entry.target.name);
            // An alias holds its upstream's name, so reads need no template to be routed.
            aliased.template = None;
        }
        Arc::new(aliased)
    }
}

/// The `$id`s in the output schemas of one list of tools.
///
/// The TypeScript SDK keeps all schemas in one registry. If a schema's `$id` is there already, the SDK checks that
/// tool's results by the other schema, or fails the list. Only an `$id` that is nested in both schemas does no harm.
#[derive(Default)]
pub struct SchemaIds {
    roots: HashMap<String, Json>,
    nested: HashSet<String>,
}

impl SchemaIds {
    /// Registers a tool's schema, unless one of its `$id`s means something else already.
    pub fn admit(&mut self, tool: &Entry) -> bool {
        let ids = &tool.schema_ids;
        let Some(schema) = tool.definition.get("outputSchema") else { return true };
        let is_taken = |root: &String| {
            self.nested.contains(root) || self.roots.get(root).is_some_and(|other| other != schema)
        };
        if ids.root.as_ref().is_some_and(is_taken) || ids.nested.iter().any(|id| self.roots.contains_key(id))
        {
            return false;
        }
        self.roots.extend(ids.root.clone().map(|root| (root, schema.clone())));
        self.nested.extend(ids.nested.iter().cloned());
        true
    }
}
