//! A document's schemas as one self-contained JSON Schema 2020-12 for a tool's arguments.

mod inline;
mod keywords;
mod outline;
mod pattern;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ptr,
};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use self::inline::{Definition, REFERENCE_PREFIX};
pub use self::outline::Outline;
use crate::document::{Document, Node, Version};

pub type Schema = Map<String, Value>;

const MAX_DEPTH: usize = 32;
/// In some APIs every schema leads to all the others. Past either of these limits, a definition keeps only its type.
const MAX_DETAILED_BYTES: usize = 512 << 10;
const MAX_DETAILED_DISTANCE: usize = 16;
const MAX_COPIED_BYTES: usize = 400;

/// The form in which a keyword holds subschemas.
enum Holds {
    One,
    List,
    Map,
}

impl Holds {
    fn of(keyword: &str) -> Option<Self> {
        match keyword {
            "items"
            | "additionalProperties"
            | "unevaluatedItems"
            | "unevaluatedProperties"
            | "contains"
            | "propertyNames"
            | "not"
            | "if"
            | "then"
            | "else" => Some(Self::One),
            "allOf" | "anyOf" | "oneOf" | "prefixItems" => Some(Self::List),
            "properties" | "patternProperties" | "dependentSchemas" => Some(Self::Map),
            _ => None,
        }
    }
}

/// Translates the schemas of one tool. Each that is referred to is translated once, however often it is used.
pub struct Translator<'d, 'a> {
    document: &'d Document<'a>,
    definitions: IndexMap<String, Definition>,
    names: HashMap<*const Node<'a>, String>,
    /// The definitions that are still to be translated, nearest first, each with its distance.
    pending: VecDeque<(String, &'a Node<'a>, usize)>,
    /// How many references lead from the arguments to the schema that is being translated.
    distance: usize,
    references: usize,
}

impl<'d, 'a> Translator<'d, 'a> {
    pub fn new(document: &'d Document<'a>) -> Self {
        Self {
            document,
            definitions: IndexMap::new(),
            names: HashMap::new(),
            pending: VecDeque::new(),
            distance: 0,
            references: 0,
        }
    }

    /// Translates schemas that all describe one value, joined by `allOf` or `anyOf` if there are several.
    pub fn translate(&mut self, sources: &[&'a Node<'a>], joiner: &str) -> Result<Schema, String> {
        let mut parts = sources.iter().map(|source| self.schema(source, 0)).collect::<Result<Vec<_>, _>>()?;
        parts.dedup();
        Ok(match parts.len() {
            0 | 1 => parts.pop().unwrap_or_default(),
            _ => Schema::from_iter([(joiner.into(), parts.into())]),
        })
    }

    /// Completes a schema whose parts came from [`translate`](Self::translate) with all that they refer to.
    pub fn finish(mut self, mut root: Schema) -> Result<Schema, String> {
        while let Some((name, source, distance)) = self.pending.pop_front() {
            self.distance = distance;
            let bytes_before = self.document.tool_bytes();
            let references_before = self.references;
            let mut schema = Schema::new();
            if bytes_before <= MAX_DETAILED_BYTES && distance <= MAX_DETAILED_DISTANCE {
                schema = self.schema(source, 0)?;
            } else if let Some(types) = source.get("type").filter(|_| !is_nullable(source)) {
                keywords::translate(self.document, source, "type", types, &mut schema)?;
            }
            let is_copied = self.references == references_before
                && self.document.tool_bytes() - bytes_before <= MAX_COPIED_BYTES;
            self.definitions.entry(name).and_modify(|definition| {
                definition.schema = schema;
                definition.is_copied = is_copied;
            });
        }
        inline::attach(&mut root, self.definitions);
        Ok(root)
    }

    fn schema(&mut self, source: &'a Node<'a>, depth: usize) -> Result<Schema, String> {
        self.document.charge(0)?;
        if depth > MAX_DEPTH {
            return Err("it has a schema that is nested over 32 levels deep".into());
        }
        let mut schema = Schema::new();
        if source.boolean() == Some(false) {
            schema.insert("not".into(), json!({}));
        }
        let reference = source.text_of("$ref");
        if let Some(reference) = reference {
            schema.insert("$ref".into(), self.refer_to(reference)?.into());
        }
        let ignores_siblings = reference.is_some() && self.document.version != Version::OpenApi31;
        for (keyword, value) in source.members() {
            self.document.charge(0)?;
            if ignores_siblings && !keywords::is_annotation(keyword) {
                continue;
            }
            let keyword = match keyword {
                "items" if value.is_array() => "prefixItems",
                // Alternatives often overlap, and differ only by a discriminator or by what is left out here.
                "oneOf" if source.get("anyOf").is_none() => "anyOf",
                _ => keyword,
            };
            match Holds::of(keyword) {
                Some(form) => {
                    let subschemas = self.subschemas(keyword, form, value, depth + 1)?;
                    schema.extend(subschemas.map(|subschemas| (keyword.into(), subschemas)));
                }
                None => keywords::translate(self.document, source, keyword, value, &mut schema)?,
            }
        }
        if schema.contains_key("required") || schema.contains_key("allOf") {
            self.waive_read_only(source, &mut schema)?;
        }
        Ok(if is_nullable(source) { keywords::allowing_null(schema) } else { schema })
    }

    fn subschemas(
        &mut self,
        keyword: &str,
        form: Holds,
        value: &'a Node<'a>,
        depth: usize,
    ) -> Result<Option<Value>, String> {
        Ok(match form {
            Holds::One if value.is_object() => {
                // A negation of which nothing could be kept would refuse every value.
                let schema = self.schema(value, depth)?;
                (keyword != "not" || !schema.is_empty()).then(|| schema.into())
            }
            Holds::One => value.boolean().map(Value::from),
            Holds::List => {
                let items = value.items().iter().map(|item| self.schema(item, depth));
                let items: Vec<_> = items.collect::<Result<_, _>>()?;
                (!items.is_empty()).then(|| items.into())
            }
            Holds::Map => {
                let mut members = Schema::new();
                for (name, member) in value.members() {
                    self.document.charge(name.len())?;
                    let is_kept = match keyword {
                        "properties" => !self.is_read_only(&[member])?,
                        "patternProperties" => keywords::is_usable_pattern(self.document, name)?,
                        _ => true,
                    };
                    if is_kept {
                        members.insert(name.into(), self.schema(member, depth)?.into());
                    }
                }
                Some(members.into())
            }
        })
    }

    /// Whether a property with these schemas belongs only in responses.
    pub fn is_read_only(&self, sources: &[&'a Node<'a>]) -> Result<bool, String> {
        for source in sources {
            for part in std::iter::once(*source).chain(source.items_of("allOf")) {
                if part.flag("readOnly") || self.document.resolve(part)?.flag("readOnly") {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Takes read-only properties out of `required`, which may be in another part of an `allOf` than they are.
    fn waive_read_only(&self, source: &'a Node<'a>, schema: &mut Schema) -> Result<(), String> {
        let mut read_only = HashSet::new();
        for (name, sources) in Outline::of(self.document, &[source])?.properties {
            read_only.extend(self.is_read_only(&sources)?.then_some(name));
        }
        let waive = |schema: &mut Schema| {
            if let Some(Value::Array(names)) = schema.get_mut("required") {
                names.retain(|name| name.as_str().is_none_or(|name| !read_only.contains(name)));
            }
        };
        waive(schema);
        if let Some(Value::Array(parts)) = schema.get_mut("allOf") {
            parts.iter_mut().filter_map(Value::as_object_mut).for_each(waive);
        }
        Ok(())
    }

    /// Notes one use of a definition, and returns the reference to it within the tool.
    fn refer_to(&mut self, reference: &str) -> Result<String, String> {
        let target = self.document.target(reference)?;
        // A validator would never come to the end of references that lead only to each other.
        self.document.resolve(target)?;
        let name = self.names.entry(ptr::from_ref(target)).or_insert_with(|| {
            let last_step = reference.rsplit('/').next().unwrap_or_default();
            let plain = last_step.chars().filter(|one| one.is_ascii_alphanumeric() || "_-".contains(*one));
            let mut name: String = plain.take(64).collect();
            if name.is_empty() || self.definitions.contains_key(&name) {
                // No plain name has a dot, so this one is free.
                name = format!("{name}.{}", self.definitions.len());
            }
            self.pending.push_back((name.clone(), target, self.distance + 1));
            name
        });
        self.definitions.entry(name.clone()).or_default().uses += 1;
        self.references += 1;
        Ok(format!("{REFERENCE_PREFIX}{name}"))
    }
}

fn is_nullable(source: &Node<'_>) -> bool {
    source.flag("nullable") || source.flag("x-nullable")
}
