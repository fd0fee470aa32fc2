//! A file as an argument. The caller says whether it gives text or base64, so nothing is decoded on a guess.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::HeaderValue;
use mime::Mime;
use portico_protocol::Json;
use serde_json::{Value, json};

use super::value;
use crate::error::quoted;

/// The schema of a file. Only a part of a form has a name.
pub fn file_schema(has_name: bool) -> Value {
    let mut schema = json!({
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "The content, if it is text. Give this or base64."},
            "base64": {"type": "string", "description": "The content in base64, if it is binary."},
            "media_type": {"type": "string"},
        },
        "additionalProperties": false,
    });
    if has_name {
        schema["properties"]["filename"] = json!({"type": "string"});
    }
    schema
}

pub struct File {
    pub content: Bytes,
    pub name: Option<String>,
    pub media_type: Option<HeaderValue>,
}

impl File {
    pub fn read(value: &Json, has_name: bool) -> Result<Self, String> {
        const ONE_CONTENT: &str = "must be an object with either `text` or `base64`";

        if !value.is_object() {
            return Err(ONE_CONTENT.into());
        }
        let mut contents = Vec::new();
        let mut name = None;
        let mut media_type = None;
        for (key, member) in value::members(value)?.iter().filter(|(_, member)| **member != Json::NULL) {
            let text = member.string().ok_or_else(|| format!("must have a string as its {}", quoted(key)))?;
            match key {
                "text" => contents.push(text.into_owned().into_bytes()),
                "base64" => contents.push(BASE64_STANDARD.decode(&*text).map_err(|_| "has invalid base64")?),
                "filename" if has_name => name = Some(file_name(&text)?),
                "media_type" => {
                    let header = HeaderValue::from_str(&text).ok().filter(|_| text.parse::<Mime>().is_ok());
                    media_type = Some(header.ok_or("has an invalid `media_type`")?);
                }
                _ => return Err(format!("has the unknown member {}", quoted(key))),
            }
        }
        let [content] = <[_; 1]>::try_from(contents).map_err(|_| ONE_CONTENT)?;
        Ok(Self { content: content.into(), name, media_type })
    }
}

fn file_name(name: &str) -> Result<String, String> {
    if matches!(name, "" | "." | "..") || name.contains(|one: char| one.is_control() || "\"/\\".contains(one))
    {
        return Err("must have a plain `filename`, with no slashes, quotes or control characters".into());
    }
    Ok(name.into())
}
