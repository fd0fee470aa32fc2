//! The settings that flags and environment variables override.

use std::sync::LazyLock;

use super::{
    Config,
    declare::{Key, Shape},
};
use crate::{
    Result, Sources,
    document::{Entry, Node, Value},
    report::Location,
    variables::Variables,
};

/// The names that other gateways use, each with the key that it sets. `PORTICO_<KEY>` wins over them.
const ALIASES: [(&str, &str); 6] = [
    ("SESSION_SECRET", "secret_key"),
    ("GATEWAY_BODY_LIMIT", "body_limit"),
    ("MCP_PUBLIC_URL", "public_url"),
    ("SERVER_TOOLNAME_SEPERATOR", "separator"),
    ("TOOLS_FOLDER", "tools_dir"),
    ("LOGGING", "log_level"),
];
/// These have no `PORTICO_<KEY>`. They hold entries or commas, or have the variables that the manual names.
const WITHOUT_VARIABLE: [&str; 5] = ["login", "password", "password_hash", "values", "patterns"];
const PORTS: [&str; 2] = ["GATEWAY_PORT", "PORT"];
/// Each of these variables holds tokens with full access, separated by commas.
pub const TOKEN_LISTS: [&str; 3] = ["ALLOWED_TOKENS", "MCP_PROXY_SSE_ALLOWED_TOKENS", "ALLOWED_KEYS"];
const OTHER_CREDENTIALS: [&str; 7] = [
    "PORTICO_AUTH_TOKEN",
    "PORTICO_NOTIFY_SECRET",
    "PORTICO_SECRET_KEY",
    "SESSION_SECRET",
    "PORTICO_REDIS_URL",
    "ADMIN_USERNAME",
    "ADMIN_PASSWORD",
];
/// Each of these holds headers for a trace collector, as `name=value` pairs separated by commas.
pub const HEADER_LISTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];

/// The variables that hold the gateway's own credentials.
pub fn credentials() -> impl Iterator<Item = &'static str> {
    TOKEN_LISTS.into_iter().chain(HEADER_LISTS).chain(OTHER_CREDENTIALS)
}

/// The variables that turn authentication on.
pub fn authentication() -> impl Iterator<Item = &'static str> {
    TOKEN_LISTS.into_iter().chain(["PORTICO_AUTH_TOKEN", "OAUTH_ISSUER", "PORTICO_OAUTH_ISSUER"])
}

/// Whether a variable sets something in the gateway, other than where its config file is.
pub fn is_setting(name: &str) -> bool {
    let others = ["ENABLE_ADMIN_UI", "MCP_OAUTH_ENABLED", "OAUTH_JWKS_URI"];
    let named = credentials().chain(authentication()).chain(PORTS).chain(ALIASES.map(|(name, _)| name));
    named.chain(others).any(|known| known == name)
        || SETTINGS.iter().any(|setting| setting.variable == name)
        // The retry settings for each kind of upstream.
        || name.contains("_TOOL_CALL")
}

/// A variable such as `PORTICO_SESSIONS` or `PORTICO_ADMIN_TERMINAL`, and the key that it sets.
struct Setting {
    variable: String,
    /// The top-level key that holds it, if it is not one itself.
    parent: Option<&'static str>,
    key: &'static Key,
}

static SETTINGS: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let has_variable = |key: &&Key| !WITHOUT_VARIABLE.contains(&key.name);
    let mut settings = Vec::new();
    for top in Config::KEYS.iter().filter(has_variable) {
        let (parent, members) = match top.shape {
            Shape::Nested(members) => (Some(top.name), members),
            _ => (None, std::slice::from_ref(top)),
        };
        for key in members.iter().filter(has_variable) {
            if !matches!(key.shape, Shape::Map(_) | Shape::Nested(_) | Shape::List(Shape::Nested(_))) {
                let words: Vec<_> = ["portico"].into_iter().chain(parent).chain([key.name]).collect();
                settings.push(Setting { variable: words.join("_").to_ascii_uppercase(), parent, key });
            }
        }
    }
    settings
});

/// The keys that flags and variables set, strongest first. A map holds only the members that are overridden.
pub fn overrides(sources: &Sources, variables: &Variables<'_>) -> Vec<Entry> {
    let mut entries = Vec::new();
    if sources.stdio {
        entries.push(Entry::text("transport", &Location::Setting("--stdio"), "stdio"));
    }
    if let Some(address) = &sources.listen {
        entries.push(Entry::text("listen_addr", &Location::Setting("--listen"), address));
    }
    // An empty secret is one that failed to arrive, so it goes on to be refused.
    let value_of = |name, key| match key {
        "secret_key" | "auth_token" => variables.get(name),
        _ => variables.non_empty(name),
    };
    for Setting { variable, parent, key } in SETTINGS.iter() {
        let Some(text) = value_of(variable.as_str(), key.name) else { continue };
        let location = Location::Setting(variable);
        let entry = entry_of(key, &location, text);
        match parent.map(|parent| (parent, entries.iter_mut().find(|entry| *entry.key == *parent))) {
            None => entries.push(entry),
            Some((_, Some(Entry { node: Node { value: Value::Map(members), .. }, .. }))) => {
                members.push(entry)
            }
            Some((parent, _)) => entries.push(Entry::new(parent, &location, Value::Map(vec![entry]))),
        }
    }
    for (name, key) in ALIASES {
        let Some(text) = value_of(name, key) else { continue };
        let text = if key == "body_limit" { in_binary_units(text) } else { text.to_owned() };
        entries.push(Entry::text(key, &Location::Setting(name), &text));
    }
    entries
}

fn entry_of(key: &Key, location: &Location, text: &str) -> Entry {
    match (&key.shape, switch("", text)) {
        (Shape::List(_), _) => {
            Entry::list(key.name, location, text.split(',').map(str::trim).filter(|item| !item.is_empty()))
        }
        (Shape::Switch, Ok(is_on)) => Entry::text(key.name, location, &is_on.to_string()),
        // A switch that is neither on nor off is refused when its key is read.
        _ => Entry::text(key.name, location, text),
    }
}

/// The port that replaces the one in the file's `listen_addr`.
pub fn port(variables: &Variables<'_>) -> Result<Option<u16>> {
    // Kubernetes and Docker's links set `<SERVICE>_PORT` to an address, so a Service called `gateway` sets ours.
    let is_link =
        |value: &&str| ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    let chosen = |name| {
        let value = variables.non_empty(name)?;
        let in_dotenv =
            || variables.dotenv.get(name).map(String::as_str).filter(|port| !port.trim().is_empty());
        Some((name, [Some(value), in_dotenv()].into_iter().flatten().find(|value| !is_link(value))?))
    };
    let Some((name, port)) = PORTS.into_iter().find_map(chosen) else { return Ok(None) };
    let port = port.trim().parse().map(Some);
    port.map_err(|_| Location::Setting(name).error("must be a port, from 0 to 65535"))
}

/// Refuses a credential that still names a variable, as `TOKEN=$OTHER` in a `.env` does. Anyone could guess it.
pub fn refuse_unexpanded(location: &Location, credential: &str) -> Result<()> {
    let text = credential.trim();
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    let is_enclosed = |(start, end): (&str, &str)| text.starts_with(start) && text.ends_with(end);
    if text.strip_prefix('$').is_some_and(is_name)
        || text.starts_with("$env:")
        || text.strip_prefix('%').and_then(|rest| rest.strip_suffix('%')).is_some_and(is_name)
        || [("${", "}"), ("$(", ")"), ("{{", "}}")].into_iter().any(is_enclosed)
    {
        return Err(location.error(
            "this credential is a placeholder that nothing has filled in; .env and the environment are taken as written",
        ));
    }
    Ok(())
}

/// Parses a variable that is on or off. Any other value is an error, since a guess could leave the gateway open.
pub fn switch(name: &'static str, value: &str) -> Result<bool> {
    let is_negative = ["false", "0", "no", "off"].iter().any(|word| value.trim().eq_ignore_ascii_case(word));
    (is_negative || is_affirmative(value))
        .then_some(!is_negative)
        .ok_or_else(|| Location::Setting(name).error("must be true or false"))
}

/// Whether a variable's value switches something on.
pub fn is_affirmative(value: &str) -> bool {
    ["true", "1", "yes", "on"].iter().any(|word| value.trim().eq_ignore_ascii_case(word))
}

/// `GATEWAY_BODY_LIMIT` follows the Node.js convention, in which `1kb` is 1024 bytes.
fn in_binary_units(size: &str) -> String {
    size.to_ascii_lowercase().replace("kb", "kib").replace("mb", "mib").replace("gb", "gib")
}
