//! The `oauth` key of an upstream.

use std::collections::BTreeMap;

use url::Url;

use super::{Field, Table, declare::declare};
use crate::{
    Config, Remote, Result, Transport,
    address::is_cleartext,
    value::{self, Parsed},
};

const GRANTS: &[(&str, GrantType)] = &[
    ("authorization_code", GrantType::AuthorizationCode),
    ("client_credentials", GrantType::ClientCredentials),
    ("token_exchange", GrantType::TokenExchange),
];

/// The parameters that the gateway sets itself. A sign-in with other values would fail, or be unsafe.
const OWN_PARAMETERS: &[&str] =
    &["code_challenge", "code_challenge_method", "grant_type", "response_type", "state"];

declare! {
    /// The gateway as the OAuth client of an upstream. All that is left out is discovered.
    #[derive(Clone, PartialEq, Eq)]
    pub struct UpstreamOAuth, read from (table) {
        /// Whether a person signs in, a secret is enough, or each caller's token is exchanged.
        grant: GrantType { one_of: GRANTS; default: GrantType::AuthorizationCode; }
        /// Each caller signs in for themselves.
        per_caller: bool { shape: Switch; parse: value::boolean; default: false; }
        /// A client that is registered at the issuer; otherwise Portico registers itself.
        client_id: Option<String> { shape: Text; parse: value::text; }
        /// That client's secret.
        client_secret: Option<String> { shape: Text; parse: value::text; }
        /// A client ID metadata document, for an issuer that takes them.
        client_metadata_url: Option<String> { shape: Text; parse: client_metadata_url; }
        /// The issuer to use, whichever one the upstream names.
        issuer: Option<String> { shape: Text; parse: issuer; }
        /// What to ask for, in place of what the upstream suggests.
        scopes: Vec<String> { shape: List(&Text); each: value::scope_name; }
        /// Further parameters for the issuer, such as access_type: offline.
        authorize_params: BTreeMap<String, String> { shape: Map(&Text); read: authorize_params(table)?; }
        /// The resource to ask for, in place of the upstream's own; empty sends none.
        resource: Option<String> {
            shape: Text; read: table.get("resource").map(|it| it.parse(value::text)).transpose()?;
        }
        /// For an issuer that has PKCE and does not list it.
        assume_pkce: bool { shape: Switch; parse: value::boolean; default: false; }
        /// Where portico login has the browser sent back to.
        redirect_uri: Option<Url> { shape: Text; parse: redirect_uri; }
    }
}

impl UpstreamOAuth {
    /// Whether each caller has tokens of their own.
    pub fn varies_by_caller(&self) -> bool {
        self.per_caller || self.exchanges_tokens()
    }

    /// Whether a caller's token comes in exchange for the one that they called with.
    pub fn exchanges_tokens(&self) -> bool {
        self.grant == GrantType::TokenExchange
    }
}

/// How the gateway gets an upstream's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantType {
    /// A person signs in.
    AuthorizationCode,
    /// The client's secret is enough.
    ClientCredentials,
    /// The caller's token from the outside issuer is traded for one to the upstream (RFC 8693).
    TokenExchange,
}

/// The fields without whose variables the upstream cannot start.
pub(super) fn credentials<'a>(upstream: &Table<'a>) -> Result<Vec<Field<'a>>> {
    let table = upstream.table("oauth")?;
    Ok(table.get("client_id").into_iter().chain(table.get("client_secret")).collect())
}

/// A bare `oauth:` counts, as `oauth: {}` does.
pub(super) fn read(upstream: &Table<'_>, remote: &Remote, gateway: &Config) -> Result<Option<UpstreamOAuth>> {
    let Some(field) = upstream.written("oauth") else { return Ok(None) };
    let oauth = UpstreamOAuth::read(&upstream.table("oauth")?)?;
    let outside = gateway.access.oauth.as_ref().filter(|oauth| oauth.login.is_none());
    let authenticates = field.scope.serves && gateway.transport == Transport::Http;
    let authorization = http::header::AUTHORIZATION;
    oauth.client_secret.iter().for_each(|secret| field.scope.secrets().add(secret));
    let problem = if remote.urls().any(is_cleartext) {
        "needs an https `url`, since a token must not cross the network in the clear"
    } else if remote.headers.contains_key(&authorization)
        || remote.caller_headers.names().any(|it| *it == authorization)
    {
        "cannot go with an Authorization header, or with a user in the `url`"
    } else if oauth.client_secret.is_some() && oauth.client_id.is_none() {
        "has a `client_secret` but no `client_id`"
    } else if oauth.grant == GrantType::ClientCredentials && oauth.client_secret.is_none() {
        "needs a `client_id` and a `client_secret` for `grant: client_credentials`"
    } else if oauth.grant == GrantType::ClientCredentials && oauth.per_caller {
        "cannot have `per_caller` with `grant: client_credentials`, whose token is the same for all"
    } else if oauth.exchanges_tokens() && (oauth.client_id.is_none() || oauth.issuer.is_none()) {
        // A caller's token opens the gateway, so the upstream must not choose where it is sent.
        "needs a `client_id` and an `issuer` for `grant: token_exchange`"
    } else if oauth.exchanges_tokens() && authenticates && outside.is_none() {
        "has `grant: token_exchange`, which needs callers with an outside issuer's tokens; set the top-level `oauth`"
    } else {
        return Ok(Some(oauth));
    };
    Err(field.error(problem))
}

/// A parameter that is left empty is not sent.
fn authorize_params(oauth: &Table<'_>) -> Result<BTreeMap<String, String>> {
    let parameter = |field: Field<'_>| match field.key {
        "scope" => Err(field.error("cannot be in `authorize_params`; set `oauth.scopes`")),
        key @ ("client_id" | "client_secret" | "redirect_uri" | "resource") => {
            Err(field.error(format_args!("cannot be in `authorize_params`; set `oauth.{key}`")))
        }
        key if OWN_PARAMETERS.contains(&key) => {
            Err(field.error("cannot be in `authorize_params`, since the gateway sets it"))
        }
        key => Ok((key.to_owned(), if field.node.is_null() { String::new() } else { field.text()? })),
    };
    oauth.table("authorize_params")?.fields.into_iter().map(parameter).collect()
}

/// This URL and the issuer's are compared as text, so they are kept as they were written.
fn client_metadata_url(text: &str) -> Parsed<String> {
    let url = value::http_url(text).ok().filter(|url| url.scheme() == "https" && url.path() != "/");
    url.map(|_| text.to_owned()).ok_or("an https URL with a path")
}

fn issuer(text: &str) -> Parsed<String> {
    let url = value::http_url(text).ok().filter(|url| !is_cleartext(url));
    url.map(|_| text.to_owned()).ok_or("an https URL")
}

fn redirect_uri(text: &str) -> Parsed<Url> {
    let url = value::http_url(text).ok().filter(|url| !is_cleartext(url) && url.fragment().is_none());
    url.ok_or("an https URL, or an http one on loopback, with no fragment")
}
