//! The sentence that tells a model which servers are behind the meta-tools.

use portico_config::UpstreamConfig;

use crate::catalog::tool::shorten;

/// Some model APIs refuse a description of over 1,024 characters.
const MAX_LENGTH: usize = 700;
const MAX_PURPOSE_LENGTH: usize = 80;

/// Names the upstreams with their purposes if there is room, or else as many names as fit.
pub fn sentence(upstreams: &[&UpstreamConfig]) -> String {
    if upstreams.is_empty() {
        return "There are no servers.".into();
    }
    let described = upstreams.iter().map(|upstream| with_purpose(upstream)).collect::<Vec<_>>().join(", ");
    if described.len() <= MAX_LENGTH {
        return format!("Servers: {described}.");
    }
    let mut length = 0;
    let names = upstreams.iter().map(|upstream| upstream.name.as_str()).take_while(|name| {
        length += name.len() + ", ".len();
        length <= MAX_LENGTH
    });
    let names: Vec<_> = names.collect();
    match upstreams.len() - names.len() {
        0 => format!("Servers: {}.", names.join(", ")),
        others => format!("Servers: {} and {others} more.", names.join(", ")),
    }
}

fn with_purpose(UpstreamConfig { name, description, .. }: &UpstreamConfig) -> String {
    match description.as_deref().and_then(|text| text.trim().lines().next()) {
        Some(purpose) => format!("{name} ({})", shorten(purpose.trim_end_matches('.'), MAX_PURPOSE_LENGTH)),
        None => name.clone(),
    }
}
