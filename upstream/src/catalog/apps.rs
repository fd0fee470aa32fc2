//! MCP Apps behind one endpoint.
//!
//! A tool names its App by a `ui://` URI. Where that would lead to another upstream, clients get an [alias](super::alias).

use portico_protocol::{Json, Object};

use super::alias::{alias, parse_alias};

const SCHEME: &str = "ui://";
/// The members of `_meta` that name an App, besides `ui.resourceUri`.
const OLDER_KEYS: [&str; 2] = ["ui/resourceUri", "openai/outputTemplate"];
/// Claude derives a domain with this ending from the URL that its user typed, and refuses an App that names another.
const DERIVED_DOMAIN: &str = ".claudemcpcontent.com";

pub fn is_app(uri: &str) -> bool {
    uri.starts_with(SCHEME)
}

/// The alias for an upstream's App, if the App's own URI would lead elsewhere. A URI that looks like an alias
/// already, as those of another gateway do, always gets one.
pub fn alias_unless_owned(upstream: &str, uri: &str, owner: Option<&str>) -> Option<String> {
    let leads_elsewhere = owner.is_some_and(|owner| owner != upstream) || parse_alias(uri).is_some();
    (is_app(uri) && leads_elsewhere).then(|| alias(upstream, uri))
}

/// The URIs of the Apps that a tool or a result names in its `_meta`.
pub fn named_by(holder: &Object) -> Vec<String> {
    let Some(meta) = holder.get("_meta").filter(|meta| may_concern_apps(meta)).and_then(Json::object) else {
        return Vec::new();
    };
    let ui = meta.object("ui").unwrap_or_default();
    let uris = [ui.string("resourceUri")].into_iter().chain(OLDER_KEYS.map(|key| meta.string(key)));
    uris.flatten().filter(|uri| is_app(uri)).map(Into::into).collect()
}

/// A quick look at the text, which spares most results from being parsed.
fn may_concern_apps(value: &Json) -> bool {
    value.text().contains("\"ui")
}

/// Returns the URI to show in place of an upstream's own, or `None` to keep that.
pub type Rename<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Whether [`rewrite_result`] could change anything.
pub fn may_be_in(result: &Object) -> bool {
    result.iter().any(|(key, value)| match key {
        "_meta" => may_concern_apps(value),
        "content" | "contents" | "messages" => {
            value.may_have_uri()
                && (may_concern_apps(value)
                    || value.text().contains("skill:")
                    || value.text().contains("SKILL.md"))
        }
        _ => false,
    })
}

/// Renames the Apps and other resources in the result of a call, a prompt or a read, and removes the domains that would be wrong.
pub fn rewrite_result(result: &mut Object, rename: Rename<'_>) {
    rewrite_meta(result, rename);
    for key in ["content", "contents", "messages"] {
        let Some(given) = result.get(key).and_then(Json::items) else { continue };
        let items: Vec<_> =
            given.iter().map(|item| edited(item, |block| rewrite_block(block, rename))).collect();
        if items != given {
            result.set(key, Json::array(items));
        }
    }
}

/// A prompt's message holds a block as its `content`, and a block holds a resource as its `resource`.
fn rewrite_block(block: &mut Object, rename: Rename<'_>) {
    let rewrite_resource = |resource: &mut Object| {
        rewrite_uri(resource, "uri", rename);
        rewrite_meta(resource, rename);
    };
    let rewrite_content = |content: &mut Object| {
        rewrite_resource(content);
        edit_member(content, "resource", rewrite_resource);
    };
    rewrite_content(block);
    edit_member(block, "content", rewrite_content);
}

/// Renames the Apps in an object's `_meta`, and removes a domain there that would be wrong.
pub fn rewrite_meta(holder: &mut Object, rename: Rename<'_>) {
    if !holder.get("_meta").is_some_and(may_concern_apps) {
        return;
    }
    edit_member(holder, "_meta", |meta| {
        OLDER_KEYS.into_iter().for_each(|key| rewrite_uri(meta, key, rename));
        edit_member(meta, "ui", |ui| {
            rewrite_uri(ui, "resourceUri", rename);
            if ui.string("domain").is_some_and(|domain| domain.contains(DERIVED_DOMAIN)) {
                ui.take("domain");
            }
        });
    });
}

fn rewrite_uri(holder: &mut Object, key: &'static str, rename: Rename<'_>) {
    if let Some(renamed) = holder.string(key).and_then(|uri| rename(&uri)) {
        holder.set(key, renamed);
    }
}

fn edit_member(holder: &mut Object, key: &'static str, edit: impl FnOnce(&mut Object)) {
    if let Some(member) = holder.get(key) {
        holder.set(key, edited(member, edit));
    }
}

/// Applies an edit to an object. The object keeps its bytes if the edit changes nothing.
pub(super) fn edited(value: &Json, edit: impl FnOnce(&mut Object)) -> Json {
    let Some(given) = value.object() else { return value.clone() };
    let mut members = given.clone();
    edit(&mut members);
    if members == given { value.clone() } else { members.into() }
}
