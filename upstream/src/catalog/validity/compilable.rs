//! Whether the validators in the official SDKs can compile a JSON Schema.
//!
//! Version 1 of the TypeScript SDK compiles every `outputSchema` as it lists, with Ajv, and fails the list if one
//! throws. The other SDKs compile it for a call, and fail that. A validator for Rust would not do here, because Ajv
//! refuses schemas that the standard allows.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use portico_protocol::{Json, printable};
use serde_json::{Map, Value};
use url::Url;

use super::{json_limits::with_finite_numbers, pattern, schema_id};

pub const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];

/// The largest schema that is checked. Once parsed, a schema takes many times its size.
const MAX_BYTES: usize = 4 << 20;
/// Ajv recurses into each subschema and reference, and its code nests once for each alternative. Its stack
/// overflows not far beyond this many alternatives.
const MAX_NESTING: usize = 1536;
/// One level of subschemas takes as much of Ajv's stack as this many alternatives.
const ALTERNATIVES_PER_LEVEL: usize = 6;
/// What a relative `$id` is resolved against. It is never fetched.
const DEFAULT_BASE: &str = "schema://portico/unnamed/";

/// The `$id`s in a schema, as absolute URIs.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Identifiers {
    pub root: Option<String>,
    pub nested: Vec<String>,
}

/// Checks that a schema compiles, and returns its `$id`s. The error is a phrase whose subject is the schema.
pub fn check(schema: &Json) -> Result<Identifiers, String> {
    if schema.text().len() > MAX_BYTES {
        return Err("is too large to check".into());
    }
    let root: Value = with_finite_numbers(schema).read().ok_or("is nested too deeply")?;
    let mut document = Document { has_tuple_items: has_tuple_items(&root)?, ..Document::default() };
    document.index_root(&root)?;
    document.check(&root, Nesting::default())?;

    let root_base = &document.bases[0];
    let nested = document.bases[1..].iter().map(Url::to_string).collect();
    Ok(Identifiers { root: (root_base.as_str() != DEFAULT_BASE).then(|| root_base.to_string()), nested })
}

/// Whether a schema has a `$ref` to something that it does not hold.
pub fn has_dangling_reference(schema: &Json) -> bool {
    let text = schema.text();
    let root = (text.len() <= MAX_BYTES && text.contains("$ref")).then(|| schema.read::<Value>());
    let Some(root) = root.flatten() else { return false };
    let mut document = Document::default();
    document.index_root(&root).is_ok()
        && document.referrers.iter().any(|schema| document.target_of(schema).is_err())
}

/// Whether the dialect is one in which `items` may be an array.
fn has_tuple_items(root: &Value) -> Result<bool, String> {
    let Some(dialect) = root["$schema"].as_str() else { return Ok(false) };
    let address = dialect.strip_prefix("https://").or(dialect.strip_prefix("http://")).unwrap_or_default();
    match address.strip_suffix('#').unwrap_or(address).strip_prefix("json-schema.org/") {
        Some("draft/2020-12/schema") => Ok(false),
        Some("draft/2019-09/schema" | "draft-07/schema" | "draft-06/schema") => Ok(true),
        _ => Err(format!("is in the unsupported dialect {}", printable(dialect, 100))),
    }
}

/// How deep Ajv is when it comes to a subschema.
#[derive(Clone, Copy, Default)]
struct Nesting {
    weight: usize,
    /// Within a condition Ajv stops at the first error, so every member nests in the one before it.
    is_in_condition: bool,
}

impl Nesting {
    fn enter(self, keyword: &str, position: usize) -> Self {
        let siblings =
            if self.is_in_condition || matches!(keyword, "anyOf" | "oneOf") { position } else { 0 };
        Self {
            weight: self.weight + ALTERNATIVES_PER_LEVEL + siblings,
            is_in_condition: self.is_in_condition || matches!(keyword, "if" | "not"),
        }
    }
}

/// Identifies a node of the tree by its address, since several nodes may have equal values.
type NodeAddress = *const Value;

#[derive(Default)]
struct Document<'a> {
    has_tuple_items: bool,
    /// The root's URI, then that of each subschema that has one of its own.
    bases: Vec<Url>,
    /// Every object that could be a subschema, with the position of the base that applies to it.
    base_of: HashMap<NodeAddress, usize>,
    /// The subschemas that have a URI or an anchor.
    named: HashMap<String, &'a Value>,
    /// The subschemas that have a `$ref`.
    referrers: Vec<&'a Value>,
    checked: HashSet<NodeAddress>,
}

impl<'a> Document<'a> {
    fn index_root(&mut self, root: &'a Value) -> Result<(), String> {
        let default_base = Url::parse(DEFAULT_BASE).map_err(|error| error.to_string())?;
        let base = match root["$id"].as_str() {
            Some(id) => join_id(&default_base, id)?,
            None => default_base,
        };
        self.register(base.to_string(), root)?;
        self.bases.push(base);
        // Ajv does not see an anchor on the root, so none is noted.
        self.index_members(root, 0)
    }

    fn register(&mut self, uri: String, schema: &'a Value) -> Result<(), String> {
        match self.named.insert(uri, schema) {
            Some(_) => Err("gives one `$id` or `$anchor` to two schemas".into()),
            None => Ok(()),
        }
    }

    fn index(&mut self, schema: &'a Value, mut base: usize) -> Result<(), String> {
        if let Some(id) = schema["$id"].as_str() {
            if id.starts_with('#') && self.has_tuple_items {
                // This is how the older dialects write an anchor.
                self.register(format!("{}{id}", self.bases[base]), schema)?;
            } else if schema.get("$ref").is_some() {
                // Ajv recurses without end as it resolves such a reference.
                return Err("has a `$ref` beside a nested `$id`".into());
            } else {
                let uri = join_id(&self.bases[base], id)?;
                self.register(uri.to_string(), schema)?;
                base = self.bases.len();
                self.bases.push(uri);
            }
        }
        for anchor in ["$anchor", "$dynamicAnchor"].into_iter().filter_map(|key| schema[key].as_str()) {
            if !is_anchor(anchor) {
                return Err(invalid("$anchor"));
            }
            self.register(format!("{}#{anchor}", self.bases[base]), schema)?;
        }
        self.index_members(schema, base)
    }

    /// Ajv looks for identifiers under unknown keywords too, and references may lead there.
    fn index_members(&mut self, schema: &'a Value, base: usize) -> Result<(), String> {
        let Some(keywords) = schema.as_object() else { return Ok(()) };
        self.base_of.insert(schema, base);
        self.referrers.extend(keywords.contains_key("$ref").then_some(schema));
        for (keyword, value) in keywords {
            let members = match subschemas(keyword, value) {
                Some(known) => known,
                None if matches!(&**keyword, "const" | "default") => continue,
                None => vec![value],
            };
            members.into_iter().try_for_each(|member| self.index(member, base))?;
        }
        Ok(())
    }

    fn check(&mut self, schema: &'a Value, nesting: Nesting) -> Result<(), String> {
        if schema.is_boolean() || !self.checked.insert(schema) {
            return Ok(());
        }
        let keywords = schema.as_object().ok_or("has a subschema that is not an object")?;
        if nesting.weight > MAX_NESTING {
            return Err("has too many alternatives, or too long a chain of references".into());
        }
        for (keyword, value) in keywords {
            if !self.is_valid(keyword, value, keywords) {
                return Err(invalid(keyword));
            }
            for (position, member) in subschemas(keyword, value).into_iter().flatten().enumerate() {
                self.check(member, nesting.enter(keyword, position))?;
            }
        }
        let Some(target) = self.target_of(schema)? else { return Ok(()) };
        self.check_chain_ends(target)?;
        self.check(target, nesting.enter("$ref", 0))
    }

    fn check_chain_ends(&self, mut schema: &'a Value) -> Result<(), String> {
        for _ in 0..MAX_NESTING / ALTERNATIVES_PER_LEVEL {
            match self.target_of(schema)? {
                Some(next) => schema = next,
                None => return Ok(()),
            }
        }
        Err("has a `$ref` that leads only to other references".into())
    }

    /// What a schema's `$ref` refers to, if it has one. Clients fetch no other documents.
    fn target_of(&self, schema: &Value) -> Result<Option<&'a Value>, String> {
        let Some(reference) = schema["$ref"].as_str() else { return Ok(None) };
        match self.resolve(schema, reference) {
            Some(target) if target.is_boolean() || self.base_of.contains_key(&(target as NodeAddress)) => {
                Ok(Some(target))
            }
            _ => Err(format!("refers to {}, which it does not hold", printable(reference, 100))),
        }
    }

    fn resolve(&self, from: &Value, reference: &str) -> Option<&'a Value> {
        let base = &self.bases[*self.base_of.get(&(from as NodeAddress))?];
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let uri = if address.is_empty() { base.clone() } else { join_id(base, address).ok()? };
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return self.named.get(&format!("{uri}#{fragment}")).copied();
        }
        let resource = *self.named.get(uri.as_str())?;
        if fragment == "/" {
            return Some(resource);
        }
        fragment.split('/').skip(1).try_fold(resource, follow_step)
    }

    /// Whether a keyword's value has the right form. Its subschemas are checked by themselves.
    fn is_valid(&self, keyword: &str, value: &Value, siblings: &Map<String, Value>) -> bool {
        let has_items = value.as_array().is_some_and(|items| !items.is_empty());
        let every_member = |holds: fn(&String, &Value) -> bool| {
            let members = value.as_object().filter(|members| members.len() <= MAX_NESTING);
            members.is_some_and(|members| members.iter().all(|(name, member)| holds(name, member)))
        };
        match keyword {
            "$comment" | "$id" | "$ref" | "$schema" | "contentEncoding" | "contentMediaType"
            | "description" | "format" | "title" => value.is_string(),
            "$anchor" | "$dynamicAnchor" => value.as_str().is_some_and(is_anchor),
            "$dynamicRef" | "$recursiveRef" => value.as_str().is_some_and(|target| target.starts_with('#')),
            "$recursiveAnchor" | "deprecated" | "readOnly" | "uniqueItems" | "writeOnly" => {
                value.is_boolean()
            }
            "exclusiveMaximum" | "exclusiveMinimum" | "maximum" | "minimum" => value.is_number(),
            "multipleOf" => value.as_f64().is_some_and(|factor| factor > 0.0),
            "maxContains" | "maxItems" | "maxLength" | "maxProperties" | "minContains" | "minItems"
            | "minLength" | "minProperties" => {
                value.as_f64().is_some_and(|count| count >= 0.0 && count.fract() == 0.0)
            }
            "type" => is_type(value),
            "required" => is_set_of_names(value),
            "pattern" => value.as_str().is_some_and(pattern::is_valid),
            "examples" => value.is_array(),
            "allOf" | "anyOf" | "enum" | "oneOf" | "prefixItems" => has_items,
            "items" if value.is_array() => self.has_tuple_items && has_items,
            "$defs" | "definitions" | "dependentSchemas" | "properties" => value.is_object(),
            "patternProperties" => every_member(|name, _| pattern::is_valid(name)),
            "dependentRequired" => every_member(|_, names| is_set_of_names(names)),
            "dependencies" => every_member(|_, member| !member.is_array() || is_set_of_names(member)),
            // The standard ignores the rest, to which Ajv gives a meaning of its own.
            "id" | "$async" => false,
            "nullable" => siblings.get("type").zip(value.as_bool()).is_some_and(|(types, is_nullable)| {
                is_nullable
                    || types != "null" && types.as_array().is_none_or(|types| !types.contains(&"null".into()))
            }),
            "formatExclusiveMaximum" | "formatExclusiveMinimum" | "formatMaximum" | "formatMinimum" => {
                let format = siblings.get("format").and_then(Value::as_str);
                value.is_string() && matches!(format, Some("date" | "date-time" | "time"))
            }
            _ => true,
        }
    }
}

/// The subschemas in a keyword's value, if it is a keyword that has any.
fn subschemas<'a>(keyword: &str, value: &'a Value) -> Option<Vec<&'a Value>> {
    Some(match (keyword, value) {
        ("allOf" | "anyOf" | "items" | "oneOf" | "prefixItems", Value::Array(items)) => {
            items.iter().collect()
        }
        ("dependencies", Value::Object(members)) => {
            members.values().filter(|member| !member.is_array()).collect()
        }
        (
            "$defs" | "definitions" | "dependentSchemas" | "patternProperties" | "properties",
            Value::Object(members),
        ) => members.values().collect(),
        (
            "additionalItems"
            | "additionalProperties"
            | "contains"
            | "contentSchema"
            | "else"
            | "if"
            | "items"
            | "not"
            | "propertyNames"
            | "then"
            | "unevaluatedItems"
            | "unevaluatedProperties",
            _,
        ) => vec![value],
        _ => return None,
    })
}

/// Takes one step of a JSON Pointer. Each is decoded by itself, so that `%2F` stays within its step.
fn follow_step<'a>(from: &'a Value, step: &str) -> Option<&'a Value> {
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let name =
        percent_decode_str(step).decode_utf8().ok().filter(|_| step.split('%').skip(1).all(is_escape))?;
    let value = from.pointer(&format!("/{}", name.replace('/', "~1")))?;
    // Anywhere else, Ajv takes a member of this name for the keyword.
    let may_name_id = matches!(step, "definitions" | "dependencies" | "patternProperties" | "properties");
    (may_name_id || value.get("$id").is_none_or(Value::is_string)).then_some(value)
}

fn join_id(base: &Url, id: &str) -> Result<Url, String> {
    schema_id::resolve(base, id).ok_or_else(|| invalid("$id"))
}

fn is_anchor(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn is_type(value: &Value) -> bool {
    let is_known = |name: &Value| name.as_str().is_some_and(|name| TYPES.contains(&name));
    match value {
        Value::Array(names) => !names.is_empty() && names.iter().all(is_known) && is_set_of_names(value),
        name => is_known(name),
    }
}

fn is_set_of_names(value: &Value) -> bool {
    let mut seen = HashSet::new();
    let Some(names) = value.as_array() else { return false };
    names.iter().all(|name| name.as_str().is_some_and(|name| seen.insert(name)))
}

fn invalid(keyword: &str) -> String {
    format!("has a `{keyword}` that clients cannot compile")
}
