use serde_json::json;
use url::Url;

use super::*;

fn refusal(document: impl AsRef<[u8]>) -> String {
    Api::parse(document.as_ref()).unwrap_err().to_string()
}

#[test]
fn yaml_may_have_a_bom_crlf_anchors_merges_and_bare_numbers() {
    let document = "\u{feff}openapi: 3.0
x-page: &page {name: page, in: query, description: shared, schema: {type: integer, enum: [1, 0x10, +3, 007]}}
x-later: &later {in: header, required: true}
paths:
  /pets:
    get:
      parameters:
        - description: own
          <<: [*page, *later]
      responses:
        200:
          content: {application/hal+json: {}}
";
    let api = Api::parse(document.replace('\n', "\r\n").as_bytes()).unwrap();
    let schema = &first_tool(&api)["inputSchema"];
    let page = json!({"type": "integer", "enum": [1, 16, 3, "007"], "description": "own"});
    assert_eq!(schema["properties"]["page"], page);
    assert_eq!(schema["required"], json!(["page"]));
    let request = call(&api, json!({"page": 1})).unwrap();
    assert_eq!(request.url.query(), Some("page=1"));
    assert_eq!(request.headers["accept"], "application/hal+json, */*;q=0.8");
}

#[test]
fn json_may_have_a_bom_and_yaml_may_begin_with_a_brace() {
    for document in
        ["\u{feff}{\"swagger\": 2.0, \"paths\": {}}\r\n", "{swagger: 2.0, paths: {}}", "openapi: 3.1.1"]
    {
        assert!(Api::parse(document.as_bytes()).unwrap().operations().is_empty());
    }
}

#[test]
fn a_refusal_names_its_cause_and_its_line() {
    assert_eq!(refusal(b"\xff\xfe"), "the document is not UTF-8");
    assert_eq!(refusal(""), "the document has no `openapi` or `swagger` version");
    assert_eq!(refusal("<html></html>"), "the document has no `openapi` or `swagger` version");
    assert_eq!(refusal("swagger: '1.2'"), "the document is of version `1.2`, not 2.0, 3.0 or 3.1");
    assert_eq!(refusal("openapi: 3.0.0"), "the document has no `paths`");
    assert!(refusal("{\n\"a\": [1,\n}").contains("not valid JSON: expected value at line 3"));
    assert_eq!(
        refusal("a: 1\nb: {<<: 2}"),
        "the document is not valid YAML: `<<` merges what is not a map at line 2"
    );
    assert!(refusal("a: 1\nb: c: d\n").ends_with("at line 2"));
    assert!(refusal("a: &a [*a]").contains("not valid YAML"));
}

#[test]
fn the_first_server_is_resolved() {
    let variables = json!({"region": {"default": "eu"}, "port": {"default": 8443}});
    let from = Url::parse("http://docs.example:81/spec/api.json?v=2").unwrap();
    for (mut document, from, expected) in [
        (
            json!({"servers": [{"url": "https://{region}.example:{port}/v2", "variables": variables}, {"url": "/"}]}),
            None,
            Ok("https://eu.example:8443/v2"),
        ),
        (json!({"servers": [{"url": "v2"}]}), Some(&from), Ok("http://docs.example:81/spec/v2")),
        (json!({}), Some(&from), Ok("http://docs.example:81/")),
        (json!({}), None, Err("`/` names no host")),
        (json!({"servers": [{"url": "file:///etc"}]}), None, Err("`file:///etc` is not an HTTP URL")),
        (json!({"servers": [{"url": "https://{x}"}]}), None, Err("has no default for `x`")),
        (
            json!({"swagger": "2.0", "schemes": ["http", "https"], "host": "a.example", "basePath": "/v1"}),
            Some(&from),
            Ok("https://a.example/v1"),
        ),
        (json!({"swagger": "2.0", "host": "a.example"}), Some(&from), Ok("http://a.example/")),
        (json!({"swagger": "2.0", "host": "a.example"}), None, Ok("https://a.example/")),
        (json!({"swagger": "2.0", "basePath": "/api"}), Some(&from), Ok("http://docs.example:81/api")),
    ] {
        document["paths"] = json!({});
        if document.get("swagger").is_none() {
            document["openapi"] = "3.0.0".into();
        }
        let found = parse(&document).first_server(from).map(String::from).map_err(|error| error.to_string());
        assert_eq!(
            found,
            expected.map(String::from).map_err(|reason| format!("the document's server {reason}"))
        );
    }
}

#[test]
fn an_unusable_operation_is_skipped_and_the_rest_work() {
    let refers = |to: &str| json!({"get": {"parameters": [{"$ref": to}]}});
    let api = parse(&json!({
        "openapi": "3.1.0",
        "paths": {
            "/far": refers("https://other.example/p.json"),
            "/lost": refers("#/nowhere"),
            "/circle": refers("#/circle"),
            "/item": {"$ref": "item.yaml"},
            "/good": {"get": {"responses": {"200": {"$ref": "other.yaml"}}}, "trace": {}},
            "/alias": refers("#/paths/~1%7Bid%7D/parameters/0"),
            "/{id}": {"parameters": [{"name": "q", "in": "query"}]},
        },
        "circle": {"$ref": "#/circle"},
    }));
    let skipped: Vec<_> = api.skipped().iter().map(|one| format!("{}: {}", one.name, one.reason)).collect();
    assert_eq!(
        skipped,
        [
            "/item: it refers to `item.yaml`, which is outside the document",
            "get_far: it refers to `https://other.example/p.json`, which is outside the document",
            "get_lost: it refers to `#/nowhere`, which was not found",
            "get_circle: its references form a circle, or a chain of over 32",
            "trace_good: TRACE would show the gateway's credentials to the caller",
        ]
    );
    assert_eq!(api.operation("get_alias").unwrap().name(), "get_alias");
    assert!(api.operation("get_good").is_some() && api.operation("get_far").is_none());
}

#[test]
fn a_documents_path_cannot_leave_the_base() {
    for path in
        ["/../a", "/a/%2E%2e", "/a/..;/b", "/\\..\\a", "/.\t./..", "//other.example", "@other.example", "/{a"]
    {
        assert_eq!(post(path, json!({})).skipped().len(), 1, "{path}");
    }
    for (path, expected) in [("/a/#b", "/a/"), ("/.\t./a b", "/.%09./a%20b"), ("/a?list=1", "/a?list=1")] {
        assert_eq!(target(&post(path, json!({})), "null").unwrap(), expected);
    }
}

#[test]
fn an_api_can_be_shared_between_threads() {
    fn is_shared<T: Send + Sync + 'static>() {}
    is_shared::<Api>();
}
