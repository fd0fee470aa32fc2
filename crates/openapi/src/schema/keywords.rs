//! The keywords that hold no subschema, in their JSON Schema 2020-12 form. One that is unknown or malformed is
//! left out.

use indexmap::IndexSet;
use serde_json::{Number, Value, json};

use super::{Schema, pattern};
use crate::{
    document::{Document, Node},
    types::Types,
};

/// A longer example costs the model more than it tells.
const MAX_EXAMPLE_BYTES: usize = 512;
/// Compiling a pattern is this many times as much work as copying it.
const PATTERN_COST: usize = 64;

/// Adds the translation of one keyword of `source` to `schema`.
pub fn translate(
    document: &Document<'_>,
    source: &Node<'_>,
    keyword: &str,
    value: &Node<'_>,
    schema: &mut Schema,
) -> Result<(), String> {
    let read = || -> Result<Option<Value>, String> {
        document.charge(value.source().len())?;
        Ok(serde_json::from_str(value.source()).ok())
    };
    let is_short = value.source().len() <= MAX_EXAMPLE_BYTES;
    let translated = match keyword {
        "title" | "description" | "format" | "contentEncoding" | "contentMediaType" => {
            read()?.filter(|text| text.as_str().is_some_and(|text| !text.is_empty()))
        }
        "type" => read()?.and_then(|names| type_names(&names)),
        "const" | "default" => read()?,
        "enum" => read()?.filter(|values| values.as_array().is_some_and(|values| !values.is_empty())),
        "examples" if is_short => read()?.filter(Value::is_array),
        "example" if is_short => {
            schema.extend(read()?.map(|example| ("examples".into(), json!([example]))));
            None
        }
        "deprecated" | "uniqueItems" => source.flag(keyword).then_some(true.into()),
        "minimum" | "maximum" => {
            // Before 3.1, a flag beside the bound makes it exclusive.
            let exclusive = if keyword == "minimum" { "exclusiveMinimum" } else { "exclusiveMaximum" };
            let key = if source.flag(exclusive) { exclusive } else { keyword };
            schema.extend(read()?.filter(Value::is_number).map(|bound| (key.into(), bound)));
            None
        }
        "exclusiveMinimum" | "exclusiveMaximum" => read()?.filter(Value::is_number),
        "multipleOf" => read()?.filter(|factor| factor.as_f64().is_some_and(|factor| factor > 0.0)),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties"
        | "minContains" | "maxContains" => read()?.filter(|count| count.as_number().is_some_and(is_count)),
        "pattern" => match read()? {
            Some(Value::String(text)) => is_usable_pattern(document, &text)?.then(|| text.into()),
            _ => None,
        },
        "required" => read()?.and_then(|names| distinct_names(&names)),
        "dependentRequired" => read()?.as_ref().and_then(Value::as_object).map(|members| {
            members.iter().filter_map(|(name, names)| Some((name, distinct_names(names)?))).collect()
        }),
        _ => None,
    };
    schema.extend(translated.map(|value| (keyword.into(), value)));
    Ok(())
}

pub fn is_usable_pattern(document: &Document<'_>, text: &str) -> Result<bool, String> {
    document.charge(text.len().min(pattern::MAX_BYTES) * PATTERN_COST)?;
    Ok(pattern::is_portable(text))
}

/// Whether a keyword only describes a value.
pub fn is_annotation(keyword: &str) -> bool {
    matches!(keyword, "title" | "description" | "default" | "deprecated" | "example" | "examples")
}

/// The schema with `null` as one more value, which is what `nullable` means.
pub fn allowing_null(mut schema: Schema) -> Schema {
    if ["$ref", "allOf", "anyOf", "oneOf", "const"].iter().any(|keyword| schema.contains_key(*keyword)) {
        let (mut outer, inner): (Schema, Schema) =
            schema.into_iter().partition(|(keyword, _)| is_annotation(keyword));
        outer.insert("anyOf".into(), json!([inner, {"type": "null"}]));
        return outer;
    }
    for (keyword, added) in [("type", json!("null")), ("enum", Value::Null)] {
        match schema.get_mut(keyword) {
            Some(Value::Array(values)) if !values.contains(&added) => values.push(added),
            Some(name @ Value::String(_)) if *name != added => *name = json!([name, added]),
            _ => {}
        }
    }
    schema
}

fn is_count(number: &Number) -> bool {
    number.as_f64().is_some_and(|count| count >= 0.0 && count.fract() == 0.0)
}

fn type_names(names: &Value) -> Option<Value> {
    let is_known = |name: &str| name == "null" || Types::named(name) != Types::NONE;
    match names {
        Value::String(name) if name == "file" => Some("string".into()),
        Value::String(name) => is_known(name).then(|| names.clone()),
        Value::Array(items) => {
            // YAML reads an unquoted `null` as the value, though the type's name is meant.
            let names = items.iter().map(|name| if name.is_null() { Some("null") } else { name.as_str() });
            let names: IndexSet<_> =
                names.map(|name| name.filter(|name| is_known(name))).collect::<Option<_>>()?;
            (!names.is_empty()).then(|| names.into_iter().collect())
        }
        _ => None,
    }
}

fn distinct_names(names: &Value) -> Option<Value> {
    let names: IndexSet<_> = names.as_array()?.iter().filter_map(Value::as_str).collect();
    (!names.is_empty()).then(|| names.into_iter().collect())
}
