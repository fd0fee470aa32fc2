//! The settings that flags and environment variables override.

use crate::{Config, Error, Sources, Transport, document::Entry, report::Place, variables::Variables};

/// Each variable with the key that it sets. The first that is set wins.
const SETTINGS: [(&str, &str); 8] = [
    ("PORTICO_LISTEN_ADDR", "listen_addr"),
    ("PORTICO_STATE_DIR", "state_dir"),
    ("PORTICO_SECRET_KEY", "secret_key"),
    ("SESSION_SECRET", "secret_key"),
    ("GATEWAY_BODY_LIMIT", "body_limit"),
    ("MCP_PUBLIC_URL", "public_url"),
    ("SERVER_TOOLNAME_SEPERATOR", "separator"),
    ("LOGGING", "log_level"),
];
const PORTS: [&str; 2] = ["GATEWAY_PORT", "PORT"];
const TOKENS: [&str; 4] =
    ["PORTICO_AUTH_TOKEN", "ALLOWED_TOKENS", "MCP_PROXY_SSE_ALLOWED_TOKENS", "ALLOWED_KEYS"];
const OTHER_CREDENTIALS: [&str; 5] =
    ["PORTICO_SECRET_KEY", "SESSION_SECRET", "PORTICO_REDIS_URL", "ADMIN_USERNAME", "ADMIN_PASSWORD"];

/// The variables that hold the gateway's own credentials.
pub fn credentials() -> impl Iterator<Item = &'static str> {
    TOKENS.into_iter().chain(OTHER_CREDENTIALS)
}

/// The keys that flags and variables set, strongest first.
pub fn overrides(sources: &Sources, variables: &Variables<'_>) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut set = |name, key, value: &str| entries.push(Entry::text(key, &Place::Setting(name), value));
    if sources.stdio {
        set("--stdio", "transport", "stdio");
    }
    if let Some(address) = &sources.listen {
        set("--listen", "listen_addr", address);
    }
    for (name, key) in SETTINGS {
        // An empty key is a secret that failed to arrive, so it goes on to be refused.
        let value = if key == "secret_key" { variables.get(name) } else { variables.non_empty(name) };
        match value {
            Some(size) if key == "body_limit" => set(name, key, &in_binary_units(size)),
            Some(value) => set(name, key, value),
            None => {}
        }
    }
    entries
}

/// The port that replaces the one in the file's `listen_addr`.
pub fn port(variables: &Variables<'_>) -> Result<Option<u16>, Error> {
    let Some((name, port)) = PORTS.into_iter().find_map(|name| Some((name, variables.non_empty(name)?)))
    else {
        return Ok(None);
    };
    port.trim().parse().map(Some).map_err(|_| Place::Setting(name).error("must be a port, from 0 to 65535"))
}

/// Refuses to serve HTTP where the operator needs, or believes they have, authentication.
pub fn refuse_unprotected(config: &Config, variables: &Variables<'_>) -> Result<(), Error> {
    if config.transport != Transport::Http {
        return Ok(());
    }
    if !config.listen_addr.ip().to_canonical().is_loopback() {
        return Err(Error::new(format_args!(
            "cannot listen on {}: Portico has no authentication, so it serves loopback addresses only",
            config.listen_addr
        )));
    }
    let token = TOKENS.into_iter().find(|name| variables.non_empty(name).is_some());
    let oauth = Some("MCP_OAUTH_ENABLED").filter(|name| variables.get(name).is_some_and(is_affirmative));
    match token.or(oauth) {
        Some(name) => Err(Error::new(format_args!(
            "{name} is set, but Portico has no authentication and would not enforce it; \
             unset it to serve loopback clients without any"
        ))),
        None => Ok(()),
    }
}

/// Whether a variable's value switches something on.
pub fn is_affirmative(value: &str) -> bool {
    ["true", "1", "yes", "on"].iter().any(|word| value.trim().eq_ignore_ascii_case(word))
}

/// `GATEWAY_BODY_LIMIT` follows the Node.js convention, in which `1kb` is 1024 bytes.
fn in_binary_units(size: &str) -> String {
    size.to_ascii_lowercase().replace("kb", "kib").replace("mb", "mib").replace("gb", "gib")
}
