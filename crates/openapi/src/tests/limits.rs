use serde_json::json;

use super::*;

/// A document whose operations each take the schema `0`.
fn document(operations: usize, schemas: impl Iterator<Item = Value>) -> String {
    let operation = with_body("application/json", json!({"schema": reference(0)}));
    let paths: Value =
        (0..operations).map(|number| (format!("/{number}"), json!({"post": operation}))).collect();
    json!({"openapi": "3.0.0", "paths": paths, "schemas": schemas.collect::<Value>()}).to_string()
}

fn reference(number: usize) -> Value {
    json!({"$ref": format!("#/schemas/{number}")})
}

fn refusal(document: &str) -> String {
    Api::parse(document.as_bytes()).unwrap_err().to_string()
}

fn reason_to_skip(document: &str) -> String {
    Api::parse(document.as_bytes()).unwrap().skipped()[0].reason.clone()
}

#[test]
fn aliases_of_aliases_are_refused() {
    let levels = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    let document = format!("a0: &a0 text\n{}", levels.collect::<String>());
    assert_eq!(refusal(&document), "the document has YAML anchors and aliases that expand to over 32 MiB");
}

#[test]
fn deep_nesting_overflows_no_stack() {
    assert_eq!(refusal(&"- ".repeat(200)), "the document is nested over 128 levels deep");
    assert!(Api::parse("[".repeat(100_000).as_bytes()).is_err());
    let deep = format!("{}{{}}{}", r#"{"not":"#.repeat(10_000), "}".repeat(10_000));
    let document = document(1, [json!("DEEP")].into_iter()).replace(r#""DEEP""#, &deep);
    assert_eq!(reason_to_skip(&document), "it has a schema that is nested over 32 levels deep");
}

#[test]
fn a_long_chain_of_references_is_skipped() {
    let chain = (1..100).map(reference).chain([json!({})]);
    assert_eq!(reason_to_skip(&document(1, chain)), "its references form a circle, or a chain of over 32");
}

#[test]
fn a_schema_that_doubles_at_each_level_stays_small_and_its_far_end_keeps_its_type() {
    let level = |next| json!({"type": "object", "properties": {"a": reference(next), "b": reference(next)}});
    let api = Api::parse(document(1, (1..100).map(level).chain([json!({})])).as_bytes()).unwrap();
    assert!(api.operations()[0].tool().text().len() < 4000);
    assert_eq!(first_tool(&api)["inputSchema"]["$defs"]["16"]["properties"]["a"], json!({"type": "object"}));
}

#[test]
fn one_huge_tool_is_skipped_and_many_large_ones_refuse_the_document() {
    let described = |bytes| [json!({"description": "a".repeat(bytes)})].into_iter();
    assert_eq!(reason_to_skip(&document(1, described(3 << 20))), "it expands to over 2 MiB");
    assert_eq!(refusal(&document(1000, described(3 << 20))), "the document expands to over 48 MiB of tools");
}

#[test]
fn too_many_operations_refuse_the_document() {
    let paths: Value = (0..20_001).map(|number| (format!("/{number}"), json!({}))).collect();
    let document = json!({"openapi": "3.0.0", "paths": paths}).to_string();
    assert_eq!(refusal(&document), "the document has over 20,000 paths or operations");
}

#[test]
fn an_argument_cannot_multiply_without_bound() {
    let api =
        post("/", json!({"parameters": [{"name": "c", "in": "query", "style": "deepObject", "schema": {}}]}));
    assert_eq!(
        call(&api, json!({"c": vec![0; 10_001]})).unwrap_err(),
        "The argument `c` has over 10,000 items."
    );
    let deep = format!(r#"{{"c":{}{}}}"#, "[".repeat(150), "]".repeat(150));
    assert_eq!(call(&api, deep).unwrap_err(), "The argument `c` is nested too deeply.");
}

#[test]
fn a_form_has_a_limit_across_its_fields() {
    for media_type in ["application/x-www-form-urlencoded", "multipart/form-data"] {
        let api = post("/", with_body(media_type, json!({})));
        assert_eq!(
            call(&api, json!({"body": {"a": vec![0; 6000], "b": vec![0; 6000]}})).unwrap_err(),
            "The argument `body.b` makes the form longer than 10,000 fields."
        );
    }
}
