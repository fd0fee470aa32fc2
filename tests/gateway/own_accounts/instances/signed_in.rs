//! Upstreams with `oauth`.

use serde_json::json;

use super::{TOOLS_CHANGED, header, refusal};
use crate::{
    harness::{Gateway, Profile, entry, until},
    sign_in::flow::{BASE, Page},
    upstream_oauth::rig::Rig,
};

async fn serve(rig: &Rig, upstream: serde_json::Value) -> Gateway {
    let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
    rig.configure(json!({"public_url": BASE, "clients": clients}), upstream);
    rig.command(&["serve"]).start().await
}

#[tokio::test]
async fn connecting_brings_the_tools_and_disconnecting_ends_the_session_for_that_person_alone() {
    let rig = Rig::start().await;
    let up = &rig.upstream;
    let gateway = serve(&rig, json!({"oauth": {"per_caller": true}})).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY.declaring("{}")).await;
    let mut pages = Vec::new();
    for (client, name) in [(&ada, "ada"), (&bob, "bob")] {
        assert_eq!(client.tools().await, ["vault__connect"]);
        assert!(client.notified_values(TOOLS_CHANGED, "").is_empty());
        pages.push(Page::of_caller(&gateway, name).await.connect("vault").await);
        client.notified(TOOLS_CHANGED).await;
        assert_eq!(client.tools().await, ["vault__run"]);
        client.watch(&["vault://readme"]).await;
    }
    let [adas, bobs] = &up.got("resources/subscribe")[..] else { panic!("each subscribes once") };
    assert_ne!(header(adas, "authorization"), header(bobs, "authorization"));

    // The operator's sign-in changes what is listed for others, and disturbs nobody's session.
    rig.sign_in().await;
    let is_listed = async || {
        up.got("tools/list").iter().any(|got| {
            [adas, bobs].iter().all(|own| header(own, "authorization") != header(got, "authorization"))
        })
    };
    until("the operator's lists", is_listed).await;

    pages[0].press("connect/vault", json!({"action": "disconnect"})).await;
    gateway.logged("because its caller is no longer connected").await;
    assert_eq!(refusal(&ada, "vault__run").await, "needs_account");
    up.announce("notifications/resources/updated", json!({"uri": "vault://readme"}));
    bob.notified("notifications/resources/updated").await;
    bob.call("vault__run").await;
    let [call] = &up.got("tools/call")[..] else { panic!("bob alone has called") };
    for name in ["authorization", "mcp-session-id"] {
        assert_eq!(header(call, name), header(bobs, name));
    }
    assert!(ada.notified_values("notifications/resources/updated", "uri").is_empty());
}

#[tokio::test]
async fn the_tools_stay_listed_for_a_person_whose_sign_in_the_issuer_has_ended() {
    let rig = Rig::start().await;
    let gateway = serve(&rig, json!({"oauth": {"per_caller": true}})).await;
    let ada = gateway.caller("ada", Profile::MODERN.declaring("{}")).await;
    Page::of_caller(&gateway, "ada").await.connect("vault").await;
    ada.call("vault__run").await;
    rig.state().access.clear();
    rig.state().refresh.clear();
    assert_eq!(refusal(&ada, "vault__run").await, "needs_account");
    gateway.logged("because its caller is no longer connected").await;
    assert_eq!(ada.tools().await, ["vault__run"]);
}

#[tokio::test]
async fn the_gateways_own_account_serves_everyone_where_only_a_header_says_who_calls() {
    let rig = Rig::start().await;
    rig.sign_in().await;
    let gateway = serve(&rig, json!({"oauth": {}, "headers": {"Who": "${caller.name}"}})).await;
    for name in ["ada", "bob"] {
        gateway.caller(name, Profile::MODERN).await.call("vault__run").await;
    }
    let [adas, bobs] = &rig.upstream.got("tools/call")[..] else { panic!("each calls once") };
    assert_eq!([header(adas, "who"), header(bobs, "who")], ["ada", "bob"]);
    assert_eq!(header(adas, "authorization"), header(bobs, "authorization"));
    assert_ne!(header(adas, "mcp-session-id"), header(bobs, "mcp-session-id"));
}
