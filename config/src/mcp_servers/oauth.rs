//! A server's OAuth settings, which Claude Code, Cursor, Gemini CLI and Codex each spell in their own way.

use super::{server::URLS, values::Translator};
use crate::{
    UpstreamOAuth,
    document::{Entry, Node, Value},
    report::quoted,
    settings::{Field, Table},
    value,
};

/// The keys of an entry that [`entry`] reads: the object, Cursor's name for it, and two that Codex has beside it.
pub const KEYS: [&str; 4] = ["oauth", "auth", "scopes", "oauth_resource"];

/// Whether a file of any form has an upstream that signs in, whose tokens any command may need.
pub fn has_upstream_oauth(node: &Node) -> bool {
    match &node.value {
        Value::Map(entries) => {
            let has = |keys: &[&str]| entries.iter().any(|entry| keys.contains(&&*entry.key));
            has(&KEYS) && has(&URLS) || entries.iter().any(|entry| has_upstream_oauth(&entry.node))
        }
        Value::List(items) => items.iter().any(has_upstream_oauth),
        Value::Text(_) | Value::Null(_) => false,
    }
}

/// The settings in Portico's keys, unless they are switched off or the server has a credential already.
pub fn entry(server: &Table<'_>, headers: &[Entry], values: Translator<'_>) -> Option<Entry> {
    let cursors = server.get("auth").filter(|field| field.node.get("CLIENT_ID").is_some());
    let object = server.get("oauth").or(cursors);
    let mut fields = object.map_or(Some(Vec::new()), |field| Some(field.table().ok()?.fields))?;
    fields.extend(server.get("scopes"));
    fields.extend(server.get("oauth_resource").map(|field| Field { key: "resource", ..field }));
    let location = object.or(fields.first().copied())?.location();

    let has_credential = headers.iter().any(|header| header.key.eq_ignore_ascii_case("authorization"));
    let is_off = |field: &Field<'_>| field.key == "enabled" && field.parse(value::boolean) == Ok(false);
    // Dropping these would have every caller use that one credential. The upstream is refused instead.
    let is_personal = |field: &Field<'_>| match &*plain(field.key) {
        "percaller" => field.parse(value::boolean) != Ok(false),
        "grant" => field.text().is_ok_and(|grant| grant.trim() == "token_exchange"),
        _ => false,
    };
    if has_credential && !fields.iter().any(is_personal) || fields.iter().any(is_off) {
        return None;
    }
    let mut members = Vec::<Entry>::new();
    for field in fields.into_iter().filter(|field| field.key != "enabled" && !field.node.is_null()) {
        match member(field, values) {
            Some(member) if members.iter().all(|earlier| earlier.key != member.key) => members.push(member),
            Some(_) => {}
            None => {
                let problem = format!("Portico ignores {} in `oauth`", quoted(field.key));
                field.scope.warn(field.location().warning(problem).about(&values.server.name));
            }
        }
    }
    Some(Entry::new("oauth", location, Value::Map(members)))
}

/// A key without the differences between `client_id`, `clientId` and `CLIENT_ID`.
fn plain(key: &str) -> String {
    key.replace('_', "").to_ascii_lowercase()
}

fn member(field: Field<'_>, values: Translator<'_>) -> Option<Entry> {
    match (&*plain(field.key), field.node.as_text()) {
        // The client was registered at its issuer with this address.
        ("callbackport", Some(port)) => {
            Some(Entry::text("redirect_uri", field.location(), &format!("http://localhost:{port}/callback")))
        }
        ("scopes" | "scope", Some(scopes)) => {
            Some(Entry::list("scopes", field.location(), scopes.split_whitespace()))
        }
        (written, _) => {
            let key = UpstreamOAuth::KEYS.iter().find(|key| plain(key.name) == written)?;
            Some(values.entry(key.name, field.node))
        }
    }
}
