//! Rewriting results and tools for a peer of another revision. What both sides understand is left alone.

use crate::{Json, Method, Object, Revision, Target, meta};

/// Makes a result of any age a valid modern one.
pub fn to_modern(result: &mut Object) {
    result.fill("resultType", Json::literal(r#""complete""#));
    // The gateway is the server that this client is talking to.
    match result.object("_meta").filter(|own| own.iter().any(|(key, _)| key != meta::SERVER_INFO)) {
        Some(own) => result.set("_meta", own.with(meta::SERVER_INFO, meta::IDENTITY)),
        None => result.set("_meta", meta::IDENTITY_ALONE),
    }
}

/// Whether a modern result asks for input rather than ends its call.
pub fn asks_for_input(result: &Object) -> bool {
    result.string("resultType").as_deref() == Some("input_required")
}

/// The longest `ttlMs` that the TypeScript SDK takes, which is JavaScript's largest exact integer.
pub const MAX_TTL_MS: u64 = (1 << 53) - 1;

/// Gives a modern list or read the cache fields that it must have. The defaults allow no caching.
pub fn fill_cache_fields(result: &mut Object) {
    let ttl = result.get("ttlMs").and_then(Json::read::<f64>).unwrap_or_default();
    result.set("ttlMs", (ttl as u64).min(MAX_TTL_MS));
    if result.string("cacheScope").as_deref() != Some("public") {
        result.set("cacheScope", Json::literal(r#""private""#));
    }
}

/// Fills in the `content` that a tool's result must have, which some servers leave out beside `structuredContent`.
pub fn fill_content(result: &mut Object) {
    let is_missing = match result.get("content") {
        Some(content) => *content == Json::NULL,
        None => result.get("structuredContent").is_some(),
    };
    if is_missing {
        result.set("content", Json::literal("[]"));
    }
}

/// Leaves out the optional members that a server wrote as `null`, which clients refuse. A server that does so has
/// one at the top of its result too, so the blocks of other results are not looked at.
pub fn remove_null_members(result: &mut Object) {
    if result.iter().all(|(_, value)| *value != Json::NULL) {
        return;
    }
    *result = without_null_members(result.clone(), &[]);
    for key in ["content", "contents", "messages"] {
        rewrite_items(result, key, |item| {
            Some(without_null_members(item.clone(), &["content", "resource", "annotations"]))
                .filter(|new| new != item)
        });
    }
}

/// `parts` names the nested objects to repair too, from the outermost to the innermost.
fn without_null_members(mut object: Object, parts: &[&'static str]) -> Object {
    const OPTIONAL: [&str; 11] = [
        "_meta",
        "annotations",
        "audience",
        "description",
        "icons",
        "isError",
        "lastModified",
        "mimeType",
        "priority",
        "size",
        "title",
    ];
    for key in OPTIONAL {
        if object.get(key) == Some(&Json::NULL) {
            object.take(key);
        }
    }
    for (position, key) in parts.iter().enumerate() {
        if let Some(part) = object.object(key) {
            let repaired = without_null_members(part.clone(), &parts[position + 1..]);
            if repaired != part {
                object.set(key, repaired);
            }
        }
    }
    object
}

/// Takes what is particular to the modern era out of a modern result.
pub fn from_modern(result: &mut Object) {
    for key in ["resultType", "ttlMs", "cacheScope"] {
        result.take(key);
    }
    remove_meta(result, meta::SERVER_INFO);
}

/// Sets one key in `_meta`.
pub fn set_meta(object: &mut Object, key: &'static str, value: impl Into<Json>) {
    object.set("_meta", object.object("_meta").unwrap_or_default().with(key, value));
}

/// Removes one key from `_meta`, and `_meta` itself if nothing else is in it.
pub fn remove_meta(object: &mut Object, key: &str) -> Option<Json> {
    let mut own = object.object("_meta")?;
    let value = own.take(key)?;
    if own.is_empty() {
        object.take("_meta");
    } else {
        object.set("_meta", own);
    }
    Some(value)
}

/// Rewrites the parts of a result that a legacy client of this revision would reject.
pub fn to_legacy(result: &mut Object, method: Method, target: &Target, revision: Revision) {
    match result.get("structuredContent") {
        // Only where the schema allows it is `null` a value, and not just a way to write that there is none.
        Some(value) if *value == Json::NULL && (!target.wraps_output || result.flag("isError")) => {
            result.take("structuredContent");
        }
        Some(value) if target.wraps_output || !value.is_object() => {
            result.set("structuredContent", Object::new().with("result", value.clone()));
        }
        _ => {}
    }
    if revision >= Revision::V2025_06_18 {
        return;
    }
    match method {
        _ if method.has_tool_result() => {
            rewrite_items(result, "content", |block| older_block(block, revision))
        }
        Method::GetPrompt => rewrite_items(result, "messages", |message| {
            let block = older_block(&message.object("content")?, revision)?;
            Some(message.clone().with("content", block))
        }),
        _ => {}
    }
}

/// Rewrites the messages of a sampling request for a client of this revision. Before 2025-11-25, each has
/// exactly one block.
pub fn sampling_to_legacy(params: &mut Object, revision: Revision) {
    let messages = params.get("messages").filter(|_| revision < Revision::V2025_11_25);
    let Some(given) = messages.and_then(Json::items) else { return };
    let split = |message: &Json| {
        let members = message.object()?;
        let content = members.get("content")?;
        let blocks = content.items().unwrap_or_else(|| vec![content.clone()]);
        let with_one = |block: Json| {
            let older = block.object().and_then(|block| older_block(&block, revision));
            Json::from(members.clone().with("content", older.map_or(block, Json::from)))
        };
        Some(blocks.into_iter().map(with_one).collect())
    };
    let messages = given.iter().flat_map(|message| split(message).unwrap_or_else(|| vec![message.clone()]));
    params.set("messages", Json::array(messages));
}

fn rewrite_items(object: &mut Object, key: &'static str, rewrite: impl Fn(&Object) -> Option<Object>) {
    let Some(mut items) = object.get(key).and_then(Json::items) else { return };
    let mut changed = false;
    for item in &mut items {
        if let Some(rewritten) = item.object().as_ref().and_then(&rewrite) {
            *item = rewritten.into();
            changed = true;
        }
    }
    if changed {
        object.set(key, Json::array(items));
    }
}

/// The text that stands in for a content block which this revision does not have.
fn older_block(block: &Object, revision: Revision) -> Option<Object> {
    let member = |key| block.string(key).unwrap_or_default();
    let text = match &*block.string("type")? {
        "resource_link" => {
            format!("Resource {}: {}\n{}", member("name"), member("uri"), member("description"))
        }
        "audio" if revision < Revision::V2025_03_26 => {
            format!("[{} audio, which MCP {revision} cannot carry]", member("mimeType"))
        }
        _ => return None,
    };
    let mut stand_in = text_block(text.trim_end());
    if let Some(annotations) = block.get("annotations") {
        stand_in.set("annotations", annotations.clone());
    }
    Some(stand_in)
}

/// A text content block.
pub fn text_block(text: &str) -> Object {
    Object::new().with("type", "text").with("text", text)
}

/// A tool result of one text block.
pub fn text_result(text: &str) -> Object {
    Object::new().with("content", Json::array([text_block(text).into()]))
}

/// Whether a schema says `"type": "object"` at its root, as legacy clients demand of every tool schema.
pub fn is_object_schema(schema: &Json) -> bool {
    schema.object().is_some_and(|schema| schema.string("type").as_deref() == Some("object"))
}

/// An output schema for the same value inside `{"result": ...}`.
pub fn wrap_output_schema(schema: &Json) -> Json {
    let mut wrapper = Object::new();
    let mut inner = rebase_schema(schema, "#/properties/result");
    if let Some(mut keywords) = inner.object()
        && let Some(dialect) = keywords.take("$schema")
    {
        wrapper.set("$schema", dialect);
        inner = keywords.into();
    }
    wrapper
        .with("type", "object")
        .with("properties", Object::new().with("result", inner))
        .with("required", Json::literal(r#"["result"]"#))
        .into()
}

/// A schema for use at `base` in a larger document: its references to its own root lead there.
pub fn rebase_schema(schema: &Json, base: &str) -> Json {
    repoint(schema, base, false)
}

/// A schema with an `$id` is a root of its own, so its references hold wherever it is put. In a `by_name` object the keys are
/// the author's names rather than keywords.
fn repoint(schema: &Json, base: &str, by_name: bool) -> Json {
    if !schema.text().contains("$ref") {
        return schema.clone();
    }
    if let Some(items) = schema.items() {
        return Json::array(items.iter().map(|item| repoint(item, base, false)));
    }
    let Some(mut members) = schema.object().filter(|members| by_name || members.get("$id").is_none()) else {
        return schema.clone();
    };
    for (key, value) in members.iter_mut() {
        *value = match key {
            _ if by_name => repoint(value, base, false),
            "const" | "default" | "enum" | "examples" => continue,
            "$ref" => match value.string().as_deref().and_then(|pointer| pointer.strip_prefix('#')) {
                Some(path) if path.is_empty() || path.starts_with('/') => format!("{base}{path}").into(),
                _ => continue,
            },
            "properties" | "patternProperties" | "dependencies" | "dependentSchemas" | "$defs"
            | "definitions" => repoint(value, base, true),
            _ => repoint(value, base, false),
        };
    }
    members.into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn legacy(result: Value, method: Method, revision: Revision) -> Value {
        let mut result = Json::of(&result).object().unwrap();
        to_legacy(&mut result, method, &Target::new("u".into(), "t", Default::default()), revision);
        result.to_json().read().unwrap()
    }

    #[test]
    fn a_block_becomes_text_only_for_a_revision_that_lacks_it() {
        let result = json!({"content": [
            {"type": "resource_link", "name": "notes", "uri": "file:///n"},
            {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
        ]});
        let kinds = |revision| {
            let content = legacy(result.clone(), Method::CallTool, revision)["content"].clone();
            [content[0]["type"].clone(), content[1]["type"].clone()]
        };
        assert_eq!(kinds(Revision::V2025_06_18), ["resource_link", "audio"]);
        assert_eq!(kinds(Revision::V2025_03_26), ["text", "audio"]);
        assert_eq!(kinds(Revision::V2024_11_05), ["text", "text"]);

        let prompt = json!({"messages": [{"role": "user", "content": result["content"][0]}]});
        let prompt = legacy(prompt, Method::GetPrompt, Revision::V2025_03_26);
        assert_eq!(
            prompt["messages"][0]["content"],
            json!({"type": "text", "text": "Resource notes: file:///n"})
        );
    }

    #[test]
    fn structured_content_that_is_no_object_is_wrapped() {
        let result = legacy(json!({"structuredContent": [1]}), Method::CallTool, Revision::V2025_11_25);
        assert_eq!(result, json!({"structuredContent": {"result": [1]}}));
    }

    #[test]
    fn a_wrapped_schema_keeps_its_references_pointing_at_the_same_things() {
        let schema = json!({
            "type": "array",
            "items": {"$ref": "#/$defs/default"},
            "default": [{"$ref": "#/data"}],
            "$defs": {"default": {"anyOf": [{"$ref": "#"}, {"$ref": "#anchor"}]}},
        });
        let wrapped: Value = wrap_output_schema(&Json::of(&schema)).read().unwrap();
        let inner = &wrapped["properties"]["result"];
        assert_eq!(inner["items"]["$ref"], "#/properties/result/$defs/default");
        assert_eq!(
            inner["$defs"]["default"]["anyOf"],
            json!([{"$ref": "#/properties/result"}, {"$ref": "#anchor"}])
        );
        assert_eq!(inner["default"], schema["default"]);
    }

    #[test]
    fn a_result_crosses_to_the_modern_era_and_back_unchanged() {
        for text in [r#"{"content":[]}"#, r#"{"_meta":{"x":0.60},"content":[]}"#] {
            let mut result = Json::literal(text).object().unwrap();
            to_modern(&mut result);
            fill_cache_fields(&mut result);
            assert_eq!(result.object("_meta").unwrap().get(meta::SERVER_INFO), Some(&meta::IDENTITY));
            from_modern(&mut result);
            assert_eq!(result.to_json().text(), text);
        }
    }
}
