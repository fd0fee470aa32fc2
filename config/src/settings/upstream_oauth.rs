//! The `oauth` key of an upstream.

use std::collections::BTreeMap;

use url::Url;

use super::{Field, Table, declare::declare};
use crate::{
    Remote, Result,
    address::is_cleartext,
    value::{self, Parsed},
};

const GRANTS: &[(&str, GrantType)] = &[
    ("authorization_code", GrantType::AuthorizationCode),
    ("client_credentials", GrantType::ClientCredentials),
];

/// The parameters that the gateway sets itself. A sign-in with other values would fail, or be unsafe.
const OWN_PARAMETERS: &[&str] =
    &["code_challenge", "code_challenge_method", "grant_type", "response_type", "state"];

declare! {
    /// The gateway as the OAuth client of an upstream. All that is left out is discovered.
    #[derive(Clone, PartialEq, Eq)]
    pub struct UpstreamOAuth, read from (table) {
        /// Whether a person signs in, or a secret is enough.
        grant: GrantType { one_of: GRANTS; default: GrantType::AuthorizationCode; }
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

/// How the gateway gets an upstream's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantType {
    /// A person signs in.
    AuthorizationCode,
    /// The client's secret is enough.
    ClientCredentials,
}

/// The fields without whose variables the upstream cannot start.
pub(super) fn credentials<'a>(upstream: &Table<'a>) -> Result<Vec<Field<'a>>> {
    let table = upstream.table("oauth")?;
    Ok(table.get("client_id").into_iter().chain(table.get("client_secret")).collect())
}

/// A bare `oauth:` counts, as `oauth: {}` does.
pub(super) fn read(upstream: &Table<'_>, remote: &Remote) -> Result<Option<UpstreamOAuth>> {
    let Some(field) = upstream.written("oauth") else { return Ok(None) };
    let oauth = UpstreamOAuth::read(&upstream.table("oauth")?)?;
    oauth.client_secret.iter().for_each(|secret| field.scope.secrets().add(secret));
    let problem = if is_cleartext(&remote.url) {
        "needs an https `url`, since a token must not cross the network in the clear"
    } else if remote.headers.contains_key(http::header::AUTHORIZATION) {
        "cannot go with an Authorization header, or with a user in the `url`"
    } else if oauth.client_secret.is_some() && oauth.client_id.is_none() {
        "has a `client_secret` but no `client_id`"
    } else if oauth.grant == GrantType::ClientCredentials && oauth.client_secret.is_none() {
        "needs a `client_id` and a `client_secret` for `grant: client_credentials`"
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
