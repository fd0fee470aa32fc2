//! `portico login`: what it asks for, and what it will not accept.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::rig::{Login, Rig, SECRET};
use crate::{
    fixture::Script,
    harness::{assert_has, assert_mentions, assert_omits, http_client, merged, until},
};

#[tokio::test]
async fn it_registers_and_asks_with_pkce_for_the_resource_and_the_challenges_scope() {
    let rig = Rig::start().await;
    rig.state().resource["scopes_supported"] = json!(["read", "admin"]);
    rig.state().metadata["scopes_supported"] = json!(["offline_access"]);
    let asked = json!(rig.sign_in().await);
    let expected = json!({
        "client_id": "registered",
        "code_challenge_method": "S256",
        "resource": rig.upstream.upstream()["url"],
        "scope": "read offline_access",
    });
    assert_has(&asked, expected);
    let expected = json!({"application_type": "native", "redirect_uris": [asked["redirect_uri"]]});
    assert_has(&rig.issuer.registrations.all()[0], expected);
    assert_eq!(rig.issuer.requests.all()[0]["basic"], format!("registered:{SECRET}"));
}

#[tokio::test]
async fn a_configured_client_goes_before_a_metadata_document_and_that_before_registration() {
    const DOCUMENT: &str = "https://gw.example.com/client.json";
    let rig = Rig::with(Script::remote("vault"), json!({"client_metadata_url": DOCUMENT})).await;
    assert_eq!(rig.sign_in().await["client_id"], "registered");
    rig.state().metadata["client_id_metadata_document_supported"] = json!(true);
    assert_eq!(rig.sign_in().await["client_id"], DOCUMENT);

    let oauth = json!({"client_metadata_url": DOCUMENT, "client_id": "ours", "client_secret": SECRET});
    rig.configure(json!({}), json!({"oauth": oauth}));
    rig.state().metadata["token_endpoint_auth_methods_supported"] = json!(["client_secret_post"]);
    assert_eq!(rig.sign_in().await["client_id"], "ours");
    assert_has(&json!(rig.issuer.requests.all()[2]), json!({"client_secret": SECRET, "basic": null}));
    assert_eq!(rig.issuer.registrations.all().len(), 1);

    // The client's secret is not for another issuer.
    let other = Rig::start().await;
    rig.state().resource["authorization_servers"] = json!([other.state().metadata["issuer"]]);
    assert_mentions(rig.command(&["login", "vault"]).failure().await, "now names the issuer");
}

#[tokio::test]
async fn metadata_that_is_wrong_or_unsafe_stops_it_before_any_page_is_shown() {
    let rig = Rig::start().await;
    let (resource, metadata) = {
        let state = rig.state();
        (state.resource.clone(), state.metadata.clone())
    };
    let misnamed = format!("{}/other", metadata["issuer"].as_str().unwrap());
    let elsewhere = format!("http://{}/other", rig.upstream.address);
    let faults: [(Value, Value, &str); 9] = [
        (json!({"resource": elsewhere}), json!({}), "describes another resource"),
        (json!({"authorization_servers": ["ftp://127.0.0.1/\u{1b}[2J"]}), json!({}), "is not an https URL"),
        (json!({"padding": "x".repeat(1 << 20)}), json!({}), "is over 1048576 bytes"),
        (json!({}), json!({"issuer": misnamed}), "the issuer's metadata calls it"),
        (json!({}), json!({"code_challenge_methods_supported": null}), "PKCE with S256"),
        (json!({}), json!({"code_challenge_methods_supported": ["plain"]}), "PKCE with S256"),
        (json!({}), json!({"authorization_endpoint": "javascript:alert(1)"}), "is not an https URL"),
        (json!({}), json!({"token_endpoint": null}), "has no token_endpoint"),
        (json!({}), json!({"registration_endpoint": null}), "set the upstream's `oauth.client_id`"),
    ];
    for (of_resource, of_issuer, cause) in faults {
        rig.state().resource = merged(resource.clone(), of_resource);
        rig.state().metadata = merged(metadata.clone(), of_issuer);
        let complaint = rig.command(&["login", "vault"]).failure().await;
        assert_mentions(&complaint, cause);
        assert_omits(&complaint, "Open this address");
        assert_omits(&complaint, "\x1b");
    }
    assert_eq!(rig.issuer.registrations.all().len(), 0);
}

#[tokio::test]
async fn an_answer_from_another_issuer_or_a_refusal_ends_it_and_no_code_is_sent() {
    let rig = Rig::start().await;
    for (from, to, cause) in [
        ("%2Ftenant", "%2Ftenant%2F", "the answer comes from"),
        ("iss=", "other=", "has no `iss`"),
        ("code=", "error=access_denied&error_description=", "the issuer said access_denied"),
        ("code=", "code=another&code=", "has no `code`"),
    ] {
        let login = rig.begin().await;
        let page = http_client().get(login.answer().await.replace(from, to)).send().await.unwrap();
        assert_mentions(page.text().await.unwrap(), "Not signed in");
        assert_mentions(login.ended(1).await, cause);
    }
    assert_eq!(rig.issuer.requests.all().len(), 0);
}

#[tokio::test]
async fn the_address_can_be_pasted_and_a_wrong_one_ends_nothing() {
    let rig = Rig::start().await;
    let mut login = rig.begin().await;
    let answer = login.answer().await;
    let forged = answer.replace("state=", "state=x");
    assert_eq!(http_client().get(&forged).send().await.unwrap().status(), 404);
    login.paste(&format!("\n{}\n{forged}\n  \"{answer}#_\"\r\n", login.page)).await;
    let login_output = login.ended(0).await;
    assert_mentions(&login_output, "that is the address to open");
    assert_mentions(&login_output, "not the answer to this sign-in");
    rig.command(&["call", "vault__run"]).success().await;

    // Nothing listens for a redirect URI that is elsewhere.
    let elsewhere = rig.command(&["login", "vault", "--redirect-uri", "https://127.0.0.1:1/back"]);
    let mut login = Login::begin(&elsewhere).await;
    login.paste(&login.answer().await).await;
    login.ended(0).await;
    assert_mentions(Login::begin(&elsewhere).await.ended(1).await, "the input ended");
}

#[tokio::test]
async fn the_page_is_opened_in_the_browser() {
    let rig = Rig::start().await;
    let launch = rig.command(&["login", "vault"]).file("browser", "#!/bin/sh\necho \"$1\" > opened\n");
    let browser = launch.path("browser");
    let opened = launch.path("opened");
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o700)).unwrap();
    let login = Login::begin(&launch.env("BROWSER", browser)).await;
    until("the browser", async || {
        fs::read_to_string(&opened).is_ok_and(|page| page.trim() == login.page.as_str())
    })
    .await;
}
