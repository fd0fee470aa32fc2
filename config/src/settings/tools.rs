//! The keys under an upstream's `tools`.

use std::collections::BTreeMap;

use portico_protocol::{Object, glob, meta};

use super::{Field, Table, declare::declare};
use crate::{Result, value};

declare! {
    /// How an upstream's tools are filtered and presented. Tools go by the upstream's own names, and in a
    /// pattern `*` is any run of characters.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct ToolRules, read from (table, upstream: &str) {
        /// Only tools that match a pattern are shown; it must not be empty.
        allow: Vec<String> { shape: List(&Text); read: allow(table)?; }
        /// Patterns of tools to hide.
        deny: Vec<String> { shape: List(&Text); each: value::pattern; }
        /// The whole name that clients see, by tool.
        rename: ByTool { shape: Map(&Text); read: by_tool(table, "rename", |name| name.parse(value::name))?; }
        /// Another description, by tool.
        describe: ByTool {
            shape: Map(&Text); read: by_tool(table, "describe", |text| text.lenient_text(upstream))?;
        }
        /// Another title, by tool.
        title: ByTool {
            shape: Map(&Text); read: by_tool(table, "title", |text| text.lenient_text(upstream))?;
        }
        /// The longest description in characters; 0 is no limit.
        max_description: Option<usize> { shape: Count; parse: value::cap; default: None; }
        /// Leave annotations out.
        strip_annotations: bool { shape: Switch; parse: value::boolean; default: false; }
        /// Leave outputSchema out.
        strip_output_schema: bool { shape: Switch; parse: value::boolean; default: false; }
    }
}

type ByTool = BTreeMap<String, String>;

impl ToolRules {
    /// Whether `allow` and `deny` let a tool of this original name through, if it has no tags.
    pub fn shows(&self, tool: &str) -> bool {
        self.shows_listed(tool, &Object::new())
    }

    /// The same for a tool with this definition. An empty `allow` lets all through.
    pub fn shows_listed(&self, tool: &str, definition: &Object) -> bool {
        let matches = |pattern: &String| Self::matches(pattern, tool, definition);
        (self.allow.is_empty() || self.allow.iter().any(matches)) && !self.deny.iter().any(matches)
    }

    /// Whether a pattern matches a tool's name, or as `tag:NAME` one of the tags of its operation.
    pub fn matches(pattern: &str, tool: &str, definition: &Object) -> bool {
        let tags = || definition.object("_meta")?.get(meta::TAGS)?.read::<Vec<String>>();
        let has_tag = |wanted| tags().into_iter().flatten().any(|tag| glob::matches(wanted, &tag));
        glob::matches(pattern, tool) || pattern.strip_prefix("tag:").is_some_and(has_tag)
    }
}

fn allow(table: &Table<'_>) -> Result<Vec<String>> {
    let allow = table.list("allow", value::pattern)?;
    if let Some(field) = table.written("allow").filter(|_| allow.is_empty()) {
        return Err(field.error(r#"is empty; write `allow: ["*"]` for all tools, or `deny: ["*"]` for none"#));
    }
    Ok(allow)
}

fn by_tool(table: &Table<'_>, key: &str, read: impl Fn(Field<'_>) -> Result<String>) -> Result<ByTool> {
    let fields = table.table(key)?.fields.into_iter().filter(|field| !field.node.is_null());
    fields.map(|field| Ok((field.key.to_owned(), read(field)?))).collect()
}
