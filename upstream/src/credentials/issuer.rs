//! Choosing an upstream's issuer, and reading its metadata.

use portico_oauth::{IssuerError, Metadata};
use portico_protocol::printable;
use serde_json::json;
use url::Url;

use super::{discovery::ProtectedResource, error::SignInError};

/// What Entra ID's multi-tenant endpoints write instead of a tenant.
const ANY_TENANT: &str = "{tenantid}";

/// Whether `name` is the issuer that calls itself `issuer`, letter for letter but for any one tenant.
pub fn is_issuer(issuer: &str, name: &str) -> bool {
    let is_tenant = |text: &str| {
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    // Only a whole segment of the path may vary, so that no host can stand for another.
    let is_in_path = |before: &str| before.ends_with('/') && before.matches('/').count() > 2;
    let tenant = || {
        let (before, after) = issuer.split_once(ANY_TENANT).filter(|(before, _)| is_in_path(before))?;
        name.strip_prefix(before)?.strip_suffix(after)
    };
    issuer == name || tenant().is_some_and(is_tenant)
}

/// A last slash makes no difference to where metadata is, and resources and their issuers often disagree on it.
fn describes(own_name: &str, wanted: &str) -> bool {
    is_issuer(own_name.trim_end_matches('/'), wanted.trim_end_matches('/'))
}

fn have_one_origin(one: &str, other: &str) -> bool {
    matches!((Url::parse(one), Url::parse(other)), (Ok(one), Ok(other)) if one.origin() == other.origin())
}

/// The metadata of the configured issuer, or else of the first that the upstream has `named`, or else of the
/// upstream itself.
pub async fn metadata(resource: &ProtectedResource, named: &[&str]) -> Result<Metadata, SignInError> {
    let ProtectedResource { remote, settings, .. } = resource;
    if let Some(configured) = &settings.issuer {
        return match tenant_metadata(configured, named).await {
            Some(metadata) => Ok(metadata),
            None => fetch(configured, configured).await.map_err(with_advice),
        };
    }
    if let Some(first) = named.first() {
        resource.trusted_url("the issuer", first)?;
        return fetch(first, first).await.map_err(with_advice);
    }
    let origin = remote.url.origin().ascii_serialization();
    fetch(&origin, &origin).await.or_else(|error| match error {
        IssuerError::NoMetadata(_) if settings.assume_pkce => Ok(default_endpoints(&origin)),
        IssuerError::Misnamed { .. } => Err(with_advice(error)),
        _ => {
            let text = format!(
                "the upstream names no issuer, and is not one itself ({error}); set its `oauth.issuer`, or \
                 `oauth.assume_pkce` if it has /authorize and /token without metadata"
            );
            Err(SignInError::Metadata(text, error.into()))
        }
    })
}

/// The metadata at `url`, which must describe `issuer`.
async fn fetch(url: &str, issuer: &str) -> Result<Metadata, IssuerError> {
    Metadata::of_issuer(url, |own_name| describes(own_name, issuer), Ok).await
}

/// Atlassian names a path at the issuer's host, whose metadata has the issuer's name and endpoints of its own.
/// The upstream chose that path, so the document counts only if it sends nothing to another host.
async fn tenant_metadata(issuer: &str, named: &[&str]) -> Option<Metadata> {
    if named.iter().any(|name| describes(name, issuer)) {
        return None;
    }
    let tenant = named.iter().find(|name| have_one_origin(name, issuer))?;
    let metadata = fetch(tenant, issuer).await.ok()?;
    let names = ["authorization_endpoint", "token_endpoint", "registration_endpoint", "revocation_endpoint"];
    let mut endpoints = names.into_iter().filter_map(|name| metadata.text(name));
    endpoints.all(|endpoint| have_one_origin(endpoint, issuer)).then_some(metadata)
}

fn with_advice(error: IssuerError) -> SignInError {
    let mut text = error.to_string();
    if let IssuerError::Misnamed { found, .. } = &error {
        let found = printable(found, 300);
        text += &format!("; if that is the right issuer, set the upstream's `oauth.issuer` to {found}");
    }
    SignInError::Metadata(text, error.into())
}

/// Where revision 2025-03-26 has the endpoints of a server that publishes no metadata.
fn default_endpoints(origin: &str) -> Metadata {
    Metadata(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "token_endpoint_auth_methods_supported": ["none", "client_secret_post"],
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_stands_for_one_segment_of_the_path() {
        let issuer = "https://id.example/{tenantid}/v2.0";
        assert!(is_issuer(issuer, "https://id.example/organizations/v2.0"));
        for other in
            ["https://id.example/a/b/v2.0", "https://id.example//v2.0", "https://other.example/a/v2.0"]
        {
            assert!(!is_issuer(issuer, other), "{other}");
        }
        assert!(!is_issuer("https://{tenantid}/v2.0", "https://other.example/v2.0"));
    }
}
