//! What the endpoint does with a client's first request, which has no token.

use http::{StatusCode, header};
use portico_net::TlsErrorKind;
use portico_oauth::{Challenge, FetchError};
use reqwest::{Response, Url};

use super::{Step, rpc};

/// Explains why the first request got no response.
pub fn unreachable_step(url: &Url, error: &FetchError) -> Step {
    let Some(failure) = TlsErrorKind::of(error) else {
        let port = url.port_or_known_default().unwrap_or_default();
        let fix = format!("Check that the gateway runs, and that port {port} leads to its `listen_addr`.");
        return Step::unanswered("connection", error, fix);
    };
    let (detail, fix) = match failure {
        TlsErrorKind::WrongName => (
            "the certificate is for another name",
            "Get one for the URL's host, or use the name that it has.",
        ),
        TlsErrorKind::OutOfDate => {
            ("the certificate is out of date", "Renew it, and check this machine's clock.")
        }
        TlsErrorKind::Untrusted | TlsErrorKind::Unusable => (
            "the certificate is not trusted",
            "Serve one from a public authority, followed by its intermediates. To check the later steps with a \
             private authority, name its certificate in SSL_CERT_FILE.",
        ),
        TlsErrorKind::NotTls => (
            "the port does not speak TLS",
            "Set `tls` in the gateway's config, or put a proxy with TLS in front.",
        ),
        TlsErrorKind::Handshake
        | TlsErrorKind::ClientCertificateRequired
        | TlsErrorKind::ClientCertificateRefused => (
            "the handshake failed",
            "Check that the proxy or tunnel has a certificate for this name and TLS 1.2 or 1.3, and asks for no \
             client certificate.",
        ),
    };
    // The fix that follows the cause is one for the gateway's own requests, not for a connector's.
    let cause = portico_net::root_cause(error);
    Step::fail("tls", format_args!("{detail} ({cause})"), fix)
}

/// Checks the TLS of a URL that has responded.
pub fn tls(url: &Url) -> Step {
    if url.scheme() != "https" {
        let fix =
            "Use https: set `tls` in the gateway's config, or put a tunnel or a proxy with TLS in front.";
        return Step::fail("tls", "the URL is plain HTTP", fix);
    }
    match ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().find(|name| std::env::var_os(name).is_some()) {
        Some(name) => Step::warn(
            "tls",
            format_args!("the certificate is trusted by way of {name}"),
            format_args!("Claude.ai trusts public authorities alone. Check once more without {name}."),
        ),
        None => Step::ok("tls", "this machine trusts the certificate"),
    }
}

pub fn check_no_redirect(response: &Response) -> Result<Step, Step> {
    if !response.status().is_redirection() {
        return Ok(Step::ok("redirect", "there is none"));
    }
    let url = response.url();
    let fix = match destination(response) {
        Some(next) if next == *url => {
            "It redirects to itself. A proxy that ends TLS probably passes the request to one that insists on it."
                .into()
        }
        Some(next) if next.path().trim_end_matches('/') == url.path().trim_end_matches('/') => {
            format!("Use {next} as the connector's URL and as `public_url`, or remove the redirect.")
        }
        _ => "Remove the redirect. If it is a proxy's own login, exempt the gateway from it.".to_owned(),
    };
    Err(Step::fail("redirect", answer(response), fix))
}

/// Where a redirect leads, without the query, in which a login page keeps its secrets.
fn destination(response: &Response) -> Option<Url> {
    let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())?;
    let mut next = response.url().join(location.to_str().ok()?).ok()?;
    next.set_query(None);
    next.set_fragment(None);
    Some(next)
}

/// Describes a response by its URL and status.
pub fn answer(response: &Response) -> String {
    let onward = destination(response).map(|next| format!(" to {next}")).unwrap_or_default();
    format!("{} answers {}{onward}", response.url(), response.status())
}

pub async fn challenge(response: Response) -> Result<Challenge, Step> {
    let status = response.status();
    let answer = answer(&response);
    if status == StatusCode::UNAUTHORIZED {
        let (lack, fix) = match Challenge::of(response.headers()) {
            Some(challenge) => return Ok(challenge),
            None if response.headers().contains_key(header::WWW_AUTHENTICATE) => (
                "a challenge that is not Bearer",
                "Something in front asks for a login of its own. Exempt the gateway from it.",
            ),
            None => ("no WWW-Authenticate header", "Have the proxy pass that header on as it is."),
        };
        return Err(Step::fail("challenge", format_args!("{answer} with {lack}"), fix));
    }
    let message = rpc::read(response).await.unwrap_or_default();
    if status.is_success() && message["result"].is_object() {
        let detail = "the gateway needs no token, so anyone who can reach it can use its tools";
        return Err(Step::fail("challenge", detail, "Add `login` to its config."));
    }
    let suffix = rpc::error_suffix(&message);
    let fix = match status.as_u16() {
        403 if suffix.contains("allowed_hosts") => {
            "Set `public_url`, and add `login` to the gateway's config."
        }
        403 | 429 => {
            "Let the request through the firewall or bot filter in front: only a 401 starts a sign-in."
        }
        500.. => {
            "The proxy or tunnel probably cannot reach the gateway. Check that it runs, and its `listen_addr`."
        }
        _ => "Use the gateway's MCP endpoint, which ends in /mcp, and check that the proxy routes it there.",
    };
    Err(Step::fail("challenge", format_args!("{answer} instead of 401{suffix}"), fix))
}
