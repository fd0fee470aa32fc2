use serde_json::json;

use super::*;

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn input_schema(version: &str, body: Value, schemas: Value) -> Value {
    let paths = json!({"/": {"post": with_body("application/json", json!({"schema": body}))}});
    let api = parse(&json!({"openapi": version, "paths": paths, "components": {"schemas": schemas}}));
    first_tool(&api)["inputSchema"].take()
}

fn translated(version: &str, schema: Value, schemas: Value) -> Value {
    input_schema(version, json!({"properties": {"a": schema}}), schemas)["properties"]["a"].take()
}

#[test]
fn keywords_are_translated_and_noise_is_dropped() {
    for (source, expected) in [
        (
            json!({"type": "string", "enum": ["a"], "nullable": true}),
            json!({"type": ["string", "null"], "enum": ["a", null]}),
        ),
        (json!({"nullable": true}), json!({})),
        (
            json!({"title": "t", "nullable": true, "allOf": [{"type": "string"}]}),
            json!({"title": "t", "anyOf": [{"allOf": [{"type": "string"}]}, {"type": "null"}]}),
        ),
        (
            json!({"minimum": 1, "exclusiveMinimum": true, "maximum": 5, "exclusiveMaximum": false}),
            json!({"exclusiveMinimum": 1, "maximum": 5}),
        ),
        (
            json!({"example": 1, "xml": {}, "x-a": 1, "id": "a", "$id": "a", "discriminator": {}}),
            json!({"examples": [1]}),
        ),
        (
            json!({"type": "int", "required": true, "enum": [], "multipleOf": 0, "minLength": "1", "allOf": []}),
            json!({}),
        ),
        (
            json!({"required": ["a", "a"], "type": ["object", "object"]}),
            json!({"required": ["a"], "type": ["object"]}),
        ),
        (json!({"items": [{"type": "string"}]}), json!({"prefixItems": [{"type": "string"}]})),
        (json!({"oneOf": [true, false]}), json!({"anyOf": [{}, {"not": {}}]})),
        (json!({"pattern": "^(?:a|b)+$"}), json!({"pattern": "^(?:a|b)+$"})),
        (json!({"pattern": r"^a\Z", "not": {"pattern": "(?i:a)"}}), json!({})),
        (
            json!({"properties": {"x-a": {}, "xml": {}}, "default": {"$ref": "a"}}),
            json!({"properties": {"x-a": {}, "xml": {}}, "default": {"$ref": "a"}}),
        ),
    ] {
        assert_eq!(translated("3.0.0", source, json!({})), expected);
    }
}

#[test]
fn a_references_siblings_constrain_only_from_3_1() {
    let schemas = json!({"Name": {"type": "string", "description": "general"}});
    let source = json!({"$ref": "#/components/schemas/Name", "description": "own", "maxLength": 3});
    assert_eq!(
        translated("3.0.0", source.clone(), schemas.clone()),
        json!({"type": "string", "description": "own"})
    );
    assert_eq!(
        translated("3.1.0", source, schemas),
        json!({"$ref": "#/$defs/Name", "description": "own", "maxLength": 3})
    );
}

#[test]
fn recursive_and_large_shared_schemas_are_defined_once() {
    let large = json!({"description": "a".repeat(500)});
    let schemas = json!({
        "Tree": {"properties": {"children": {"items": reference("Tree")}, "name": reference("Name")}},
        "Name": {"type": "string"},
        "Large": large,
        "Unused": {"$ref": "elsewhere.json"},
    });
    let body = json!({"properties": {"tree": reference("Tree"), "name": reference("Name"), "a": reference("Large"), "b": reference("Large")}});
    let schema = input_schema("3.0.0", body, schemas);
    let defined = |name: &str| json!({"$ref": format!("#/$defs/{name}")});
    assert_eq!(
        schema["properties"],
        json!({"tree": defined("Tree"), "name": {"type": "string"}, "a": defined("Large"), "b": defined("Large")})
    );
    let tree = json!({"properties": {"children": {"items": defined("Tree")}, "name": {"type": "string"}}});
    assert_eq!(schema["$defs"], json!({"Tree": tree, "Large": large}));
}

#[test]
fn read_only_properties_are_neither_offered_nor_required() {
    let schemas =
        json!({"Id": {"readOnly": true}, "Pet": {"properties": {"id": reference("Id"), "name": {}}}});
    let pet = json!({"allOf": [reference("Pet"), {"required": ["id", "name"]}]});
    assert_eq!(
        input_schema("3.0.0", pet.clone(), schemas.clone()),
        json!({"type": "object", "properties": {"name": {}}, "required": ["name"], "additionalProperties": false})
    );
    assert_eq!(
        translated("3.0.0", pet, schemas),
        json!({"allOf": [{"properties": {"name": {}}}, {"required": ["name"]}]})
    );
}
