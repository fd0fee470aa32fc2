//! The caller's catalog as an OpenAPI 3.1 description.

use std::collections::HashSet;

use portico_config::UpstreamConfig;
use portico_protocol::{Json, Object, translate::rebase_schema};
use portico_upstream::{directory::Section, has_dangling_reference};
use serde_json::{Value, json};

use super::{RestCaller, path_of, truncates};

const SCHEMAS: &str = "#/components/schemas";

fn content(schema: &str) -> Value {
    json!({"application/json": {"schema": {"$ref": format!("{SCHEMAS}/{schema}")}}})
}

fn responses(description: &str, schema: &str) -> Json {
    Json::of(&json!({
        "200": {"description": description, "content": content(schema)},
        "default": {"description": "The request failed: 400, 401, 403, 404, 413, 429, 502, 503 or 504.", "content": content("Error")},
    }))
}

fn common_schemas() -> Object {
    let schemas = json!({
        "Result": {
            "type": "object",
            "properties": {
                "content": {"type": "array", "items": {"type": "object"}},
                "structuredContent": {"type": "object"},
                "isError": {"type": "boolean"},
                "_meta": {"type": "object"},
            },
        },
        "Tools": {"type": "object", "properties": {"tools": {"type": "array", "items": {"type": "object"}}}, "required": ["tools"]},
        "Error": {
            "type": "object",
            "properties": {"error": {
                "type": "object",
                "properties": {"code": {"type": "integer"}, "message": {"type": "string"}, "data": {}},
                "required": ["code", "message"],
            }},
            "required": ["error"],
        },
    });
    Json::of(&schemas).object().unwrap_or_default()
}

pub fn describe(directory: &[Section], RestCaller { base_url, needs_token, .. }: &RestCaller) -> Object {
    let mut paths = Object::new();
    let mut schemas = common_schemas();
    let mut ids = HashSet::new();
    let called = responses("The tool's result. A tool that fails says so in isError.", "Result");
    for section in directory {
        let UpstreamConfig { name, route, .. } = &*section.upstream;
        let operation = |id: &str| Object::new().with("operationId", id).with("tags", Json::of(&[name]));
        let list = operation(&unique(&mut ids, &format!("list_{name}_tools")))
            .with("summary", "List the tools")
            .with("responses", responses("The tools.", "Tools"));
        paths.push(&format!("{route}/tools"), Object::new().with("get", list));
        for tool in section.tools.iter().filter_map(Json::object) {
            let id = unique(&mut ids, &format!("{name}__{}", tool.string("name").unwrap_or_default()));
            // Tools that read OpenAPI refuse the whole description over one reference that leads nowhere.
            let schema = tool.get("inputSchema").filter(|schema| !has_dangling_reference(schema));
            let schema = schema.cloned().unwrap_or(Json::literal(r#"{"type":"object"}"#));
            schemas.push(&id, rebase_schema(&schema, &format!("{SCHEMAS}/{id}")));
            let mut call = operation(&id);
            for (key, from) in [("summary", "title"), ("description", "description")] {
                if let Some(text) = tool.get(from).filter(|text| text.string().is_some()) {
                    call.set(key, text.clone());
                }
            }
            let call = call
                .with("requestBody", Json::of(&json!({"content": content(&id)})))
                .with("responses", called.clone());
            paths.push(&path_of(section, &tool), Object::new().with("post", call));
        }
    }
    if truncates(directory) {
        let parameters = json!([
            {"name": "handle", "in": "path", "required": true, "schema": {"type": "string"}},
            {"name": "offset", "in": "query", "schema": {"type": "integer", "minimum": 0}},
        ]);
        let read = Object::new()
            .with("operationId", "read_result")
            .with("summary", "Read on in a truncated result")
            .with("parameters", Json::of(&parameters))
            .with("responses", responses("The next page.", "Result"));
        paths.push("/results/{handle}", Object::new().with("get", read));
    }

    let tags = directory.iter().map(|Section { upstream, .. }| {
        json!({"name": upstream.name, "description": upstream.description.as_deref().unwrap_or_default()})
    });
    let mut components = Object::new().with("schemas", schemas);
    let mut description = Object::new()
        .with("openapi", "3.1.0")
        .with("info", Object::new().with("title", "Portico").with("version", env!("CARGO_PKG_VERSION")))
        .with("servers", Json::of(&json!([{"url": base_url}])))
        .with("tags", Json::of(&tags.collect::<Vec<_>>()));
    if *needs_token {
        components.set("securitySchemes", Json::literal(r#"{"token":{"type":"http","scheme":"bearer"}}"#));
        description.set("security", Json::literal(r#"[{"token":[]}]"#));
    }
    description.with("paths", paths).with("components", components)
}

/// A name that is fit for both an operation and a component, and that no other has.
fn unique(taken: &mut HashSet<String>, wanted: &str) -> String {
    let stem = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let mut id = stem.clone();
    let mut number = taken.len();
    while !taken.insert(id.clone()) {
        id = format!("{stem}_{number}");
        number += 1;
    }
    id
}
