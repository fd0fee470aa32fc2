//! Checks on the configuration as a whole: what it leaves open, and what it sends in the clear.

use http::HeaderMap;
use url::Url;

use crate::{
    Config, ConfigError, HeaderTemplates, Result, Tls, Transport, Warning, address::is_cleartext,
    is_loopback, secrets::says_secret,
};

/// Refuses to serve anyone beyond this machine without authentication, unless that was asked for.
pub(crate) fn refuse_unprotected(config: &Config) -> Result<()> {
    if config.transport != Transport::Http || config.access.is_required() || config.allow_unauthenticated {
        return Ok(());
    }
    let cause = if !config.listen_addr.ip().to_canonical().is_loopback() {
        format!("the listener on {} is", config.listen_addr)
    } else if config.public_url.as_ref().is_some_and(|url| !url.host_str().is_some_and(is_loopback)) {
        "public_url is".into()
    } else if config.allowed_hosts.iter().any(|host| !is_loopback(host)) {
        "allowed_hosts has a name".into()
    } else {
        return Ok(());
    };
    Err(ConfigError::new(format_args!(
        "{cause} beyond loopback, and there is no authentication; set auth_token (or PORTICO_AUTH_TOKEN), clients, login or oauth, \
         or allow_unauthenticated if something in front of the gateway checks callers"
    )))
}

pub(crate) fn warnings(config: &Config) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let is_bare = config.tls.is_none() && !config.listen_addr.ip().to_canonical().is_loopback();
    let is_unencrypted = |url: &Url| is_cleartext(url) || is_bare && url.scheme() == "http";
    if config.access.is_required() && config.public_url.as_ref().map_or(is_bare, is_unencrypted) {
        warnings.push(Warning::new("callers' tokens would cross the network over plain HTTP; set tls, or an https public_url if a proxy ends TLS"));
    }
    let is_local =
        config.transport == Transport::Http && config.listen_addr.ip().to_canonical().is_loopback();
    if is_local && matches!(config.tls, Some(Tls::Acme(_))) {
        warnings.push(Warning::new(
            "the authority of tls.acme cannot reach a listener on loopback; \
             set listen_addr to 0.0.0.0:443, unless something passes port 443 on to it",
        ));
    }
    if let Some(oauth) = &config.access.oauth
        && oauth.jwks_uri.clone().or_else(|| oauth.issuer.parse().ok()).as_ref().is_some_and(is_cleartext)
    {
        warnings.push(Warning::new(
            "the issuer's keys would be fetched over plain HTTP, where they can be replaced",
        ));
    }
    for upstream in &config.upstreams {
        let leaks = |url, headers, personal: &HeaderTemplates| {
            is_cleartext(url) && (carries_secret(url, headers, config) || personal.hold_credential())
        };
        if upstream.remote().is_some_and(|remote| {
            remote.urls().any(|url| leaks(url, &remote.headers, &remote.caller_headers))
        }) || upstream
            .relay
            .as_ref()
            .is_some_and(|relay| leaks(&relay.url, &relay.headers, &relay.caller_headers))
        {
            let problem = "its credentials would cross the network over plain HTTP; use https";
            warnings.push(Warning::new(problem).about(&upstream.name));
        }
    }
    warnings
}

fn carries_secret(url: &Url, headers: &HeaderMap, config: &Config) -> bool {
    let has_secret = |text: &str| config.secrets.values.iter().any(|secret| text.contains(secret));
    has_secret(url.as_str())
        || headers
            .iter()
            .any(|(name, value)| says_secret(name.as_str()) || value.to_str().is_ok_and(has_secret))
}
