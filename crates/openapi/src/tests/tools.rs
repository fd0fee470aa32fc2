use http::HeaderName;
use serde_json::json;

use super::*;

fn names(ids: &[(&str, Option<&str>)]) -> Vec<String> {
    let paths: Value = ids.iter().map(|(path, id)| (*path, json!({"get": {"operationId": id}}))).collect();
    let api = parse(&json!({"openapi": "3.0.0", "paths": paths}));
    api.operations().iter().map(|operation| operation.name().into()).collect()
}

#[test]
fn a_tool_has_the_operations_words_and_tags() {
    let operation =
        json!({"operationId": "pets/add", "summary": "Add", "description": "Makes a pet.", "tags": ["pets"]});
    assert_eq!(
        first_tool(&post("/pets", operation)),
        json!({
            "name": "pets_add",
            "title": "Add",
            "description": "Add\n\nMakes a pet.",
            "inputSchema": {"type": "object", "properties": {}, "additionalProperties": false},
            "annotations": {"readOnlyHint": false, "destructiveHint": true, "idempotentHint": false},
            "_meta": {"portico/tags": ["pets"]},
        })
    );
}

#[test]
fn names_are_plain_short_and_unique_in_any_order() {
    assert_eq!(names(&[("/pets/{id}", None), ("/", Some("日本"))]), ["get_pets_by_id", "get"]);
    let long = "x".repeat(70);
    let mut ids = [
        ("/a", Some("a.b")),
        ("/b", Some("a_b")),
        ("/c", Some("twin")),
        ("/d", Some("twin")),
        ("/e", Some(&*long)),
    ];
    let mut forward = names(&ids);
    assert_eq!(forward.iter().map(String::len).collect::<Vec<_>>(), [12, 3, 13, 13, 64]);
    assert_eq!(names(&ids[4..]), forward[4..]);
    ids.reverse();
    forward.reverse();
    assert_eq!(names(&ids), forward);
}

#[test]
fn hints_come_from_the_method() {
    for (method, path, expected) in [
        ("get", "/a", [true, false, true]),
        ("head", "/a", [true, false, true]),
        ("post", "/a", [false, true, false]),
        ("put", "/a", [false, true, true]),
        ("patch", "/a", [false, true, false]),
        ("delete", "/a", [false, true, true]),
    ] {
        let api = parse(&json!({"openapi": "3.0.0", "paths": {path: {method: {}}}}));
        let tool = api.operations()[0].tool().object().unwrap();
        let hints = portico_protocol::ToolHints::of(&tool.object("annotations").unwrap());
        assert_eq!(
            [hints.is_read_only, hints.is_destructive, hints.is_idempotent],
            expected,
            "{method} {path}"
        );
    }
}

#[test]
fn arguments_get_accepted_names_that_differ_in_more_than_case() {
    let mut operation = with_body("application/json", json!({"schema": {"properties": {"ID": {}}}}));
    let names = ["Id", "page[size]", "page_size", "$top", "body"];
    operation["parameters"] = names.iter().map(|name| json!({"name": name, "in": "query"})).collect();
    let api = post("/{id}", operation);
    let expected = ["id", "Id_query", "page_size_query", "page_size", "top", "body_query", "body"];
    assert_eq!(argument_names(&api), expected);
    let arguments = json!({"id": "1", "Id_query": "2", "page_size_query": "3", "top": "4", "body": {}});
    assert_eq!(target(&api, arguments).unwrap(), "/1?Id=2&page%5Bsize%5D=3&%24top=4");
}

#[test]
fn credentials_and_the_headers_of_http_are_no_arguments() {
    let headers = ["Authorization", "host", "Cookie", "Transfer-Encoding", "X_Key", "X-Tenant", "X-Trace"];
    let mut parameters: Vec<_> =
        headers.iter().map(|name| json!({"name": name, "in": "header", "required": true})).collect();
    parameters.push(json!({"name": "key", "in": "query", "required": true}));
    let document = json!({
        "openapi": "3.0.0",
        "paths": {"/": {"parameters": parameters, "get": {"parameters": [{"name": "x-trace", "in": "header"}]}}},
        "components": {"securitySchemes": {
            "a": {"type": "apiKey", "in": "header", "name": "x-key"},
            "b": {"type": "apiKey", "in": "query", "name": "key"},
        }},
    });
    assert_eq!(argument_names(&parse(&document)), ["X-Tenant", "x-trace"]);
    let api =
        Api::parse_without(document.to_string().as_bytes(), &[HeaderName::from_static("x-tenant")]).unwrap();
    assert!(call(&api, "{}").is_ok());
    assert_eq!(call(&api, json!({"X-Tenant": "b"})).unwrap_err(), "This tool has no argument `X-Tenant`.");
}
