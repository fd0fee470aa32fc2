//! Connecting and disconnecting, and what keeps one person's account from becoming another's.

use serde_json::json;

use super::{keyed, with_tokens, with_vault};
use crate::{
    fixture::Script,
    harness::{
        Gateway, Launch, Profile, assert_mentions, assert_omits, entry, merged, text_of, token, until,
    },
    sign_in::flow::{BASE, Page},
    upstream_oauth::rig::{MARK, Rig},
};

#[tokio::test]
async fn a_person_connects_reconnects_and_disconnects_for_themselves_alone() {
    let rig = Rig::start().await;
    let gateway = with_vault(&rig, with_tokens(json!({}))).await;
    let ada = Page::of_caller(&gateway, "ada").await;
    assert_eq!(ada.badge("vault"), "Not connected");

    let ada = ada.connect("vault").await;
    ada.assert_says(200, "You have signed in to vault.");
    assert_eq!([ada.badge("vault"), ada.badge("crm")], ["Connected", "Not connected"]);
    assert_omits(&ada.html, MARK);
    assert_eq!(rig.issuer.requests.all()[0]["redirect_uri"], format!("{BASE}/account/callback"));
    assert_eq!(Page::of_caller(&gateway, "bob").await.badge("vault"), "Not connected");

    let ada = ada.connect("vault").await;
    let latest = rig.state().refresh.keys().max().unwrap().clone();
    let ada = ada.press("connect/vault", json!({"action": "disconnect"})).await;
    ada.assert_says(200, "Disconnected from vault.");
    assert_eq!(ada.badge("vault"), "Not connected");
    assert!(!rig.state().refresh.contains_key(&latest));
}

#[tokio::test]
async fn a_gateway_on_loopback_registers_as_a_web_client_if_it_has_https() {
    let rig = Rig::start().await;
    let gateway = with_vault(&rig, with_tokens(json!({"public_url": "https://127.0.0.1:3500"}))).await;
    Page::of_caller(&gateway, "ada").await.press("connect/vault", json!({"action": "connect"})).await;
    assert_eq!(rig.issuer.registrations.all()[0]["application_type"], "web");
}

#[tokio::test]
async fn a_key_is_stored_for_its_person_and_never_shown() {
    let crm = Script::remote("crm").start().await;
    let settings = json!({
        "caller_secrets": {"api_key": "From Settings > API"}, "headers": {"X-Key": "${caller.secrets.api_key}"},
    });
    let clients = [entry("ada", json!({})), entry("ci", json!({"secrets": {"api_key": "key-of-ci-0123"}}))];
    let gateway = Gateway::start(json!({"clients": clients, "upstreams": [crm.with(settings)]})).await;
    let ada = Page::of_caller(&gateway, "ada").await;
    assert_mentions(&ada.html, "From Settings &#62; API");

    let refused = ada.save("crm", "api_key", "key-of-ada\r\nX-Admin: 1").await;
    refused.assert_says(422, "Nothing was saved");
    let saved = ada.save("crm", "api_key", " key-of-ada-0123 ").await;
    let kept = saved.save("crm", "api_key", "").await;
    kept.assert_says(200, "nothing has changed");
    let ci = Page::of_caller(&gateway, "ci").await;
    ci.assert_says(200, "Set by the gateway’s operator");
    assert_eq!([saved.badge("crm"), kept.badge("crm"), ci.badge("crm")], ["Connected"; 3]);
    for page in [&refused, &saved, &kept, &ci] {
        assert_omits(&page.html, "key-of-");
    }

    gateway.caller("ada", Profile::MODERN).await.call("crm__run").await;
    assert_eq!(crm.got("tools/call")[0].headers["x-key"], "key-of-ada-0123");
    assert_eq!(
        kept.press("connect/crm", json!({"action": "disconnect"})).await.badge("crm"),
        "Not connected"
    );
}

#[tokio::test]
async fn one_of_several_keys_can_be_removed() {
    let env = json!({"KEY": "${caller.secrets.api_key}", "PIN": "${caller.secrets.pin}"});
    let crm = merged(keyed("crm"), json!({"caller_secrets": {"api_key": "Key", "pin": "PIN"}, "env": env}));
    let gateway = Gateway::start(with_tokens(json!({"upstreams": [crm]}))).await;
    let ada = Page::of_caller(&gateway, "ada").await.save("crm", "api_key", "key-of-ada-0123").await;
    assert_eq!(ada.badge("crm"), "Partly connected");
    assert_eq!(ada.save("crm", "pin", "pin-of-ada-0123").await.badge("crm"), "Connected");
    let ada = ada.press("connect/crm", json!({"remove": "api_key"})).await;
    ada.assert_says(200, ">Remove pin<");
    assert_omits(&ada.html, ">Remove api_key<");
}

#[tokio::test]
async fn a_sign_in_that_the_issuer_has_ended_asks_to_be_reconnected() {
    let rig = Rig::start().await;
    let gateway = with_vault(&rig, with_tokens(json!({}))).await;
    let ada = Page::of_caller(&gateway, "ada").await.connect("vault").await;
    let client = gateway.caller("ada", Profile::MODERN).await;
    client.call("vault__run").await;
    rig.state().access.clear();
    rig.state().refresh.clear();
    client.invoke("vault__run", json!({})).await;
    until("the page to say so", async || ada.reloaded().await.badge("vault") == "Needs reconnecting").await;
    assert_eq!(ada.connect("vault").await.badge("vault"), "Connected");
}

#[tokio::test]
async fn a_link_asks_who_opens_it_and_offers_another_person_nothing() {
    let rig = Rig::start().await;
    let gateway = with_vault(&rig, with_tokens(json!({}))).await;
    let client = gateway.caller("ada", Profile::MODERN.declaring("{}")).await;
    let refusal = client.invoke("vault__connect", json!({})).await;
    let path = text_of(&refusal["result"]).split_once(BASE).unwrap().1.split_whitespace().next().unwrap();
    let stranger = Page::default().open(&gateway.url(path)).await;
    stranger.assert_asks_who();

    let bob = stranger.with_token(&token("bob")).await;
    bob.assert_says(403, "This link was made for someone else");
    assert_omits(&bob.html, "/connect/vault");
    assert_omits(&bob.html, ">ada<");

    // Signing out leads back to the link, for the right person to sign in.
    let ada = bob.press("sign-out", json!({})).await.with_token(&token("ada")).await;
    ada.assert_says(200, "Connect vault");
    ada.connect("vault").await.assert_says(200, "vault is connected");
    assert_eq!(Page::of_caller(&gateway, "bob").await.badge("vault"), "Not connected");
}

#[tokio::test]
async fn a_callback_works_once_and_only_for_the_browser_and_the_person_who_began_it() {
    let rig = Rig::start().await;
    let gateway = with_vault(&rig, with_tokens(json!({}))).await;
    let ada = Page::of_caller(&gateway, "ada").await;
    let others =
        [Page::default(), Page::of_caller(&gateway, "bob").await, Page::of_caller(&gateway, "ada").await];
    for other in &others {
        let callback = ada.callback_of("vault").await;
        // Once it has come to another browser, it is of no use to the one that began it either.
        for browser in [other, &ada] {
            browser.open(&callback).await.assert_says(403, "Nothing has been connected");
        }
    }
    let callback = ada.callback_of("vault").await;
    let bob = ada.press("sign-out", json!({})).await.with_token(&token("bob")).await;
    bob.open(&callback).await.assert_says(403, "no longer signed in");
    assert!(rig.issuer.requests.matching(|form| form["code"].contains(MARK)).is_empty());

    let callback = bob.callback_of("vault").await;
    let declined = bob.open(&callback.replace("code=", "error=access_denied&x=")).await.follow().await;
    declined.assert_says(200, "Access to vault was declined");
    let callback = bob.callback_of("vault").await;
    assert_eq!(bob.open(&callback).await.follow().await.badge("vault"), "Connected");
    bob.open(&callback).await.assert_says(403, "is over");
    assert_eq!(others[2].reloaded().await.badge("vault"), "Not connected");
}

#[tokio::test]
async fn an_upstream_that_the_policy_hides_is_like_one_that_does_not_exist() {
    let clients = [entry("ada", json!({"allow": ["crm/get_*"]}))];
    let upstreams = [keyed("crm"), keyed("payroll")];
    let gateway = Gateway::start(with_tokens(json!({"clients": clients, "upstreams": upstreams}))).await;
    let ada = Page::of_caller(&gateway, "ada").await;
    assert_eq!(ada.badge("crm"), "Not connected");
    assert_omits(&ada.html, "payroll");
    for name in ["payroll", "missing"] {
        let url = gateway.url(&format!("/account/connect/{name}"));
        Page::default().open(&url).await.assert_asks_who();
        ada.open(&url).await.assert_says(404, "no service of that name");
        ada.save(name, "api_key", "key-of-ada-0123").await.assert_says(404, "no service of that name");
    }
}

#[tokio::test]
async fn each_request_may_go_to_another_gateway_of_the_same_store_below_a_path() {
    let rig = Rig::start().await;
    let first = with_vault(&rig, with_tokens(json!({"public_url": format!("{BASE}/gw")}))).await;
    let second = Launch::clone(&first.launch).start().await;
    let at = |page: Page, gateway: &Gateway| Page { url: gateway.url("/gw/account"), ..page };

    let form = Page::default().open(&first.url("/gw/account")).await;
    assert_eq!(form.open(&second.url(form.between("stylesheet\" href=\"", "\""))).await.status, 200);
    let ada = at(form, &second).with_token(&token("ada")).await;
    let callback = at(ada.clone(), &first).callback_of("vault").await;
    assert_mentions(&callback, "/gw/account/callback?");
    let ada = ada.open(&callback.replace(&first.address, &second.address)).await.follow().await;
    assert_eq!(ada.badge("vault"), "Connected");

    at(ada.clone(), &first).press("sign-out", json!({})).await;
    ada.reloaded().await.assert_asks_who();
}

#[tokio::test]
async fn what_is_stored_at_an_upstream_that_is_now_denied_can_still_be_disconnected() {
    let gateway = Gateway::start(with_tokens(json!({}))).await;
    let page = Page::of_caller(&gateway, "ada").await.save("crm", "api_key", "key-of-ada-0123").await;
    gateway.reload(with_tokens(json!({"clients": [entry("ada", json!({"deny": ["crm"]}))]}))).await;
    let page = page.reloaded().await;
    assert_eq!(page.badge("crm"), "Not in use");
    page.save("crm", "api_key", "another-key-0123").await.assert_says(404, "There is no service");
    let page = page.press("connect/crm", json!({"action": "disconnect"})).await;
    page.assert_says(200, "Disconnected from crm.");
    assert_omits(&page.html, "upstream-crm");
}

#[tokio::test]
async fn without_public_url_another_host_replaces_the_registration_and_plain_http_is_explained() {
    let rig = Rig::start().await;
    let gateway = with_vault(&rig, json!({"clients": [entry("ada", json!({}))]})).await;
    let page = Page::of_caller(&gateway, "ada").await;
    let connect_at = async |host| {
        page.load(page.form("connect/vault", json!({"action": "connect"})).header("host", host)).await
    };
    for (host, registrations) in
        [("localhost:1", 1), ("localhost:1", 1), ("localhost:2", 2), ("localhost:1", 3)]
    {
        assert_eq!(connect_at(host).await.status, 303);
        assert_eq!(rig.issuer.registrations.all().len(), registrations);
    }
    connect_at("gw.example.com").await.assert_says(400, "public_url");
}
