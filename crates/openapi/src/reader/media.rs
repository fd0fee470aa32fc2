//! Media types: which one a request is sent in, and which one it asks for.

use http::HeaderValue;
use mime::Mime;

use super::Endpoint;
use crate::{
    document::{Document, Node},
    request::Format,
};

pub fn is_json(media_type: &str) -> bool {
    media_type.parse::<Mime>().is_ok_and(|parsed| parsed.suffix().unwrap_or(parsed.subtype()) == mime::JSON)
}

/// The header for a media type, unless it is a range or a list.
pub fn header(media_type: &str) -> Option<HeaderValue> {
    let is_one = !media_type.contains(['*', ',']) && media_type.parse::<Mime>().is_ok();
    is_one.then(|| HeaderValue::from_str(media_type).ok()).flatten()
}

/// How a body of this type is written. Where the type leaves that open, it depends on whether the schema is that
/// of a file or of a string.
pub fn format(media_type: &str, is_file: bool, is_string: bool) -> Option<Format> {
    let parsed: Mime = media_type.parse().ok()?;
    let syntax = parsed.suffix().unwrap_or(parsed.subtype());
    Some(match (parsed.type_().as_str(), syntax.as_str()) {
        ("application", "x-www-form-urlencoded") => Format::Form,
        ("multipart", "form-data") => Format::Multipart,
        ("text", _) if syntax != mime::JSON => Format::Text,
        _ if is_file => Format::Binary,
        (_, "json") | ("*" | "application", "*") => Format::Json,
        ("image" | "audio" | "video", _) | (_, "octet-stream") => Format::Binary,
        (_, "xml" | "yaml" | "x-yaml" | "x-ndjson") => Format::Text,
        _ if is_string => Format::Text,
        _ => Format::Binary,
    })
}

/// Swagger's `consumes` or `produces`, in which an operation's list replaces the document's.
pub fn swagger_list<'a>(
    document: &Document<'a>,
    operation: &'a Node<'a>,
    key: &str,
) -> Result<Vec<&'a str>, String> {
    let list = operation.get(key).or(document.root.get(key)).map_or(&[][..], Node::items);
    list.iter().try_for_each(|item| document.charge(item.source().len()))?;
    Ok(list.iter().filter_map(Node::text).collect())
}

/// Asks for JSON where a success may come as JSON, and takes anything else too.
pub fn accept<'a>(document: &Document<'a>, endpoint: &Endpoint<'a>) -> Result<HeaderValue, String> {
    let mut offered = swagger_list(document, endpoint.operation, "produces")?;
    for (status, response) in endpoint.operation.members_of("responses") {
        document.charge(0)?;
        // A call can be made without knowing its response, so a reference that leads nowhere does no harm.
        if (status.starts_with('2') || status == "default")
            && let Ok(response) = document.resolve(response)
        {
            for (media_type, _) in response.members_of("content") {
                document.charge(media_type.len())?;
                offered.push(media_type);
            }
        }
    }
    let json = offered.into_iter().find(|media_type| is_json(media_type) && header(media_type).is_some());
    let preference = json.and_then(|json| HeaderValue::try_from(format!("{json}, */*;q=0.8")).ok());
    Ok(preference.unwrap_or(HeaderValue::from_static("*/*")))
}
