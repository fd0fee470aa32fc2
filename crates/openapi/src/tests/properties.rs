use percent_encoding::percent_decode_str;
use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::*;

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(0x706f_7274),
        failure_persistence: None,
        cases: 1000,
        ..Config::default()
    }
}

fn awkward_text() -> impl Strategy<Value = String> {
    let pieces = &[
        "a", "a", "é", ".", "..", "/", "\\", "%", "2e", "%2f", "?", "#", "&", "=", ";", " ", "\n", "@", "+",
    ];
    prop::collection::vec(select(pieces), 0..4).prop_map(|pieces| pieces.concat())
}

/// Any JSON, made of the words that a reader of schemas looks for.
fn awkward_schema() -> impl Strategy<Value = Value> {
    let keywords = &[
        "$ref",
        "type",
        "properties",
        "items",
        "allOf",
        "oneOf",
        "not",
        "required",
        "nullable",
        "readOnly",
        "a",
    ];
    let leaves = vec![
        json!(true),
        json!(null),
        json!(1),
        json!("object"),
        json!("a"),
        json!({"$ref": "#/a"}),
        json!({"$ref": "#/b"}),
    ];
    select(leaves).prop_recursive(4, 24, 3, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec((select(keywords), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_server_reads_back_each_value_from_its_own_place(
        a in awkward_text(), b in awkward_text(), query in awkward_text(), cookie in awkward_text(),
    ) {
        let parameters = json!([{"name": "q", "in": "query"}, {"name": "c", "in": "cookie"}]);
        let api = post("/x/{a}{b}/y", json!({"parameters": parameters}));
        let arguments = json!({"a": a, "b": b, "q": query, "c": cookie});
        let Ok(request) = call_at(&api, "https://api.example/v1/?key=k", arguments) else { return Ok(()) };
        let decode = |text| percent_decode_str(text).decode_utf8().unwrap();

        prop_assert_eq!(request.url.authority(), "api.example");
        let segments: Vec<_> = request.url.path_segments().unwrap().map(decode).collect();
        prop_assert_eq!(segments, ["v1", "x", &(a + &b), "y"]);
        prop_assert!(decode(request.url.path())[1..].split('/').all(|one| !matches!(one, "" | "." | "..")));
        let pairs: Vec<_> = request.url.query_pairs().collect();
        prop_assert_eq!(pairs, [("key".into(), "k".into()), ("q".into(), query.into())]);
        let cookies: Vec<_> = request.headers["cookie"].to_str().unwrap().split(';').map(decode).collect();
        prop_assert_eq!(cookies, [format!("c={cookie}")]);
    }

    #[test]
    fn any_schema_gives_a_tool_that_holds_what_it_refers_to_or_is_skipped(
        a in awkward_schema(), b in awkward_schema(), argument in awkward_schema(),
        media_type in select(&["application/json", "multipart/form-data"]),
    ) {
        let mut operation = with_body(media_type, json!({"schema": {"$ref": "#/a"}}));
        operation["parameters"] = json!([{"name": "q", "in": "query", "schema": {"$ref": "#/b"}}]);
        let api = parse(&json!({"openapi": "3.1.0", "paths": {"/": {"post": operation}}, "a": a, "b": b}));
        let Some(operation) = api.operations().first() else { return Ok(()) };
        let schema = &first_tool(&api)["inputSchema"];
        for rest in operation.tool().text().split(r##""$ref":"#"##).skip(1) {
            prop_assert!(schema.pointer(rest.split('"').next().unwrap()).is_some());
        }
        let _ = call(&api, json!({"q": argument, "body": argument}));
    }
}
