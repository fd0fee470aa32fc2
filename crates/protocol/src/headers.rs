//! The HTTP headers that repeat parts of a message.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue};
use serde_json::Value;

use crate::{Json, Object, printable};

/// The revision in use.
pub const REVISION: HeaderName = HeaderName::from_static("mcp-protocol-version");
/// A legacy session.
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
/// A modern request's method.
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
/// A modern request's tool, prompt or URI.
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
/// Names a request, for finding it in the journal.
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Begins the name of a header that repeats an argument.
pub const PARAM_PREFIX: &str = "mcp-param-";
/// The media type of one message.
pub const JSON: &str = "application/json";
/// The media type of a stream of them.
pub const EVENT_STREAM: &str = "text/event-stream";

const ANNOTATION: &str = "x-mcp-header";

/// Whether a `Content-Type` names this media type, whatever its parameters.
pub fn is_media_type(header: Option<&HeaderValue>, expected: &str) -> bool {
    let essence = header.and_then(|value| value.as_bytes().split(|&byte| byte == b';').next());
    essence.is_some_and(|essence| essence.trim_ascii().eq_ignore_ascii_case(expected.as_bytes()))
}

fn base64_part(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// Text as the value of `Mcp-Name` or `Mcp-Param-*`: in base64 if a header could not carry it intact.
pub fn encode(text: &str) -> HeaderValue {
    let plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && base64_part(text).is_none();
    let encoded = || format!("=?base64?{}?=", BASE64_STANDARD.encode(text));
    let value = if plain { HeaderValue::from_str(text) } else { encoded().try_into() };
    value.expect("both forms are printable ASCII")
}

/// The text in such a value, unless it is malformed.
pub fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    match base64_part(text) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(Cow::Borrowed(text)),
    }
}

/// A tool argument that its schema asks to have repeated in a header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror {
    /// The header.
    pub header: HeaderName,
    path: Vec<String>,
}

impl Mirror {
    /// The mirrored arguments of an input schema, or which rule its annotations break.
    pub fn of_schema(schema: &Json) -> Result<Vec<Self>, String> {
        let mut mirrors = Vec::new();
        if schema.text().contains(ANNOTATION) {
            let schema: Value = schema.read().ok_or("its schema is nested too deeply")?;
            Self::collect(&schema, Some(&[]), &mut mirrors)?;
        }
        Ok(mirrors)
    }

    /// `path` is `None` below any keyword other than `properties`, where no annotation may stand.
    fn collect(schema: &Value, path: Option<&[String]>, mirrors: &mut Vec<Self>) -> Result<(), String> {
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Array(schemas) => {
                return schemas.iter().try_for_each(|schema| Self::collect(schema, None, mirrors));
            }
            _ => return Ok(()),
        };
        for (keyword, value) in keywords {
            match (keyword.as_str(), value) {
                (ANNOTATION, _) => mirrors.push(Self::annotated(schema, path, mirrors)?),
                ("properties", Value::Object(properties)) => {
                    for (name, property) in properties {
                        let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                        Self::collect(property, path.as_deref(), mirrors)?;
                    }
                }
                ("const" | "default" | "enum" | "examples", _) => {}
                _ => Self::collect(value, None, mirrors)?,
            }
        }
        Ok(())
    }

    fn annotated(schema: &Value, path: Option<&[String]>, others: &[Self]) -> Result<Self, String> {
        let label = &schema[ANNOTATION];
        let broken = |rule: &str| format!("{ANNOTATION} {} {rule}", printable(&label.to_string(), 64));
        let path =
            path.filter(|path| !path.is_empty()).ok_or_else(|| broken("is not on a plain property"))?;
        let header = label
            .as_str()
            .filter(|label| !label.is_empty())
            .and_then(|label| HeaderName::try_from(format!("{PARAM_PREFIX}{label}")).ok())
            .ok_or_else(|| broken("is not a header name"))?;
        if !matches!(schema["type"].as_str(), Some("string" | "integer" | "boolean")) {
            return Err(broken("is not on a string, an integer or a boolean"));
        }
        if others.iter().any(|other| other.header == header) {
            return Err(broken("is used twice"));
        }
        Ok(Self { header, path: path.to_vec() })
    }

    fn argument(&self, params: &Object) -> Option<Json> {
        let arguments = params.get("arguments")?.clone();
        let value = self.path.iter().try_fold(arguments, |value, name| value.object()?.take(name))?;
        (!value.text().starts_with(['n', '[', '{'])).then_some(value)
    }

    /// The header's value for a call, if the call has the argument.
    pub fn value(&self, params: &Object) -> Option<HeaderValue> {
        let argument = self.argument(params)?;
        Some(encode(&argument.string().unwrap_or(Cow::Borrowed(argument.text()))))
    }

    /// Whether a header, or its absence, agrees with a call.
    pub fn agrees(&self, header: Option<&HeaderValue>, params: &Object) -> bool {
        let (argument, header) = match (self.argument(params), header) {
            (Some(argument), Some(header)) => (argument, header),
            (argument, header) => return argument.is_none() && header.is_none(),
        };
        decode(header).is_some_and(|text| match (argument.string(), argument.read::<f64>()) {
            (Some(string), _) => string == text,
            (_, Some(number)) => text.parse() == Ok(number),
            _ => argument.text() == text,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_that_a_header_would_damage_travels_in_base64() {
        assert_eq!(encode("get_time"), "get_time");
        assert_eq!(encode("zürich"), "=?base64?esO8cmljaA==?=");
        for text in [" padded", "a\r\nb: c", "=?base64?YQ==?=", ""] {
            assert_eq!(decode(&encode(text)).unwrap(), text);
        }
    }

    #[test]
    fn a_nested_argument_is_mirrored_and_compared_by_value() {
        let schema =
            json!({"properties": {"a": {"properties": {"n": {"type": "integer", "x-mcp-header": "N"}}}}});
        let [mirror] = &Mirror::of_schema(&Json::of(&schema)).unwrap()[..] else { panic!("not one mirror") };
        let params = Json::of(&json!({"arguments": {"a": {"n": 42}}})).object().unwrap();
        assert_eq!((mirror.header.as_str(), mirror.value(&params).unwrap()), ("mcp-param-n", encode("42")));
        assert!(mirror.agrees(Some(&encode("42.0")), &params));
        assert!(!mirror.agrees(Some(&encode("43")), &params));
        assert!(!mirror.agrees(None, &params));
        assert!(!mirror.agrees(Some(&encode("42")), &Object::new()));
    }

    #[test]
    fn annotations_that_break_the_rules_are_named() {
        let text = |label| json!({"type": "string", "x-mcp-header": label});
        for (schema, rule) in [
            (json!({"properties": {"a": text("a b")}}), "not a header name"),
            (json!({"properties": {"a": text("")}}), "not a header name"),
            (json!({"properties": {"a": text("R"), "b": text("r")}}), "used twice"),
            (json!({"properties": {"a": {"type": "number", "x-mcp-header": "A"}}}), "not on a string"),
            (json!({"properties": {"a": {"items": text("A")}}}), "not on a plain property"),
        ] {
            assert!(Mirror::of_schema(&Json::of(&schema)).unwrap_err().contains(rule), "{schema}");
        }
    }
}
