//! Git LFS's batch replies through the relay. `tests/interop/lfs.test.mjs` has the real client and a
//! real forge.

use http::{Response, request};
use serde_json::{Value, json};

use crate::harness::{Relay, VERSIONS, assert_mentions, assert_omits, merged};

const LFS: &str = "application/vnd.git-lfs+json";
const BATCH: &str = "/team/app.git/info/lfs/objects/batch";
const SECRET: &str = "Ym90Omh1bnRlcjI=";

async fn start(config: Value) -> Relay {
    let headers = json!({"Authorization": format!("Basic {SECRET}"), "Private-Token": "second-secret"});
    Relay::under(config, json!({"relay_headers": headers})).await
}

/// A batch reply with one upload, whose headers repeat both of the relay's.
fn reply(href: &str, more_headers: Value) -> String {
    let header = json!({"Authorization": format!("Basic {SECRET}"), "private-token": "second-secret"});
    let upload = json!({"href": href, "header": merged(header, more_headers), "expires_in": 60});
    json!({"objects": [{"oid": "1", "size": 1_u64 << 60, "authenticated": true, "actions": {"upload": upload}}]})
        .to_string()
}

async fn exchange(relay: &Relay, request: request::Builder, reply: String) -> Response<String> {
    relay.exchange(request, "{}", ([("content-type", LFS)], reply)).await.1
}

async fn object(relay: &Relay, request: request::Builder, reply: String) -> Value {
    let response = exchange(relay, request, reply).await;
    serde_json::from_str::<Value>(response.body()).unwrap()["objects"][0].take()
}

#[tokio::test]
async fn a_batch_reply_leads_back_through_the_relay_and_holds_no_credential() {
    let mut relay = start(json!({})).await;
    let own = format!("{}/base", relay.target.url);
    for version in VERSIONS {
        for root in [&own, "https://forge.example.com/public"] {
            let sent = reply(&format!("{root}/team/app.git/info/lfs/objects/1/2"), json!({"Accept": LFS}));
            let href = relay.gateway.url("/up/http/team/app.git/info/lfs/objects/1/2");
            let upload = json!({"href": href, "header": {"Accept": LFS}, "expires_in": 60});
            assert_eq!(
                object(&relay, Relay::request("POST", BATCH).version(version), sent).await,
                json!({"oid": "1", "size": 1_u64 << 60, "actions": {"upload": upload}})
            );
        }
    }
    let calls = relay.gateway.final_calls().await;
    assert!(calls.len() == 4 && calls.iter().all(|call| call["ok"] == true), "{calls:?}");
}

#[tokio::test]
async fn links_use_the_public_url_or_else_what_a_proxy_in_front_says() {
    for (config, root) in [
        (json!({"public_url": "https://gw.example.com/gw"}), "https://gw.example.com/gw"),
        (json!({}), "https://front.example.com"),
    ] {
        let relay = start(config).await;
        let request = Relay::request("POST", BATCH).header("x-forwarded-proto", "https");
        let request = request.header("x-forwarded-host", "front.example.com");
        let got = object(&relay, request, reply(&format!("{}/base/x?y", relay.target.url), json!({}))).await;
        assert_eq!(got["actions"]["upload"]["href"], format!("{root}/up/http/x?y"));
    }
}

#[tokio::test]
async fn a_link_to_an_object_store_keeps_its_own_headers_and_not_the_relays() {
    let relay = start(json!({})).await;
    let href = "https://store.example.com/team/app.git/1?signature=2";
    for (own, kept) in
        [(json!({}), json!({})), (json!({"Authorization": "Store 3"}), json!({"Authorization": "Store 3"}))]
    {
        let got = object(&relay, Relay::request("POST", BATCH), reply(href, own)).await;
        assert_eq!(got["actions"]["upload"], json!({"href": href, "header": kept, "expires_in": 60}));
        assert_eq!(got["authenticated"], true);
    }
}

#[tokio::test]
async fn a_link_without_a_query_is_relayed_only_if_it_is_to_the_forges_api() {
    let relay = start(json!({})).await;
    let rewritten = async |href| object(&relay, Relay::request("POST", BATCH), reply(href, json!({}))).await;
    for href in ["https://store.example/team/app.git/a", "https://store.example/lfs/team/app.git/objects/1"] {
        let got = rewritten(href).await;
        assert_eq!(got["actions"]["upload"], json!({"href": href, "header": {}, "expires_in": 60}));
        assert_eq!(got["authenticated"], true);
    }
    let got = rewritten("https://gitlab.example/Team/app.git/gitlab-lfs/objects/1").await;
    let relayed = relay.gateway.url("/up/http/team/app.git/gitlab-lfs/objects/1");
    assert_eq!(got["actions"]["upload"]["href"], relayed);
}

#[tokio::test]
async fn no_way_of_asking_shows_the_credential() {
    let relay = start(json!({})).await;
    for path in ["/team/app.git/info/lfs/objects/batch/", "/team/app.git/info/lfs/objects/%62atch?x"] {
        let response = exchange(&relay, Relay::request("POST", path), reply("/base/x", json!({}))).await;
        assert_eq!(response.status(), 200);
        assert_omits(response.body(), SECRET);
    }
    let request = Relay::request("POST", BATCH).header("accept-encoding", "gzip");
    let (got, response) = relay.exchange(request, "{}", ([("content-encoding", "gzip")], "unreadable")).await;
    assert_eq!((got.headers().get("accept-encoding"), response.status().as_u16()), (None, 502));
    for (body, said) in [(format!("not JSON: {SECRET}"), "credential"), (" ".repeat(5 << 20), "4 MiB")] {
        let response = exchange(&relay, Relay::request("POST", BATCH), body).await;
        assert_eq!(response.status(), 502);
        assert_mentions(response.body(), said);
    }
    let echo = relay.answered([("x-seen", format!("Basic {SECRET}"))]).await;
    assert_eq!(echo.headers().get("x-seen"), None);
}

#[tokio::test]
async fn other_lfs_replies_pass_as_they_are() {
    let relay = start(json!({})).await;
    let locks = r#"{ "ours": [], "theirs": [] }"#;
    let request = Relay::request("POST", "/team/app.git/info/lfs/locks/verify");
    assert_eq!(exchange(&relay, request, locks.into()).await.body(), locks);
}
