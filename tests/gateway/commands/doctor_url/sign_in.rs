//! The steps up to the sign-in page.

use futures_util::future::join_all;
use insta::assert_snapshot;
use serde_json::{Value, json};

use super::{
    Printed, Report, doctor,
    ingress::{Ingress, IngressFault, login},
};
use crate::{
    fixture::{Authority, Issuer, closed_port},
    harness::{Gateway, Launch, assert_has, assert_omits, merged, token},
};

const RESOURCE: &str = "/.well-known/oauth-protected-resource";
const WELL_KNOWN: &str = "/.well-known/";
const ISSUER: &str = "/.well-known/oauth-authorization-server";

fn status(path: &'static str, status: u16) -> IngressFault {
    IngressFault::Body(path, status, "<html>".into())
}

fn redirect(path: &'static str, to: &str) -> IngressFault {
    IngressFault::Answer(path, 307, ("location", to.into()))
}

fn challenge(value: &str) -> IngressFault {
    IngressFault::Answer("/mcp", 401, ("www-authenticate", value.into()))
}

/// An issuer that takes no client ID metadata documents.
fn registering() -> IngressFault {
    IngressFault::Patch(ISSUER, json!({"client_id_metadata_document_supported": false}))
}

#[tokio::test]
async fn a_sound_gateway_on_this_machine_fails_for_its_address_alone() {
    let (ingress, _gateway) = Ingress::in_front_of(login()).await;
    let printed = Printed::by(&ingress.doctor("/mcp")).await.to_string();
    assert_snapshot!("sound", printed.replace(ingress.url.rsplit(':').next().unwrap(), "[port]"));

    ingress.inject([registering()]);
    let report = ingress.report().await;
    assert_has(&report.0, json!({"url": format!("{}/mcp", ingress.url), "ok": false, "stopped": false}));
    report.assert_passes("registration", "dynamic registration");
    assert_eq!(report.failed_checks(), [""; 0]);
}

#[tokio::test]
async fn a_path_prefix_and_one_upstreams_endpoint_pass() {
    let ingress = Ingress::named("127.0.0.1").await;
    let _gateway =
        ingress.start_gateway(merged(login(), json!({"public_url": format!("{}/tools", ingress.url)}))).await;
    // This ingress routes the prefix and nothing else.
    ingress.inject([status(WELL_KNOWN, 404)]);
    for path in ["/tools/mcp", "/tools/mcp/time"] {
        let report = Report::of(ingress.doctor(path)).await;
        assert_eq!(
            (report.failed_checks(), &report.step("time")["status"]),
            (vec![], &json!("ok")),
            "{:#}",
            report.0
        );
    }
}

#[tokio::test]
async fn each_fault_of_tls_is_named() {
    let (ingress, gateway) = Ingress::in_front_of(login()).await;
    let untrusting = ingress.doctor("/mcp").trusting(&Authority::new());
    Report::of(untrusting).await.assert_blames_only("tls", "not trusted", "public authority");
    Ingress::named("localhost").await.report().await.assert_blames_only("tls", "another name", "URL's host");

    let plain = doctor(&format!("https://{}/mcp", gateway.address)).trusting(&Authority::new());
    Report::of(plain).await.assert_blames_only("tls", "does not speak TLS", "Set `tls`");

    let authority = Authority::new();
    let (certificate, key) = authority.expired_files("127.0.0.1");
    let expired = Launch::new(json!({"tls": {"cert_file": "crt", "key_file": "key"}}));
    let expired = expired.file("crt", certificate).file("key", key).listening().await;
    let report = Report::of(doctor(&format!("https://{}/mcp", expired.address)).trusting(&authority)).await;
    report.assert_blames_only("tls", "out of date", "Renew");
}

#[tokio::test]
async fn plain_http_fails_and_the_checks_go_on_to_an_open_gateway() {
    let gateway = Gateway::start(json!({})).await;
    let report = Report::of(doctor(&gateway.url("/mcp"))).await;
    report.assert_says("fail", "tls", "plain HTTP", "Use https");
    report.assert_says("fail", "challenge", "needs no token", "Add `login`");
}

#[tokio::test]
async fn a_port_on_which_nothing_listens_is_named() {
    let (address, _held) = closed_port();
    let report = Report::of(doctor(&format!("http://{address}/mcp"))).await;
    report.assert_blames_only("connection", "refused", "listen_addr");
    assert_eq!(report.0["stopped"], true);
}

#[tokio::test]
async fn each_fault_of_the_endpoint_is_named() {
    let (ingress, _gateway) = Ingress::in_front_of(login()).await;
    for (fault, check, detail, fix) in [
        (redirect("/mcp", "/mcp/"), "redirect", "307 Temporary Redirect to", "/mcp/ as the connector's URL"),
        (redirect("/mcp", "/mcp"), "redirect", "307", "redirects to itself"),
        (redirect("/mcp", "/login?nonce=private"), "redirect", "/login", "proxy's own login"),
        (status("/mcp", 200), "challenge", "200 OK instead of 401", "ends in /mcp"),
        (status("/mcp", 404), "challenge", "404 Not Found instead of 401", "ends in /mcp"),
        (status("/mcp", 403), "challenge", "403 Forbidden", "bot filter"),
        (status("/mcp", 502), "challenge", "502 Bad Gateway", "cannot reach the gateway"),
        (IngressFault::Strip("www-authenticate"), "challenge", "no WWW-Authenticate", "pass that header"),
        (challenge("Basic realm=proxy"), "challenge", "not Bearer", "Exempt the gateway"),
        (challenge("Bearer resource_metadata=nowhere"), "challenge", "nowhere, which is no URL", "as it is"),
    ] {
        ingress.inject([fault]);
        let report = ingress.report().await;
        report.assert_blames_only(check, detail, fix);
        assert_omits(&report.0, "private");
    }

    ingress.inject([challenge("Bearer")]);
    let report = ingress.report().await;
    report.assert_says("warn", "challenge", "no resource_metadata", RESOURCE);
    assert_eq!(report.failed_checks(), [""; 0]);
}

#[tokio::test]
async fn a_gateway_with_static_tokens_alone_is_told_how_claude_ai_sends_one() {
    let (ingress, _gateway) = Ingress::in_front_of(json!({"auth_token": token("ada")})).await;
    let report = ingress.report().await;
    report.assert_says("warn", "challenge", "no resource_metadata", "Request headers");
    assert_eq!(report.failed_checks(), [""; 0]);
    assert_has(&report.0, json!({"needs_static_token": true, "stopped": false}));
}

#[tokio::test]
async fn a_resource_that_is_not_the_url_is_named() {
    let (ingress, _gateway) = Ingress::in_front_of(login()).await;
    let exact = format!("Use exactly {}/mcp as", ingress.url);
    for path in ["/mcp/", ""] {
        Report::of(ingress.doctor(path)).await.assert_blames_only("resource", "/mcp, not https://", &exact);
    }

    let misled = json!({"public_url": format!("{}/elsewhere", ingress.url)});
    let _gateway = ingress.start_gateway(merged(login(), misled)).await;
    let fix = format!("if {} is the public one, set `public_url`", ingress.url);
    ingress.report().await.assert_blames_only("resource", "/elsewhere/mcp, not", &fix);

    // The authority of this other host is not trusted, so its metadata cannot be had.
    let other = Ingress::named("127.0.0.1").await;
    let _gateway = ingress.start_gateway(merged(login(), json!({"public_url": other.url}))).await;
    ingress.report().await.assert_blames_only(
        "resource",
        &other.url,
        &format!("or set it to {}.", ingress.url),
    );
}

#[tokio::test]
async fn each_fault_of_the_metadata_is_named() {
    let (ingress, _gateway) = Ingress::in_front_of(login()).await;
    let issuer = |members: Value| vec![IngressFault::Patch(ISSUER, members)];
    let unrouted = vec![status(ISSUER, 404), status("/.well-known/openid", 404)];
    let secrets_only = json!({"registration_endpoint": null, "token_endpoint_auth_methods_supported": ["client_secret_post"]});
    for (injected, check, detail, fix) in [
        (vec![status(RESOURCE, 404)], "resource", "HTTP 404", "Have the proxy pass /.well-known/"),
        (vec![status(RESOURCE, 200)], "resource", "not a JSON object", "Have the proxy pass"),
        (
            vec![IngressFault::Patch(RESOURCE, json!({"resource": 7}))],
            "resource",
            "names no resource",
            "/.well-known/",
        ),
        (
            vec![IngressFault::Patch(RESOURCE, json!({"authorization_servers": []}))],
            "issuer",
            "lists no",
            "`login`",
        ),
        (unrouted, "issuer", "HTTP 404", "pass /.well-known/oauth-authorization-server"),
        (
            vec![IngressFault::Patch(
                RESOURCE,
                json!({"authorization_servers": [format!("{}/", ingress.url)]}),
            )],
            "issuer",
            "calls it",
            "last slash",
        ),
        (issuer(json!({"token_endpoint": null})), "issuer", "no token_endpoint", "login.oidc"),
        (
            issuer(json!({"authorization_endpoint": "http://id.invalid/"})),
            "issuer",
            "plain HTTP",
            "https address",
        ),
        (
            issuer(json!({"grant_types_supported": ["implicit"]})),
            "issuer",
            "authorization_code",
            "Turn it on",
        ),
        (
            issuer(json!({"code_challenge_methods_supported": ["plain"]})),
            "pkce",
            "lacks S256",
            "Turn on PKCE",
        ),
        (issuer(json!({"code_challenge_methods_supported": null})), "pkce", "lacks S256", "Turn on PKCE"),
        (issuer(secrets_only), "registration", "lacks none", "by hand"),
        (
            vec![registering(), IngressFault::Patch(ISSUER, json!({"registration_endpoint": null}))],
            "registration",
            "neither",
            "login.oidc",
        ),
        (vec![registering(), status("/oauth/register", 401)], "registration", "401", "no credential"),
        (vec![registering(), status("/oauth/register", 404)], "registration", "404", "pass /oauth/register"),
        (vec![status("/oauth/token", 403)], "token_endpoint", "403 Forbidden instead", "pass /oauth/token"),
        (vec![redirect("/oauth/token", "/login")], "token_endpoint", "307", "pass /oauth/token"),
    ] {
        ingress.inject(injected);
        ingress.report().await.assert_blames_only(check, detail, fix);
    }

    ingress.inject(issuer(json!({"grant_types_supported": ["authorization_code"]})));
    ingress.report().await.assert_says("warn", "refresh", "sign in again", "Turn it on");
}

#[tokio::test]
async fn an_outside_issuer_has_to_be_up_and_public_too() {
    let (_, inner) = Ingress::in_front_of(login()).await;
    let (ingress, _gateway) = Ingress::in_front_of(login()).await;
    ingress.inject([IngressFault::Patch(ISSUER, json!({"token_endpoint": inner.url("/oauth/token")}))]);
    ingress.report().await.assert_blames_only("issuer_address", "is this machine", "public name");

    let issuer = Issuer::start().await;
    issuer.published.lock().metadata_path = "/misplaced";
    let (ingress, _gateway) = Ingress::in_front_of(json!({"oauth": {"issuer": issuer.url}})).await;
    ingress.report().await.assert_blames_only("issuer", "HTTP 404", "Check `oauth.issuer`");
}

#[tokio::test]
async fn an_answer_that_does_not_come_is_named_at_any_step() {
    let paths = ["/mcp", RESOURCE, ISSUER, "/oauth/register", "/oauth/token"];
    join_all(paths.map(async |path| {
        let (ingress, _gateway) = Ingress::in_front_of(login()).await;
        ingress.inject([registering(), IngressFault::Hang(path)]);
        let report = ingress.report().await;
        report.assert_blames_only("time", path, "firewall");
        report.assert_says("fail", "time", "did not answer within 10 s", "firewall");
    }))
    .await;
}

#[tokio::test]
async fn a_servers_words_cannot_drive_the_terminal() {
    let (ingress, _gateway) = Ingress::in_front_of(login()).await;
    let words = json!({"error": {"message": "\x1b[2J\nOK    forged\u{202e}"}});
    ingress.inject([IngressFault::Body("/mcp", 400, words.to_string())]);
    let printed = Printed::by(&ingress.doctor("/mcp")).await;
    assert!(printed.stdout.contains(r"\u{1b}[2J\nOK    forged\u{202e}"), "{printed}");
}

#[tokio::test]
async fn a_wrong_url_is_wrong_usage_and_is_not_repeated() {
    for (url, words) in [
        ("localhost/private", "needs a URL such as"),
        ("ftp://localhost/private", "needs a URL such as"),
        ("http://localhost/mcp?key=private", "cannot carry a credential"),
        ("http://ada:private@localhost/mcp", "cannot carry a credential"),
    ] {
        let printed = Printed::by(&doctor(url)).await;
        printed.assert_fails(2, words);
        assert_omits(printed, "private");
    }
}
