//! The token to try, and why it was refused.
//!
//! A gateway tells only its journal why, so the reason is worked out here from the token's own claims.

use std::{
    fmt::Display,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderValue, StatusCode};
use humantime::format_rfc3339_seconds as rfc3339;
use portico_oauth::{Challenge, is_confidential};
use portico_protocol::redact::{Redactor, RuleError};
use reqwest::Url;
use serde_json::Value;

use super::Step;

const JOURNAL: &str = "`portico logs --events` on the gateway's machine has the exact reason.";

/// What the gateway's metadata has said that a token needs.
#[derive(Default)]
pub struct Expected {
    pub resource: Option<String>,
    pub issuer: Option<String>,
}

pub struct Token {
    text: String,
    pub header: HeaderValue,
}

impl Token {
    /// Reads a token as people paste it, and refuses a URL to which it is not safe to send it.
    pub fn new(pasted: &str, url: &Url) -> Result<Self, &'static str> {
        if !is_confidential(url) {
            return Err(
                "a token is not sent over plain HTTP beyond this machine: use https, or leave it out",
            );
        }
        let text = pasted.trim_start().strip_prefix("Bearer ").unwrap_or(pasted).trim().to_owned();
        let header = HeaderValue::try_from(format!("Bearer {text}")).ok().filter(|_| !text.is_empty());
        let mut header =
            header.ok_or("the token is empty, or has a line break or a control character in it")?;
        header.set_sensitive(true);
        Ok(Self { text, header })
    }

    /// A redactor for the token, since a server may quote it back.
    pub fn redactor(&self) -> Result<Redactor, RuleError> {
        Redactor::new(std::slice::from_ref(&self.text), &[], &[], false)
    }

    /// Explains a 401 or a 403. `suffix` is the message in its body, after a colon.
    pub fn explain_rejection(
        &self,
        status: StatusCode,
        challenge: &Challenge,
        suffix: &str,
        expected: &Expected,
    ) -> Step {
        let claims = self.claims();
        match (status, challenge.error.as_deref(), &claims) {
            (_, Some("insufficient_scope"), _) => {
                let granted =
                    claims.iter().flat_map(|claims| [values(claims, "scope"), values(claims, "scp")]);
                let granted = granted.flatten().collect::<Vec<_>>().join(" ");
                let required = challenge.scope.as_deref().unwrap_or_default();
                let detail =
                    format!("the token's scopes are [{granted}], and the gateway requires [{required}]");
                failed(detail, "Have the issuer grant them, or change `oauth.scopes`.")
            }
            (StatusCode::FORBIDDEN, ..) => failed(
                format_args!("the token is forbidden{suffix}"),
                format_args!("Add an entry to `clients` whose `claims` match it. {JOURNAL}"),
            ),
            (_, None, _) => failed(
                "the 401 does not say invalid_token, so the token probably never arrived",
                "Have the proxy pass the Authorization header on.",
            ),
            (.., None) => failed(
                "the token is not one of the gateway's static tokens, and not a JWT",
                "Use the one that `portico token` prints, or have the issuer give JWT access tokens.",
            ),
            (.., Some(claims)) => invalid_claim(claims, expected).unwrap_or_else(|| {
                failed("the token's claims look right, so it is revoked or its signature is wrong", JOURNAL)
            }),
        }
    }

    /// The claims of a JWT. They are not verified, which is enough for an explanation.
    fn claims(&self) -> Option<Value> {
        let [_, payload, _] = self.text.split('.').collect::<Vec<_>>()[..] else { return None };
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok().filter(Value::is_object)
    }
}

fn failed(detail: impl Display, fix: impl Display) -> Step {
    Step::fail("token", detail, fix)
}

/// The strings of a claim that is either one string or an array.
fn values<'a>(claims: &'a Value, name: &str) -> Vec<&'a str> {
    let claim = &claims[name];
    let items = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    items.iter().filter_map(Value::as_str).collect()
}

/// Explains the first of a JWT's claims that a gateway would refuse.
fn invalid_claim(claims: &Value, expected: &Expected) -> Option<Step> {
    let Some(issuer) = &expected.issuer else {
        let fix = "Add `login` or `oauth` to its config.";
        return Some(failed("the token is a JWT, and the gateway names no issuer", fix));
    };
    let named = claims["iss"].as_str().unwrap_or("missing");
    if named != issuer {
        let fix = "Get the token from that issuer, or set `oauth.issuer` to exactly the token's.";
        return Some(failed(format_args!("the token's issuer is {named}, not {issuer}"), fix));
    }
    // The bound keeps a time within the years that can be printed.
    let time = |name| {
        Some(SystemTime::UNIX_EPOCH + Duration::from_secs_f64(claims.get(name)?.as_f64()?.clamp(0.0, 1e11)))
    };
    let Some(expiry) = time("exp") else {
        return Some(failed("the token has no expiry", "Have the issuer set exp."));
    };
    if expiry <= SystemTime::now() {
        return Some(failed(format_args!("the token expired at {}", rfc3339(expiry)), "Get a new one."));
    }
    if let Some(start) = time("nbf").filter(|start| *start > SystemTime::now()) {
        let detail = format!("the token is not valid before {}", rfc3339(start));
        return Some(failed(detail, "Check the issuer's clock."));
    }
    let resource = expected.resource.as_deref()?;
    let audiences = values(claims, "aud");
    // A token for the merged endpoint opens each upstream's too.
    let merged =
        resource.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| parent.ends_with("/mcp"));
    let accepted = [Some(resource), merged];
    if !audiences.iter().any(|audience| accepted.contains(&Some(audience.trim_end_matches('/')))) {
        let detail = format!("the token's audience is [{}], not {resource}", audiences.join(", "));
        let fix = "Ask the issuer for a token for that resource. With an outside issuer, you can instead add \
                   the token's audience to `oauth.audiences`.";
        return Some(failed(detail, fix));
    }
    let has_no_subject = ["sub", "client_id"].iter().all(|name| values(claims, name).is_empty());
    has_no_subject
        .then(|| failed("the token has no subject", "Have the issuer put sub in its access tokens."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_where_the_network_cannot_read_it() {
        for (url, is_sent) in [
            ("https://gw.example.com", true),
            ("http://localhost:3500", true),
            ("http://[::1]", true),
            ("http://gw.example.com", false),
            ("http://192.168.0.2", false),
            ("http://localhost.example.com", false),
        ] {
            assert_eq!(Token::new("secret", &url.parse().unwrap()).is_ok(), is_sent, "{url}");
        }
    }
}
