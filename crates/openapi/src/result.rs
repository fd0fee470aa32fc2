//! An HTTP response as a tool's result.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use mime::Mime;
use portico_protocol::{Json, Object};

/// The headers that a model needs in order to page, to find what it made, or to wait.
const TOLD_HEADERS: [&str; 6] =
    ["Location", "Link", "Retry-After", "Content-Range", "X-Total-Count", "X-Next-Page"];
/// An embedded resource must have a URI. Nothing can be read at this one.
const BODY_URI: &str = "portico://response/body";

/// The result of a call that got this response. Any status but a success makes it an error.
pub fn tool_result(status: StatusCode, headers: &HeaderMap, body: Bytes) -> Object {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse::<Mime>().ok());
    let media_type = media_type.unwrap_or(mime::APPLICATION_OCTET_STREAM);
    let status_line =
        || format!("HTTP {} {}", status.as_str(), status.canonical_reason().unwrap_or_default());
    let mut content = match as_text(&media_type, &body) {
        _ if body.is_empty() => vec![text_block(status_line().trim_end())],
        Some(text) if status.is_success() => vec![text_block(&text)],
        Some(text) => vec![text_block(&format!("{}\n{text}", status_line().trim_end()))],
        None if status.is_success() => vec![binary_block(&media_type, &body)],
        None => vec![text_block(status_line().trim_end()), binary_block(&media_type, &body)],
    };
    // The headers have a block of their own, so that a JSON body can still be parsed.
    content.extend(told_headers(headers).as_deref().map(text_block));
    let result = Object::new().with("content", Json::array(content));
    if status.is_success() { result } else { result.with("isError", true) }
}

fn as_text<'a>(media_type: &Mime, body: &'a [u8]) -> Option<Cow<'a, str>> {
    let syntax = media_type.suffix().unwrap_or(media_type.subtype());
    // SVG counts as text, since models read it but do not take it as an image.
    let is_text = media_type.type_() == mime::TEXT || matches!(syntax.as_str(), "json" | "xml" | "yaml");
    if !is_text && matches!(media_type.type_(), mime::IMAGE | mime::AUDIO | mime::VIDEO) {
        return None;
    }
    let charset =
        media_type.get_param(mime::CHARSET).and_then(|name| Encoding::for_label(name.as_str().as_bytes()));
    if is_text {
        return Some(charset.unwrap_or(UTF_8).decode(body).0);
    }
    // Many servers give text a type that says nothing, and as text it can be read and redacted.
    let is_binary = |one: char| one.is_ascii_control() && !matches!(one, '\t' | '\n' | '\r' | '\x1b');
    let text = charset.unwrap_or(UTF_8).decode_without_bom_handling_and_without_replacement(body);
    text.filter(|text| syntax != mime::PDF && !text.contains(is_binary))
}

fn text_block(text: &str) -> Json {
    Object::new().with("type", "text").with("text", text).into()
}

fn binary_block(media_type: &Mime, body: &[u8]) -> Json {
    let data = BASE64_STANDARD.encode(body);
    let essence = media_type.essence_str();
    let block = match media_type.type_().as_str() {
        kind @ ("image" | "audio") => {
            Object::new().with("type", kind).with("data", data).with("mimeType", essence)
        }
        _ => {
            let resource = Object::new().with("uri", BODY_URI).with("mimeType", essence).with("blob", data);
            Object::new().with("type", "resource").with("resource", resource)
        }
    };
    block.into()
}

fn told_headers(headers: &HeaderMap) -> Option<String> {
    let lines = TOLD_HEADERS.into_iter().flat_map(|name| {
        let values = headers.get_all(name).into_iter().filter(|value| !value.is_empty());
        values.map(move |value| format!("{name}: {}", String::from_utf8_lossy(value.as_bytes())))
    });
    Some(lines.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
}
