use serde_json::json;

use super::*;

fn styled(place: &str, style: &str, explode: bool) -> Api {
    let schema = json!({"type": ["string", "array", "object"]});
    let parameter = json!({"name": "c", "in": place, "style": style, "explode": explode, "schema": schema});
    post(if place == "path" { "/{c}" } else { "/" }, json!({"parameters": [parameter]}))
}

#[test]
fn each_style_writes_a_string_an_array_and_an_object() {
    for (place, style, explode, expected) in [
        ("path", "simple", false, ["/a", "/a,b", "/R,1,G,2"]),
        ("path", "simple", true, ["/a", "/a,b", "/R=1,G=2"]),
        ("path", "label", false, ["/.a", "/.a,b", "/.R,1,G,2"]),
        ("path", "label", true, ["/.a", "/.a.b", "/.R=1.G=2"]),
        ("path", "matrix", false, ["/;c=a", "/;c=a,b", "/;c=R,1,G,2"]),
        ("path", "matrix", true, ["/;c=a", "/;c=a;c=b", "/;R=1;G=2"]),
        ("query", "form", false, ["/?c=a", "/?c=a,b", "/?c=R,1,G,2"]),
        ("query", "form", true, ["/?c=a", "/?c=a&c=b", "/?R=1&G=2"]),
        ("query", "spaceDelimited", false, ["/?c=a", "/?c=a%20b", "/?c=R%201%20G%202"]),
        ("query", "pipeDelimited", false, ["/?c=a", "/?c=a%7Cb", "/?c=R%7C1%7CG%7C2"]),
        ("query", "deepObject", true, ["/?c=a", "/?c%5B0%5D=a&c%5B1%5D=b", "/?c%5BR%5D=1&c%5BG%5D=2"]),
        ("header", "simple", false, ["a", "a,b", "R,1,G,2"]),
        ("header", "simple", true, ["a", "a,b", "R=1,G=2"]),
        ("cookie", "form", false, ["c=a", "c=a,b", "c=R,1,G,2"]),
        ("cookie", "form", true, ["c=a", "c=a; c=b", "R=1; G=2"]),
    ] {
        let api = styled(place, style, explode);
        let written = [json!("a"), json!(["a", "b"]), json!({"R": 1, "G": 2})].map(|value| {
            let request = call(&api, json!({"c": value})).unwrap();
            let header = request.headers.get("c").or(request.headers.get("cookie"));
            header.map_or(&request.url.as_str()[BASE.len()..], |header| header.to_str().unwrap()).to_owned()
        });
        assert_eq!(written, expected, "{place} {style} {explode}");
    }
}

#[test]
fn swagger_has_collection_formats() {
    for (format, expected) in [
        (None, "1,2"),
        (Some("ssv"), "1%202"),
        (Some("tsv"), "1%092"),
        (Some("pipes"), "1%7C2"),
        (Some("multi"), "1&c=2"),
    ] {
        let parameter = json!({"name": "c", "in": "query", "type": "array", "items": {"type": "integer"}, "collectionFormat": format});
        let api = parse(&json!({"swagger": "2.0", "paths": {"/": {"get": {"parameters": [parameter]}}}}));
        assert_eq!(
            first_tool(&api)["inputSchema"]["properties"]["c"],
            json!({"type": "array", "items": {"type": "integer"}})
        );
        assert_eq!(target(&api, json!({"c": [1, 2]})).unwrap(), format!("/?c={expected}"));
    }
}

#[test]
fn a_content_parameter_is_json() {
    let api =
        post("/", json!({"parameters": [{"name": "c", "in": "query", "content": {"application/json": {}}}]}));
    assert_eq!(target(&api, r#"{"c":{"a":1.10}}"#).unwrap(), "/?c=%7B%22a%22%3A1.10%7D");
}

#[test]
fn arguments_are_neither_coerced_nor_filled_in() {
    let parameter = json!({"name": "n", "in": "query", "schema": {"type": "integer", "default": 1}});
    let api = post("/{id}", json!({"parameters": [parameter]}));
    for (arguments, expected) in [
        (r#"{"id":"a"}"#, Ok("/a")),
        (r#"{"id":"a","n":null}"#, Ok("/a")),
        (r#"{"id":"a","n":12345678901234567890123}"#, Ok("/a?n=12345678901234567890123")),
        (r#"{"id":"a","n":"5"}"#, Err("The argument `n` must be a number.")),
        (r#"{"id":"a","n":[5]}"#, Err("The argument `n` must be a number.")),
        (r#"{"id":"a","N":5}"#, Err("This tool has no argument `N`.")),
        (r#"{"id":"a","\u0069d":"b"}"#, Err("The argument `id` is given twice.")),
        (r#"{"id":"\ud83d"}"#, Err("The argument `id` has half of a surrogate pair.")),
        (r#"{"id":null}"#, Err("The argument `id` is required.")),
        ("[]", Err("The arguments must be an object.")),
    ] {
        assert_eq!(target(&api, arguments), expected.map(String::from).map_err(String::from));
    }
    assert_eq!(
        target(&api, json!({"id": "a".repeat(70_000)})).unwrap_err(),
        "The arguments make the URL too long."
    );
}

#[test]
fn a_value_stays_in_its_path_segment() {
    let api = post("/a/{c}/b", json!({}));
    for value in ["", ".", "..", "/", "x/", "x/../y", "..\\x", "%2e%2E", "%252e", "..;x", ";x", ".. ", "..\0"]
    {
        assert!(target(&api, json!({"c": value})).is_err(), "{value:?}");
    }
    assert_eq!(target(&api, json!({"c": "x?y#z%"})).unwrap(), "/a/x%3Fy%23z%25/b");

    let neighbours = post("/{a}{b}", json!({}));
    for (a, b) in [(".", "."), ("%2", "e"), ("x/.", "./y")] {
        assert!(target(&neighbours, json!({"a": a, "b": b})).is_err(), "{a} {b}");
    }
    assert!(target(&styled("path", "label", false), json!({"c": "."})).is_err());
}

#[test]
fn a_slash_is_escaped_and_cannot_reach_another_operation() {
    let paths = json!({"/{repo}/files/{path}": {"get": {}}, "/{repo}/keys": {"get": {}}});
    let api = parse(&json!({"openapi": "3.0.0", "paths": paths}));
    assert_eq!(target(&api, json!({"repo": "a/b", "path": "src/keys"})).unwrap(), "/a%2Fb/files/src%2Fkeys");
    for repo in ["a/keys", "a%2FKEYS", "a\\keys;x"] {
        assert_eq!(
            target(&api, json!({"repo": repo, "path": "x"})).unwrap_err(),
            "The argument `repo` has a slash that would lead to another operation."
        );
    }
}

#[test]
fn a_value_stays_in_its_parameter_header_or_cookie() {
    assert_eq!(
        target(&styled("query", "form", true), json!({"c": "a&b=c#+"})).unwrap(),
        "/?c=a%26b%3Dc%23%2B"
    );
    assert!(call(&styled("query", "form", false), json!({"c": ["a,b"]})).is_err());
    assert!(call(&styled("query", "deepObject", true), json!({"c": {"a][b": 1}})).is_err());
    for value in ["a\r\nHost: b", " a", "a\0"] {
        assert!(call(&styled("header", "simple", false), json!({"c": value})).is_err());
    }
    let request = call(&styled("cookie", "form", true), json!({"c": "a=; b=\"c\""})).unwrap();
    assert_eq!(request.headers["cookie"], "c=a=%3B%20b=%22c%22");
}

#[test]
fn the_bases_query_and_other_parameters_cannot_be_overridden() {
    let api = post(
        "/a",
        json!({"parameters": [
            {"name": "tenant", "in": "query", "required": true},
            {"name": "api_key", "in": "query"},
            {"name": "state", "in": "query"},
            {"name": "free", "in": "query", "schema": {"type": "object"}},
            {"name": "closed", "in": "query", "schema": {"properties": {"size": {}}}},
        ]}),
    );
    let url = |arguments| {
        call_at(&api, "https://api.example/?api_key=k&tenant=t", arguments)
            .map(|request| request.url.to_string())
    };
    assert_eq!(
        url(json!({"tenant": "other", "free": {"x": [1, 2]}, "closed": {"size": 3}})).unwrap(),
        "https://api.example/a?api_key=k&tenant=t&x=1&x=2&size=3"
    );
    assert!(url(json!({"api_key": "other"})).is_err());
    assert!(url(json!({"closed": {"x": 1}})).is_err());
    for member in ["API.KEY", "tenant[]", "State", "_method", "size"] {
        assert!(url(json!({"free": {member: "other"}})).is_err(), "{member}");
    }
}
