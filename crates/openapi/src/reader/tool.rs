//! An operation as an entry of `tools/list`.

use http::Method;
use portico_protocol::{Json, Object, meta};
use serde_json::{Value, json};

use super::Endpoint;
use crate::{
    document::{Document, Node},
    schema::Schema,
};

/// The strictest client reads 127 levels, of which the message around a schema takes some.
const MAX_JSON_DEPTH: usize = 110;

/// `conditional` are the arguments that are required once any part of the body is given.
pub fn tool<'a>(
    document: &Document<'a>,
    endpoint: &Endpoint<'a>,
    name: &str,
    input_schema: Schema,
    conditional: &[String],
) -> Result<Json, String> {
    let input_schema = Value::from(input_schema);
    if is_deeper_than(&input_schema, MAX_JSON_DEPTH) {
        return Err("its schema is nested too deeply for clients".into());
    }
    let text = |key| {
        document.text(endpoint.operation, key).map(|text| text.map(str::trim).filter(|text| !text.is_empty()))
    };
    let summary = text("summary")?;
    let details = text("description")?;
    // Not every client shows the model a title, so the description has the summary too.
    let lead = summary.filter(|summary| details.is_none_or(|details| !details.starts_with(summary)));
    let mut paragraphs: Vec<String> = lead.into_iter().chain(details).map(String::from).collect();
    if paragraphs.is_empty() {
        paragraphs.push(format!("{} {}", endpoint.method, endpoint.path));
    }
    if !conditional.is_empty() {
        paragraphs
            .push(format!("The request body is optional. If sent, it needs: {}.", conditional.join(", ")));
    }
    if endpoint.operation.flag("deprecated") {
        paragraphs.push("Deprecated.".into());
    }

    let mut tool = Object::new().with("name", name);
    if let Some(summary) = summary {
        tool.set("title", summary);
    }
    tool.set("description", paragraphs.join("\n\n"));
    tool.set("inputSchema", Json::of(&input_schema));
    tool.set("annotations", Json::of(&hints(&endpoint.method)));
    let tags = endpoint.operation.items_of("tags");
    tags.iter().try_for_each(|tag| document.charge(tag.source().len()))?;
    let tags: Vec<_> = tags.iter().filter_map(Node::text).collect();
    if !tags.is_empty() {
        tool.set("_meta", Object::new().with(meta::TAGS, Json::of(&tags)));
    }
    Ok(tool.into())
}

fn hints(method: &Method) -> Value {
    let is_idempotent = match *method {
        Method::GET | Method::HEAD | Method::OPTIONS => return json!({"readOnlyHint": true}),
        Method::PUT | Method::DELETE => true,
        _ => false,
    };
    // Many APIs use POST for every action, so it cannot be taken to only add something.
    json!({"readOnlyHint": false, "destructiveHint": true, "idempotentHint": is_idempotent})
}

fn is_deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => true,
        Value::Array(items) => items.iter().any(|item| is_deeper_than(item, levels - 1)),
        Value::Object(members) => members.values().any(|member| is_deeper_than(member, levels - 1)),
        _ => false,
    }
}
