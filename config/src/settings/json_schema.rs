//! The keys as a JSON Schema, for editors.

use serde_json::{Value, json};

use super::{
    Config,
    declare::{Key, Shape},
};

/// The JSON Schema of the YAML file. It checks keys and kinds of value, and leaves ranges to the loader.
pub fn json_schema() -> Value {
    json!({
        // The newest draft that every editor knows.
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Portico configuration",
        "type": ["object", "null"],
        "properties": properties(Config::KEYS),
        "patternProperties": {"^x-": true},
        "additionalProperties": false,
        "definitions": {
            "deferred": {
                "description": "A ${VARIABLE}, or nothing for the default",
                "type": ["string", "null"],
                "pattern": r"^$|\$\{",
            },
        },
    })
}

fn properties(keys: &[Key]) -> Value {
    let property = |key: &Key| {
        let mut schema = describe(&key.shape);
        // Most descriptions are doc comments, which end in a full stop and escape what looks like HTML.
        schema["description"] = key.description.trim().trim_end_matches('.').replace('\\', "").into();
        (key.name, schema)
    };
    keys.iter().map(property).collect()
}

fn describe(shape: &Shape) -> Value {
    let or_deferred = |schema| json!({"anyOf": [schema, {"$ref": "#/definitions/deferred"}]});
    // The loader reads a quoted scalar as it reads a bare one.
    let quoted_or_not =
        |kind, pattern| or_deferred(json!({"type": [kind, "string"], "pattern": pattern, "minimum": 0}));
    match shape {
        Shape::Text => json!({"type": ["string", "number", "boolean", "null"]}),
        Shape::Texts => json!({"anyOf": [describe(&Shape::Text), describe(&Shape::List(&Shape::Text))]}),
        Shape::Switch => or_deferred(json!({"enum": [true, false, "true", "false"]})),
        Shape::Count => quoted_or_not("integer", "^[0-9]+$"),
        Shape::Number => quoted_or_not("number", "^[0-9.]+$"),
        Shape::Choice(words) => or_deferred(json!({"enum": words()})),
        Shape::List(item) => json!({"type": ["array", "null"], "items": describe(item)}),
        Shape::Map(member) => json!({"type": ["object", "null"], "additionalProperties": describe(member)}),
        Shape::Nested(keys) => {
            json!({"type": ["object", "null"], "properties": properties(keys), "additionalProperties": false})
        }
        Shape::NestedOrOff(keys) => {
            let mut schema = describe(&Shape::Nested(keys));
            schema["type"] = json!(["object", "string", "boolean"]);
            schema["anyOf"] = json!([{"type": "object"}, or_deferred(json!({"enum": ["off", false]}))]);
            schema
        }
    }
}
