//! `--token`: the tools in both eras, or why it is refused.

use serde_json::{Value, json};

use super::{
    Printed, Report,
    ingress::{Ingress, IngressFault, login},
};
use crate::{
    fixture::{Health, Issuer, Key, Script, in_seconds},
    harness::{Launch, assert_mentions, assert_omits, merged, token},
};

fn with_bearer(ingress: &Ingress, token: &str) -> Launch {
    ingress.doctor("/mcp").args(&["--token", token])
}

fn with_token(settings: Value) -> Value {
    merged(merged(login(), json!({"auth_token": token("ada")})), settings)
}

#[tokio::test]
async fn every_page_of_tools_is_counted_in_both_eras_and_the_session_is_ended() {
    let up = Script::remote("up").tools(&["a", "b", "c"]).start().await;
    let settings = json!({"upstreams": [up.upstream()], "page_size": 2, "sessions": "required"});
    let (ingress, _gateway) = Ingress::in_front_of(with_token(settings)).await;
    let pasted = format!("Bearer {}\r\n", token("ada"));
    let from_environment = ingress.doctor("/mcp").args(&["--token-env", "MINE"]).env("MINE", pasted);
    for launch in [with_bearer(&ingress, &token("ada")), from_environment] {
        let report = Report::of(launch).await;
        report.assert_passes("tools_legacy", "3 tools at 2025-11-25");
        report.assert_passes("tools_modern", "3 tools at 2026-07-28");
    }
    assert_eq!(ingress.requests().iter().filter(|request| *request == "DELETE /mcp").count(), 2);
}

#[tokio::test]
async fn a_static_token_is_tried_although_nobody_can_sign_in() {
    let (ingress, _gateway) = Ingress::in_front_of(json!({"auth_token": token("ada")})).await;
    let report = Report::of(with_bearer(&ingress, &token("ada"))).await;
    assert_eq!(report.failed_checks(), [""; 0]);
    report.assert_says("warn", "tools_modern", "0 tools", "upstreams start");
}

#[tokio::test]
async fn a_proxy_that_drops_a_header_is_named() {
    let (ingress, _gateway) = Ingress::in_front_of(with_token(json!({}))).await;
    for (header, check, detail, fix) in [
        ("authorization", "token", "never arrived", "pass the Authorization header"),
        ("mcp-method", "tools_modern", "400 Bad Request to server/discover", "Mcp-* headers"),
    ] {
        ingress.inject([IngressFault::Strip(header)]);
        Report::of(with_bearer(&ingress, &token("ada"))).await.assert_blames_only(check, detail, fix);
    }
}

#[tokio::test]
async fn each_reason_to_refuse_a_token_is_named() {
    let issuer = Issuer::start().await;
    let clients = json!([{"name": "staff", "claims": {"groups": "staff"}}]);
    let oauth = json!({"issuer": issuer.url, "scopes": ["mcp"]});
    let (ingress, _gateway) = Ingress::in_front_of(json!({"oauth": oauth, "clients": clients})).await;
    let good = json!({"aud": format!("{}/mcp", ingress.url), "scope": "mcp", "groups": "staff"});
    let but = |changes| issuer.token(merged(good.clone(), changes));
    Report::of(with_bearer(&ingress, &but(json!({})))).await.assert_says(
        "warn",
        "tools_legacy",
        "0 tools",
        "upstreams start",
    );

    for (token, detail, fix) in [
        ("-opaque-0123456789".into(), "not a JWT", "portico token"),
        (
            but(json!({"iss": "https://other.invalid"})),
            "issuer is https://other.invalid, not",
            "oauth.issuer",
        ),
        (but(json!({"exp": 86_400})), "expired at 1970-01-02T00:00:00Z", "new one"),
        (but(json!({"exp": null})), "no expiry", "set exp"),
        (but(json!({"nbf": in_seconds(600)})), "not valid before", "clock"),
        (but(json!({"nbf": 1e300})), "not valid before", "clock"),
        (but(json!({"aud": ["account", "app"]})), "audience is [account, app], not", "oauth.audiences"),
        (but(json!({"sub": null})), "no subject", "put sub"),
        (
            but(json!({"scope": "email"})),
            "scopes are [email], and the gateway requires [mcp]",
            "oauth.scopes",
        ),
        (but(json!({"groups": "guests"})), "may not use the gateway", "`clients`"),
        (
            Key::new("first", "ES256").sign(&issuer.claims(good.clone())),
            "signature is wrong",
            "logs --events",
        ),
    ] {
        let report = Report::of(with_bearer(&ingress, &token)).await;
        report.assert_says("fail", "token", detail, fix);
        assert_omits(&report.0, &token);
    }

    issuer.published.lock().health = Health::Down;
    let _gateway = ingress.start_gateway(json!({"oauth": oauth})).await;
    Report::of(with_bearer(&ingress, &but(json!({})))).await.assert_says(
        "fail",
        "token",
        "503",
        "issuer's keys",
    );
}

#[tokio::test]
async fn the_token_follows_no_redirect_and_is_not_shown_when_a_server_quotes_it() {
    let (ingress, _gateway) = Ingress::in_front_of(with_token(json!({}))).await;
    let secret = token("ada");
    ingress.inject([IngressFault::Answer("/mcp", 308, ("location", "/moved".into()))]);
    Report::of(with_bearer(&ingress, &secret)).await.assert_blames_only("redirect", "/moved", "Remove");
    assert_eq!(ingress.requests(), ["POST /mcp"]);

    ingress.inject([IngressFault::Body(
        "/mcp",
        400,
        json!({"error": {"message": format!("got {secret}")}}).to_string(),
    )]);
    for format in [&[][..], &["--json"]] {
        let printed = Printed::by(&with_bearer(&ingress, &secret).args(format)).await;
        assert_mentions(&printed, "got ***");
        assert_omits(printed, &secret);
    }
}

#[tokio::test]
async fn a_token_that_is_missing_or_malformed_is_wrong_usage() {
    let ingress = Ingress::named("127.0.0.1").await;
    for (launch, words) in [
        (with_bearer(&ingress, " "), "the token is empty"),
        (with_bearer(&ingress, "private\nline"), "line break"),
        (ingress.doctor("/mcp").args(&["--token-env", "private"]), "is not set"),
        (Launch::command(&["doctor", "--token", "private"]), "--url"),
    ] {
        let printed = Printed::by(&launch).await;
        printed.assert_fails(2, words);
        assert_omits(printed, "private");
    }
    assert_eq!(ingress.requests(), [""; 0]);
}
