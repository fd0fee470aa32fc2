//! The admin UI's page of accounts.

use serde_json::json;

use super::{KEY, gateway_of, link_in, plain_clients, store_key};
use crate::{
    admin::{Browser, between, with_admin},
    fixture::Script,
    harness::{Gateway, assert_mentions, assert_omits},
};

#[tokio::test]
async fn the_admin_sees_who_has_connected_and_disconnects_one_person_without_seeing_a_key() {
    let up = Script::remote("up").start().await;
    let gateway = gateway_of(&up, with_admin(json!({}))).await;
    let browser = Browser::logged_in(&gateway).await;
    assert_mentions(browser.page("").await, "/admin/accounts");
    assert_mentions(browser.page("/accounts").await, "Nobody has connected yet");
    store_key(&gateway, "ada").await;
    store_key(&gateway, "bob").await;

    let page = browser.page("/accounts").await;
    assert_mentions(between(&page, "id=\"account-up/ada\"", "</tr>"), "Connected");
    assert_mentions(&page, "id=\"account-up/bob\"");
    assert_omits(&page, KEY);
    let found = browser.page("/accounts?q=BO&upstream=up").await;
    assert!(found.contains("account-up/bob") && !found.contains("account-up/ada"), "{found}");
    assert_omits(browser.page("/accounts?q=%22%3E%3Cb%3E&upstream=%3Cb%3E").await, "<b>");
    let tried = browser.act("/tools/up/call", &[("tool", "run")]).await;
    assert_mentions(tried, "The admin UI has no accounts");

    let fields = [("upstream", "up"), ("caller", "ada")];
    assert_mentions(browser.act("/accounts/disconnect", &fields).await, "Disconnected ada from up.");
    gateway.reported("admin_action", "disconnected the account of ada").await;
    assert_eq!(browser.submit("/accounts/disconnect", &fields).await.0, 404);
    assert_omits(browser.page("/accounts").await, "account-up/ada");
    let (ada, bob) = gateway.ada_and_bob(plain_clients()[0]).await;
    link_in(&ada.invoke("up__run", json!({})).await["result"]);
    assert_eq!(bob.call("up__run").await["tool"], "run");
}

#[tokio::test]
async fn the_navigation_has_no_accounts_while_no_upstream_asks_for_one() {
    let gateway = Gateway::start(with_admin(json!({}))).await;
    assert_omits(Browser::logged_in(&gateway).await.page("").await, "/admin/accounts");
}
