//! Puts definitions where they are used, since models follow `$ref` poorly. One that is recursive, or large and
//! used twice, goes to `$defs`, so that a schema stays about as large as its source.

use indexmap::IndexMap;
use serde_json::Value;

use super::{Holds, Schema, keywords::is_annotation};

pub const REFERENCE_PREFIX: &str = "#/$defs/";
/// Below this level nothing is inlined, so that a chain of definitions does not become a deep schema.
const MAX_INLINE_DEPTH: usize = 12;

/// A schema that is referred to.
#[derive(Default)]
pub struct Definition {
    pub schema: Schema,
    pub uses: usize,
    /// It is so small that each use gets a copy. Such a definition has no references of its own.
    pub is_copied: bool,
}

/// Makes the schema self-contained.
pub fn attach(root: &mut Schema, definitions: IndexMap<String, Definition>) {
    let mut inliner = Inliner { definitions, kept: IndexMap::new() };
    inliner.visit(root, 0);
    let mut kept = Schema::new();
    while let Some((name, schema)) = inliner.kept.get_index_mut(kept.len()) {
        let name = name.clone();
        let mut schema = std::mem::take(schema);
        inliner.visit(&mut schema, 0);
        kept.insert(name, schema.into());
    }
    if !kept.is_empty() {
        root.insert("$defs".into(), kept.into());
    }
}

struct Inliner {
    definitions: IndexMap<String, Definition>,
    kept: IndexMap<String, Schema>,
}

impl Inliner {
    fn visit(&mut self, schema: &mut Schema, depth: usize) {
        if let Some(Value::String(reference)) = schema.get("$ref")
            && let Some(name) = reference.strip_prefix(REFERENCE_PREFIX)
            && let Some(definition) = self.definitions.get_mut(name)
        {
            let is_inlined = (definition.is_copied || definition.uses == 1)
                && depth < MAX_INLINE_DEPTH
                && schema.keys().all(|keyword| keyword == "$ref" || is_annotation(keyword));
            let mut target = if definition.is_copied {
                definition.schema.clone()
            } else {
                std::mem::take(&mut definition.schema)
            };
            if is_inlined {
                schema.shift_remove("$ref");
                target.append(schema);
                *schema = target;
                return self.visit(schema, depth + 1);
            }
            self.kept.entry(name.into()).or_insert(target);
        }
        for (keyword, value) in schema {
            let subschemas: Vec<_> = match (Holds::of(keyword), value) {
                (Some(Holds::One), value) => vec![value],
                (Some(Holds::List), Value::Array(items)) => items.iter_mut().collect(),
                (Some(Holds::Map), Value::Object(members)) => members.values_mut().collect(),
                _ => continue,
            };
            for subschema in subschemas.into_iter().filter_map(Value::as_object_mut) {
                self.visit(subschema, depth + 1);
            }
        }
    }
}
