//! The authorization server: what its metadata promises, and whether its endpoints are there.

use http::{Method, StatusCode, header};
use portico_oauth::{IssuerError, MAX_DOCUMENT, Metadata, is_confidential, read_body};
use portico_protocol::headers::JSON;
use reqwest::Url;
use serde_json::Value;

use super::{Probe, Report, Step, address, endpoint::answer};

/// The alternative fix for most of an outside issuer's shortcomings.
const OR_USE_LOGIN: &str = "or replace `oauth` with `login.oidc`, so that the gateway is the issuer.";

pub async fn check(Probe { url, .. }: &Probe, issuer: &str, report: &mut Report) -> Result<(), Step> {
    let metadata = Metadata::of_issuer(issuer, |name| name == issuer, Ok).await.map_err(|error| {
        let is_own = Url::parse(issuer).is_ok_and(|issuer| issuer.origin() == url.origin());
        let fix = if matches!(error, IssuerError::Misnamed { .. }) {
            "Set `oauth.issuer` to exactly that name, with or without its last slash."
        } else if is_own {
            "Have the proxy pass /.well-known/oauth-authorization-server, and all below it, to the gateway."
        } else {
            "Check `oauth.issuer`, and that the issuer is up and serves its metadata to anyone."
        };
        match &error {
            IssuerError::Fetch(error) => Step::unanswered("issuer", error, fix),
            _ => Step::fail("issuer", error, fix),
        }
    })?;
    endpoint(&metadata, "authorization_endpoint")?;
    let token_endpoint = endpoint(&metadata, "token_endpoint")?;
    if metadata.list("grant_types_supported").is_some_and(|grants| !grants.contains(&"authorization_code")) {
        let fix = format!("Turn it on at the issuer, {OR_USE_LOGIN}");
        return Err(Step::fail("issuer", "the issuer lacks the authorization_code grant", fix));
    }
    report.add(Step::ok("issuer", format_args!("{issuer} describes itself")));

    // Only the person's browser goes to the authorization endpoint, so that one may be private.
    let mut origins = vec![url.origin()];
    let called = ["issuer", "token_endpoint", "registration_endpoint"].map(|name| metadata.url(name));
    for location in called.into_iter().flatten() {
        if !origins.contains(&location.origin()) {
            origins.push(location.origin());
            report.add(address::check("issuer_address", &location, &address::resolve(&location).await));
        }
    }
    report.add(pkce(&metadata));
    report.add(registration(&metadata).await.unwrap_or_else(|failed| failed));
    report.add(exchange(&token_endpoint).await.unwrap_or_else(|failed| failed));
    if metadata.list("grant_types_supported").is_some_and(|grants| !grants.contains(&"refresh_token")) {
        let detail =
            "the issuer lacks the refresh_token grant, so people sign in again whenever a token expires";
        report.add(Step::warn("refresh", detail, format_args!("Turn it on at the issuer, {OR_USE_LOGIN}")));
    }
    Ok(())
}

fn endpoint(metadata: &Metadata, name: &str) -> Result<Url, Step> {
    let url = metadata.url(name).ok_or_else(|| {
        let fix = format!("Use an issuer at which people can sign in, {OR_USE_LOGIN}");
        Step::fail("issuer", format_args!("the issuer's metadata has no {name}"), fix)
    })?;
    if is_confidential(&url) {
        return Ok(url);
    }
    let fix = "Tell the issuer its public https address: behind a proxy it cannot see that for itself.";
    Err(Step::fail("issuer", format_args!("the issuer's {name} is {url}, which is plain HTTP"), fix))
}

fn pkce(metadata: &Metadata) -> Step {
    if metadata.lists("code_challenge_methods_supported", "S256") {
        return Step::ok("pkce", "S256 is supported");
    }
    let detail = "the issuer's code_challenge_methods_supported lacks S256";
    Step::fail("pkce", detail, format_args!("Turn on PKCE at the issuer, {OR_USE_LOGIN}"))
}

async fn registration(metadata: &Metadata) -> Result<Step, Step> {
    let takes_documents = metadata.flag("client_id_metadata_document_supported");
    if takes_documents && metadata.lists("token_endpoint_auth_methods_supported", "none") {
        return Ok(Step::ok("registration", "the issuer takes client ID metadata documents"));
    }
    if metadata.text("registration_endpoint").is_none() {
        let detail = if takes_documents {
            "the issuer takes client ID metadata documents, but its token_endpoint_auth_methods_supported lacks none"
        } else {
            "the issuer has neither dynamic registration nor client ID metadata documents"
        };
        let fix = format!(
            "Register a client by hand and enter its ID in the connector's advanced settings, {OR_USE_LOGIN}"
        );
        return Err(Step::fail("registration", detail, fix));
    }
    let url = endpoint(metadata, "registration_endpoint")?;
    // No issuer can register a client from an array, though some would from an empty object.
    let sent =
        portico_oauth::send(Method::POST, &url, |post| post.header(header::CONTENT_TYPE, JSON).body("[]"))
            .await;
    let response = sent.map_err(|error| Step::unanswered("registration", &error, route(&url)))?;
    let fix = match response.status().as_u16() {
        401 | 403 => format!("Let clients register with no credential, {OR_USE_LOGIN}"),
        300..=399 | 404 | 405 | 502..=504 => route(&url),
        _ => return Ok(Step::ok("registration", "the issuer offers dynamic registration")),
    };
    Err(Step::fail("registration", answer(&response), fix))
}

/// Checks that a token request with no code is refused with an OAuth error, rather than by a proxy.
async fn exchange(url: &Url) -> Result<Step, Step> {
    let unanswered = |error| Step::unanswered("token_endpoint", &error, route(url));
    let sent = portico_oauth::send(Method::POST, url, |post| {
        post.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body("grant_type=authorization_code")
    });
    let response = sent.await.map_err(unanswered)?;
    let status = response.status();
    let answer = answer(&response);
    let body = read_body(response, MAX_DOCUMENT).await.map_err(unanswered)?;
    let is_oauth = serde_json::from_slice(&body).is_ok_and(|body: Value| body["error"].is_string());
    if is_oauth && status.is_client_error() && status != StatusCode::NOT_FOUND {
        return Ok(Step::ok("token_endpoint", format_args!("{url} answers")));
    }
    Err(Step::fail("token_endpoint", format_args!("{answer} instead of an OAuth error"), route(url)))
}

fn route(url: &Url) -> String {
    format!("Have any proxy in front pass {} on, with no login or bot filter of its own.", url.path())
}
