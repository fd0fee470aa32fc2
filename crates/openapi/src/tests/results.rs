use http::{HeaderMap, HeaderName, StatusCode};
use serde_json::{Value, json};

use crate::tool_result;

fn result(status: u16, headers: &[(&'static str, &str)], body: &'static [u8]) -> Value {
    let headers: HeaderMap =
        headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect();
    tool_result(StatusCode::from_u16(status).unwrap(), &headers, body.into()).to_json().read().unwrap()
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

#[test]
fn a_body_comes_back_as_what_it_is() {
    let blob = |media_type: &str, blob: &str| json!({"type": "resource", "resource": {"uri": "portico://response/body", "mimeType": media_type, "blob": blob}});
    for (media_type, body, expected) in [
        ("application/problem+json", &b"{ \"a\": 1.10 }\n"[..], text("{ \"a\": 1.10 }\n")),
        ("text/plain; charset=\"ISO-8859-1\"", b"caf\xe9", text("café")),
        ("application/octet-stream", b"plain", text("plain")),
        ("nonsense", b"plain", text("plain")),
        ("image/svg+xml", b"<svg/>", text("<svg/>")),
        ("Image/PNG; a=b", b"hi", json!({"type": "image", "data": "aGk=", "mimeType": "image/png"})),
        ("audio/wav", b"hi", json!({"type": "audio", "data": "aGk=", "mimeType": "audio/wav"})),
        ("application/pdf", b"hi", blob("application/pdf", "aGk=")),
        ("application/zip", b"\xff\0", blob("application/zip", "/wA=")),
    ] {
        assert_eq!(
            result(200, &[("content-type", media_type)], body),
            json!({"content": [expected]}),
            "{media_type}"
        );
    }
    assert_eq!(result(204, &[], b""), json!({"content": [text("HTTP 204 No Content")]}));
}

#[test]
fn any_other_status_is_an_error() {
    assert_eq!(
        result(404, &[], b"gone"),
        json!({"content": [text("HTTP 404 Not Found\ngone")], "isError": true})
    );
    assert_eq!(result(599, &[], b"\xff")["content"][0], text("HTTP 599"));
    assert_eq!(
        result(302, &[("location", "/b")], b""),
        json!({"content": [text("HTTP 302 Found"), text("Location: /b")], "isError": true})
    );
}

#[test]
fn only_the_headers_for_paging_are_told() {
    let headers = [("set-cookie", "a=b"), ("link", "</?page=2>; rel=next"), ("x-total-count", "9")];
    let told = text("Link: </?page=2>; rel=next\nX-Total-Count: 9");
    assert_eq!(result(200, &headers, b"[]"), json!({"content": [text("[]"), told]}));
}
