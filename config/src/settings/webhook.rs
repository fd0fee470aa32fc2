//! The services to which the gateway posts: a rule's webhook, and `notify`.

use base64::{Engine, prelude::BASE64_STANDARD};
use portico_telemetry::Incident;
use url::Url;

use super::{Field, Table, credentials, declare::declare};
use crate::{Result, debug::debug_only, is_cleartext, value};

/// Standard Webhooks writes a key as this, followed by its bytes in base64.
const ENCODED_KEY_PREFIX: &str = "whsec_";
const USUAL_EVENTS: [Incident; 2] = [Incident::ApprovalRequested, Incident::ToolChanged];

/// Where requests are posted, and how they are signed.
#[derive(Clone, PartialEq, Eq)]
pub struct Webhook {
    /// The address. Its path may be a secret, as Slack's is.
    pub url: Url,
    /// The key of the signature.
    pub key: Option<Vec<u8>>,
}

debug_only!(Webhook {});

declare! {
    /// Which events are posted, and where.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Notify, read from (table) {
        /// The service that is told. A command that lacks its variables has none.
        webhook: Option<Webhook> { read: read_for_notify(table)?; }
        /// The address to post to, such as a Slack incoming webhook.
        url { shape: Text; part_of: webhook; }
        /// The key with which requests are signed.
        secret { shape: Text; part_of: webhook; }
        /// The events to post; approval_requested and tool_changed by default.
        events: Vec<Incident> {
            shape: List(&Text); read: table.get("events").map(|_| table.list("events", event)).transpose()?;
            default: USUAL_EVENTS.into();
        }
    }
}

fn event(name: &str) -> value::Parsed<Incident> {
    Incident::named(name).ok_or("a list of the journal's events, such as tool_changed")
}

fn read_for_notify(table: &Table<'_>) -> Result<Option<Webhook>> {
    // Whoever knows the address of an incoming webhook can post to its channel.
    credentials::conceal(table.get("url").ok_or_else(|| table.error("`notify` needs a `url`"))?)?;
    read(table, "events")
}

/// Reads `url` and `secret`. `payload` names what is sent there, for a warning.
pub(super) fn read(table: &Table<'_>, payload: &str) -> Result<Option<Webhook>> {
    let Some(address) = table.get("url") else { return Ok(None) };
    let secret = table.written("secret");
    secret.map(credentials::conceal).transpose()?;
    for field in [address].into_iter().chain(secret) {
        if !table.scope.serves && !field.expand()?.unset.is_empty() {
            return Ok(None);
        }
    }
    let url = address.parse(value::http_url)?;
    table.scope.secrets().consider_text("", url.as_str());
    if is_cleartext(&url) {
        table.scope.warn(address.warning(format_args!("would carry {payload} over plain HTTP; use https")));
    }
    Ok(Some(Webhook { url, key: secret.map(key).transpose()? }))
}

fn key(field: Field<'_>) -> Result<Vec<u8>> {
    field.parse(|text| {
        let key = match text.strip_prefix(ENCODED_KEY_PREFIX) {
            Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| "base64 after its `whsec_`")?,
            None => text.into(),
        };
        Some(key).filter(|key| !key.is_empty() && !field.node.is_null()).ok_or("a value, but it is empty")
    })
}
