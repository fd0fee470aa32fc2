//! `/mcps` for people and models.

use portico_config::{Launch, UpstreamConfig};
use portico_protocol::{Json, Object, printable};
use portico_upstream::directory::Section;

use super::{RestCaller, path_of};

const MAX_LINE: usize = 2000;

pub fn render(directory: &[Section], RestCaller { base_url, needs_token, .. }: &RestCaller) -> String {
    let token = if *needs_token { "-H \"Authorization: Bearer $TOKEN\" " } else { "" };
    let curl = |path: &str| format!("curl {token}{}", quoted(&format!("{base_url}{path}")));
    let mut text = String::from("# MCP servers\n");
    for section in directory {
        let UpstreamConfig { name, description, route, launch, .. } = &*section.upstream;
        text += &format!("\n## {name}\n\n");
        if let Some(description) = description {
            text += &format!("{}\n\n", printable(&description.replace('\n', " "), MAX_LINE));
        }
        text.extend(section.status.map(|status| format!("Status: {}.\n\n", status.replace('_', " "))));
        if *launch == Launch::RelayOnly {
            text += &format!("No tools. HTTP requests, such as git's, are relayed below `{route}/http/`.\n");
            continue;
        }
        let list = curl(&format!("{route}/tools"));
        text += &format!("Route: `{route}`. Tools: {}.\n\n    {list}\n", section.tools.len());
        // The block is indented rather than fenced, so that an upstream's text cannot end it.
        if let Some(tool) = section.tools.first().and_then(Json::object) {
            text += &format!("    {} -d {}\n", curl(&path_of(section, &tool)), quoted(&example(&tool)));
        }
    }
    text
}

/// The arguments that a tool requires, each with an empty value of its type.
fn example(tool: &Object) -> String {
    let schema = tool.object("inputSchema").unwrap_or_default();
    let properties = schema.object("properties").unwrap_or_default();
    let mut arguments = Object::new();
    let required = schema.get("required").and_then(Json::read::<Vec<String>>).unwrap_or_default();
    for name in required.iter().filter(|name| name.len() <= MAX_LINE).take(20) {
        let value = match properties.object(name).unwrap_or_default().string("type").as_deref() {
            Some("number" | "integer") => "0",
            Some("boolean") => "false",
            Some("array") => "[]",
            Some("object") => "{}",
            _ => r#""...""#,
        };
        arguments.push(name, Json::literal(value));
    }
    arguments.to_json().text().to_owned()
}

/// Quotes a text as one word for a POSIX shell.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
