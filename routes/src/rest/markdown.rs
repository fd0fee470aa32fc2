//! `/mcps` for people and models.

use portico_protocol::{Json, Object, printable};
use portico_upstream::directory::Section;

use super::path_of;

const MAX_LINE: usize = 2000;

pub fn render(directory: &[Section], base_url: &str, needs_token: bool) -> String {
    let curl = |path: &str| {
        format!(
            "curl {}{}",
            if needs_token { "-H \"Authorization: Bearer $TOKEN\" " } else { "" },
            quoted(&format!("{base_url}{path}"))
        )
    };
    let mut text = String::from("# MCP servers\n");
    for section in directory {
        let upstream = &section.upstream;
        text += &format!("\n## {}\n\n", upstream.name);
        text.extend(
            upstream
                .description
                .iter()
                .map(|description| format!("{}\n\n", printable(&description.replace('\n', " "), MAX_LINE))),
        );
        text.extend(section.status().map(|status| format!("Status: {}.\n\n", status.replace('_', " "))));
        text += &format!(
            "Route: `{}`. Tools: {}.\n\n    {}\n",
            upstream.route,
            section.tools.len(),
            curl(&format!("{}/tools", upstream.route))
        );
        // An indented block has no end that an upstream's text could supply.
        if let Some(tool) = section.tools.first().and_then(Json::object) {
            text += &format!("    {} -d {}\n", curl(&path_of(section, &tool)), quoted(&example(&tool)));
        }
    }
    text
}

/// The arguments that a tool requires, each with an empty value of its type.
fn example(tool: &Object) -> String {
    let schema = tool.object("inputSchema").unwrap_or_default();
    let (properties, mut arguments) = (schema.object("properties").unwrap_or_default(), Object::new());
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

/// One word for a POSIX shell.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
