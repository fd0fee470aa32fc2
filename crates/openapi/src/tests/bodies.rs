use serde_json::json;

use super::*;

/// The type and the text of a call's body, with `B` for a multipart boundary.
fn sent(api: &Api, arguments: impl ToString) -> (String, String) {
    let request = call(api, arguments).unwrap();
    let media_type = request.headers.get("content-type").map_or("", |value| value.to_str().unwrap());
    let body = String::from_utf8_lossy(&request.body);
    match media_type.split_once("; boundary=") {
        Some((media_type, boundary)) => (media_type.into(), body.replace(boundary, "B")),
        None => (media_type.into(), body.into()),
    }
}

fn taking(media_type: &str, schema: Value) -> Api {
    post("/", with_body(media_type, json!({"schema": schema})))
}

#[test]
fn an_objects_properties_are_arguments_and_keep_their_bytes() {
    let api =
        taking("application/merge-patch+json", json!({"properties": {"a": {}, "b": {}}, "required": ["a"]}));
    let body = r#"{"b":null,"a":[1.10, 12345678901234567890123,"\u00e9"]}"#;
    assert_eq!(sent(&api, body), ("application/merge-patch+json".into(), body.into()));
    assert_eq!(call(&api, "{}").unwrap_err(), "The argument `a` is required.");
    assert_eq!(call(&api, r#"{"a":1,"c":1}"#).unwrap_err(), "This tool has no argument `c`.");
}

#[test]
fn any_other_json_is_the_argument_body() {
    for schema in [
        json!({"type": "array"}),
        json!({"type": "object"}),
        json!({"properties": {"a": {}}, "additionalProperties": true}),
        json!({"properties": {"a": {}, "A": {}}}),
        json!({"properties": {"@type": {}}}),
        json!({"oneOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}),
    ] {
        let api = taking("*/*", schema);
        assert_eq!(argument_names(&api), ["body"]);
        assert_eq!(
            sent(&api, r#"{"body": {"a": 1e400}}"#),
            ("application/json".into(), r#"{"a": 1e400}"#.into())
        );
        assert_eq!(call(&api, "{}").unwrap_err(), "The argument `body` is required.");
    }
}

#[test]
fn an_optional_body_is_left_out_or_sent_whole() {
    let schema = json!({"properties": {"a": {}, "b": {}}, "required": ["a"]});
    let api = post(
        "/",
        json!({"requestBody": {"content": {"text/xml": {}, "application/json": {"schema": schema}}}}),
    );
    assert_eq!(
        first_tool(&api)["description"],
        "POST /\n\nThe request body is optional. If sent, it needs: a."
    );
    assert_eq!(sent(&api, "{}"), Default::default());
    assert_eq!(call(&api, r#"{"b":1}"#).unwrap_err(), "The argument `a` is required.");
}

#[test]
fn a_form_follows_its_encodings() {
    let schema =
        json!({"properties": {"a": {}, "tags": {"type": "array"}, "deep": {}, "json": {}, "none": {}}});
    let media = json!({"schema": schema, "encoding": {"deep": {"style": "deepObject"}}});
    let api = post("/", with_body("application/x-www-form-urlencoded", media));
    let arguments =
        json!({"a": "x&y=z", "tags": [1, 2], "deep": {"k": {"l": true}}, "json": {}, "none": null});
    assert_eq!(sent(&api, arguments).1, "a=x%26y%3Dz&tags=1&tags=2&deep%5Bk%5D%5Bl%5D=true&json=%7B%7D");
}

#[test]
fn an_open_form_takes_new_fields_but_no_second_spelling_of_a_known_one() {
    let api =
        taking("multipart/form-data", json!({"properties": {"role": {}}, "additionalProperties": true}));
    assert!(call(&api, json!({"body": {"other": 1}})).is_ok());
    for name in ["ROLE", "role[]", "a\"; name=\"role", "a\r\n"] {
        assert!(call(&api, json!({"body": {name: 1}})).is_err(), "{name}");
    }
}

#[test]
fn multipart_has_files_as_text_or_base64() {
    let files = json!({"type": "array", "items": {"type": "string", "format": "binary"}});
    let api =
        taking("multipart/form-data", json!({"properties": {"meta": {"type": "object"}, "files": files}}));
    let files =
        json!([{"text": "aGk=", "filename": "a.txt", "media_type": "text/plain"}, {"base64": "aGk="}]);
    let expected = "--B\nContent-Disposition: form-data; name=\"meta\"\nContent-Type: application/json\n\n{\"a\":1}\n\
        --B\nContent-Disposition: form-data; name=\"files\"; filename=\"a.txt\"\nContent-Type: text/plain\n\naGk=\n\
        --B\nContent-Disposition: form-data; name=\"files\"; filename=\"file\"\n\
        Content-Type: application/octet-stream\n\nhi\n--B--\n";
    assert_eq!(
        sent(&api, json!({"meta": {"a": 1}, "files": files})),
        ("multipart/form-data".into(), expected.replace('\n', "\r\n"))
    );
    for file in [
        json!("aGk="),
        json!({"base64": "!"}),
        json!({"text": "", "base64": ""}),
        json!({"text": "", "filename": "../a"}),
        json!({"text": "", "filename": "a\"; name=\"b"}),
        json!({"text": "", "media_type": "a/b\r\nc: d"}),
    ] {
        assert!(call(&api, json!({"files": [file]})).is_err(), "{file}");
    }
}

#[test]
fn text_and_binary_bodies_are_sent_as_they_are() {
    let xml = taking("application/xml", json!({"properties": {"a": {}}}));
    assert_eq!(sent(&xml, json!({"body": "<a>\n</a>"})), ("application/xml".into(), "<a>\n</a>".into()));
    assert_eq!(call(&xml, json!({"body": {}})).unwrap_err(), "The argument `body` must be a string.");
    let request =
        call(&taking("image/*", json!({})), json!({"body": {"base64": "/wA=", "media_type": "image/png"}}))
            .unwrap();
    assert_eq!(request.headers["content-type"], "image/png");
    assert_eq!(request.body, &b"\xff\0"[..]);
}

#[test]
fn swagger_has_body_and_form_parameters() {
    let swagger = |parameters: Value| {
        let definitions = json!({"Pet": {"properties": {"name": {"type": "string"}}}});
        parse(
            &json!({"swagger": "2.0", "paths": {"/": {"post": {"parameters": parameters}}}, "definitions": definitions}),
        )
    };
    let pet = swagger(json!([{"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}]));
    assert_eq!(sent(&pet, json!({"name": "a"})), ("application/json".into(), r#"{"name":"a"}"#.into()));
    let form = swagger(json!([{"name": "a", "in": "formData", "type": "array", "required": true}]));
    assert_eq!(
        sent(&form, json!({"a": [1, 2]})),
        ("application/x-www-form-urlencoded".into(), "a=1,2".into())
    );
    assert_eq!(call(&form, "{}").unwrap_err(), "The argument `a` is required.");
    let upload = swagger(json!([{"name": "a", "in": "formData", "type": "file"}]));
    assert!(sent(&upload, json!({"a": {"text": "hi"}})).1.ends_with("\r\n\r\nhi\r\n--B--\r\n"));
}
