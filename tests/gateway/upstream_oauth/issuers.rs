//! The ways in which real issuers depart from the standards.

use axum::{Json, Router, response::IntoResponse};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    ADVICE,
    rig::{Login, Parameters, Rig, SECRET},
};
use crate::{
    admin::{Browser, with_admin},
    fixture::{Script, closed_port},
    harness::{assert_has, assert_mentions, assert_omits, http_client, merged},
    sign_in::mock_host::MockHost,
};

fn issuer_of(rig: &Rig) -> String {
    rig.state().metadata["issuer"].as_str().unwrap().to_owned()
}

fn configure(rig: &Rig, oauth: Value) {
    rig.configure(json!({}), json!({"oauth": oauth}));
}

async fn refusal(rig: &Rig) -> String {
    rig.command(&["login", "vault"]).failure().await
}

/// Goes through a sign-in, and returns what the command said.
async fn login_output(rig: &Rig, status: i32) -> String {
    let login = rig.begin().await;
    http_client().get(login.answer().await).send().await.unwrap();
    login.ended(status).await
}

async fn call_after_a_refresh(rig: &Rig) {
    rig.state().access.clear();
    rig.command(&["call", "vault__run"]).success().await;
}

#[tokio::test]
async fn a_last_slash_on_the_issuer_is_forgiven_on_either_side() {
    let rig = Rig::start().await;
    let bare = issuer_of(&rig);
    let slashed = format!("{bare}/");
    for (named, own) in [(&slashed, &bare), (&bare, &slashed)] {
        rig.state().resource["authorization_servers"] = json!([named]);
        rig.state().metadata["issuer"] = json!(own);
        for oauth in [json!({}), json!({"issuer": bare}), json!({"issuer": slashed})] {
            configure(&rig, oauth);
            rig.sign_in().await;
        }
    }
    call_after_a_refresh(&rig).await;
}

#[tokio::test]
async fn a_configured_issuer_overrides_the_one_that_the_upstream_names() {
    let rig = Rig::start().await;
    let other = Rig::start().await;
    rig.state().resource["authorization_servers"] = json!([issuer_of(&other)]);
    other.state().metadata["issuer"] = json!(issuer_of(&rig));
    configure(&rig, json!({"issuer": issuer_of(&rig), "client_id": "ours", "client_secret": SECRET}));
    rig.sign_in().await;
    call_after_a_refresh(&rig).await;
    assert_eq!(other.issuer.requests.all().len(), 0);
}

#[tokio::test]
async fn a_tenants_metadata_under_the_issuers_name_counts_once_that_issuer_is_configured() {
    let rig = Rig::start().await;
    let root = issuer_of(&rig).replace("/tenant", "");
    rig.state().metadata["issuer"] = json!(root);
    assert_mentions(refusal(&rig).await, &format!("set the upstream's `oauth.issuer` to {root}"));
    configure(&rig, json!({"issuer": root}));
    rig.sign_in().await;
    call_after_a_refresh(&rig).await;

    let (elsewhere, _kept) = closed_port();
    rig.state().metadata["token_endpoint"] = json!(format!("http://{elsewhere}/token"));
    assert_mentions(refusal(&rig).await, "404");
}

#[tokio::test]
async fn google_is_asked_for_offline_access() {
    const GOOGLE: &str = "https://accounts.google.com";
    let rig = Rig::with(Script::remote("vault"), json!({"client_id": "ours"})).await;
    let metadata = merged(rig.state().metadata.clone(), json!({"issuer": GOOGLE}));
    rig.state().metadata = metadata.clone();
    rig.state().resource["authorization_servers"] = json!([format!("{GOOGLE}/")]);
    let google =
        MockHost::start("accounts.google.com", Router::new().fallback(async || Json(metadata))).await;

    let login = Login::begin(&google.reached_by(rig.command(&["login", "vault"]))).await;
    let asked: Parameters = login.page.query_pairs().into_owned().collect();
    assert_has(&json!(asked), json!({"access_type": "offline", "prompt": "consent", "scope": "read"}));
    http_client().get(login.answer().await).send().await.unwrap();
    login.ended(0).await;
}

#[tokio::test]
async fn authorize_params_add_replace_and_remove_parameters() {
    let rig = Rig::start().await;
    rig.state().metadata["scopes_supported"] = json!(["offline_access"]);
    assert_has(&json!(rig.sign_in().await), json!({"prompt": "consent", "access_type": null}));
    for (prompt, sent) in [("login", json!("login")), ("", Value::Null)] {
        configure(&rig, json!({"authorize_params": {"access_type": "off&line", "prompt": prompt}}));
        assert_has(&json!(rig.sign_in().await), json!({"access_type": "off&line", "prompt": sent}));
    }

    // Auth0 gives a machine no token without an audience.
    let robot = json!({"grant": "client_credentials", "client_id": "robot", "client_secret": SECRET});
    for audience in ["one", "another"] {
        configure(&rig, merged(robot.clone(), json!({"authorize_params": {"audience": audience}})));
        rig.command(&["call", "vault__run"]).success().await;
        assert_eq!(rig.issuer.requests.all().pop().unwrap()["audience"], audience);
    }
}

#[tokio::test]
async fn the_admin_ui_says_when_a_sign_in_cannot_be_renewed() {
    let rig = Rig::start().await;
    rig.configure(with_admin(json!({})), json!({"oauth": {}}));
    rig.state().extras = json!({"refresh_token": null});
    let gateway = rig.command(&["serve"]).start().await;
    let browser = Browser::logged_in(&gateway).await;
    let begun: Value = serde_json::from_str(&browser.act("/upstreams/vault/sign-in", &[]).await).unwrap();
    let answer = http_client().get(begun["go"].as_str().unwrap()).send().await.unwrap();
    let (_, query) = answer.headers()["location"].to_str().unwrap().split_once('?').unwrap();
    assert_mentions(browser.page(&format!("/upstreams/-/signed-in?{query}")).await, "cannot be renewed");
}

#[tokio::test]
async fn login_says_when_a_sign_in_cannot_be_renewed() {
    let rig = Rig::start().await;
    assert_omits(login_output(&rig, 0).await, "renewed");
    rig.state().extras = json!({"refresh_token": null});
    let said = login_output(&rig, 0).await;
    for part in ["cannot be renewed", "minutes", "`oauth.authorize_params`"] {
        assert_mentions(&said, part);
    }
}

#[tokio::test]
async fn each_refusal_by_entra_id_names_the_setting_that_mends_it() {
    let rig = Rig::start().await;
    let entra = json!({
        "issuer": issuer_of(&rig).replace("/tenant", "/{tenantid}"),
        "cloud_instance_name": "microsoftonline.com",
        "code_challenge_methods_supported": null,
        "scopes_supported": ["openid", "offline_access"],
        "token_endpoint_auth_methods_supported": ["client_secret_post", "client_secret_basic"],
    });
    let metadata = merged(rig.state().metadata.clone(), entra);
    rig.state().metadata = metadata;
    rig.state().audience = Some("");
    let oauth =
        json!({"client_id": "ours", "client_secret": "a~s3cr3t+0123456", "scopes": ["api://app/mcp"]});
    configure(&rig, oauth.clone());
    assert_mentions(refusal(&rig).await, "`oauth.assume_pkce: true`");

    let oauth = merged(oauth, json!({"assume_pkce": true}));
    configure(&rig, oauth.clone());
    assert_mentions(login_output(&rig, 1).await, "`oauth.resource`");
    let login = rig.begin().await;
    let refused =
        login.answer().await.replace("code=", "error=invalid_request&error_description=AADSTS9010010");
    http_client().get(refused).send().await.unwrap();
    assert_mentions(login.ended(1).await, "`oauth.resource`");

    configure(&rig, merged(oauth, json!({"resource": ""})));
    let asked = json!(rig.sign_in().await);
    assert_has(&asked, json!({"resource": null, "prompt": null, "code_challenge_method": "S256"}));
    call_after_a_refresh(&rig).await;
    assert_has(
        &json!(rig.issuer.requests.all().pop()),
        json!({"resource": null, "scope": "api://app/mcp offline_access", "client_secret": "a~s3cr3t+0123456"}),
    );
}

#[tokio::test]
async fn the_resource_may_be_configured_or_be_one_of_several() {
    let rig = Rig::start().await;
    rig.state().resource["resource"] = json!("api://app");
    assert_mentions(refusal(&rig).await, "set its `oauth.resource`");
    configure(&rig, json!({"resource": "api://app"}));
    assert_eq!(rig.sign_in().await["resource"], "api://app");
    call_after_a_refresh(&rig).await;

    // A token for the other resource is not used.
    configure(&rig, json!({}));
    assert_mentions(rig.command(&["call", "vault__run"]).failure().await, ADVICE);
    let url = rig.upstream.upstream()["url"].clone();
    rig.state().resource["resource"] = json!(["api://app", url]);
    let login = rig.begin().await;
    assert!(login.page.query_pairs().any(|(name, value)| name == "resource" && url == *value));
}

#[tokio::test]
async fn metadata_is_found_although_the_challenge_names_a_wrong_address() {
    let rig = Rig::start().await;
    let missing = format!("{}/missing", issuer_of(&rig));
    for named in [&missing, "ftp://127.0.0.1/metadata", "/.well-known/oauth-protected-resource/mcp"] {
        rig.state().named_metadata = Some(named.into());
        rig.sign_in().await;
    }
}

#[tokio::test]
async fn a_server_with_no_metadata_at_all_has_the_default_endpoints() {
    let script = Script::remote("vault").intercepting(|uri, _| {
        Some(
            if uri.path() == "/mcp" { StatusCode::UNAUTHORIZED } else { StatusCode::NOT_FOUND }
                .into_response(),
        )
    });
    let rig = Rig::start().await;
    let bare = script.start().await;
    let with = |oauth| rig.configure(json!({}), json!({"url": bare.upstream()["url"], "oauth": oauth}));
    with(json!({"client_id": "ours"}));
    assert_mentions(refusal(&rig).await, "`oauth.assume_pkce`");
    with(json!({"client_id": "ours", "assume_pkce": true}));
    assert_mentions(rig.begin().await.page, &format!("http://{}/authorize?", bare.address));
}

#[tokio::test]
async fn a_dead_refresh_token_asks_for_a_login_in_any_issuers_words() {
    let rig = Rig::with(Script::remote("vault"), json!({"client_id": "ours"})).await;
    let answers: [fn() -> _; 4] = [
        || Json(json!({"error": "bad_refresh_token"})).into_response(),
        || Json(json!({"ok": false, "error": "invalid_refresh_token"})).into_response(),
        || (StatusCode::BAD_REQUEST, Json(json!({"error": "interaction_required"}))).into_response(),
        || {
            let error =
                json!({"error": "unauthorized_client", "error_description": "refresh_token is invalid"});
            (StatusCode::FORBIDDEN, Json(error)).into_response()
        },
    ];
    for answer in answers {
        rig.state().token_override = None;
        rig.sign_in().await;
        rig.state().access.clear();
        rig.state().token_override = Some(answer);
        assert_mentions(rig.command(&["call", "vault__run"]).failure().await, "needs sign-in");
    }
}

#[tokio::test]
async fn slacks_nested_token_is_taken_at_a_configured_redirect_uri() {
    let rig = Rig::with(Script::remote("vault"), json!({"redirect_uri": "http://127.0.0.1:0/slack"})).await;
    rig.state().access.insert("xoxp-1".into(), "read".into());
    rig.state().token_override =
        Some(|| Json(json!({"ok": true, "authed_user": {"access_token": "xoxp-1"}})).into_response());
    assert!(rig.sign_in().await["redirect_uri"].ends_with("/slack"));
    rig.command(&["call", "vault__run"]).success().await;
}

#[tokio::test]
async fn a_token_response_may_be_a_form() {
    const FORM: [(&str, &str); 1] = [("content-type", "application/x-www-form-urlencoded; charset=utf-8")];
    let rig = Rig::start().await;
    rig.state().token_override = Some(|| (FORM, "error=bad_verification_code").into_response());
    let login = rig.begin().await;
    crate::harness::http_client().get(login.answer().await).send().await.unwrap();
    assert_mentions(login.ended(1).await, "the issuer said bad_verification_code");

    rig.state().access.insert("gho/1".into(), "read".into());
    rig.state().token_override =
        Some(|| (FORM, "access_token=gho%2F1&scope=read&token_type=bearer").into_response());
    rig.sign_in().await;
    rig.command(&["call", "vault__run"]).success().await;
}
