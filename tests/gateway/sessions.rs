//! The sessions of Streamable HTTP.

use futures_util::StreamExt;
use http::Method;
use serde_json::{Value, json};

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{Era, Gateway, Launch, Profile, assert_mentions, messages, within},
};

fn ping() -> Value {
    Profile::LEGACY.request(1, "ping", json!({}))
}

#[tokio::test]
async fn a_request_without_a_session_is_served() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let call = Profile::LEGACY.request(1, "tools/call", Step::call("up__run", &[Step::form()]));
    let (_, reply) = gateway.endpoint("/mcp").exchange(call).await;
    assert_eq!(reply["result"]["structuredContent"]["answers"], json!([{"action": "decline"}]));
}

#[tokio::test]
async fn delete_ends_the_session_its_stream_and_its_calls() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let session = client.endpoint();
    let stream = session.stream().await;
    let _call = client.run("up__run", &[Step::hang()]).await;
    up.wait_for(1, "tools/call").await;

    assert_eq!(session.send(Method::DELETE).await.status(), 204);
    up.wait_for_cancellation("tools/call").await;
    within("the stream to end", stream.count()).await;
    assert_eq!(session.send(Method::DELETE).await.status(), 404);
    assert_eq!(session.send(Method::GET).await.status(), 404);
    assert_eq!(session.exchange(ping()).await.0, 404);
}

#[tokio::test]
async fn an_id_that_is_forged_or_for_another_endpoint_gets_404() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let id_of = async |profile| {
        gateway.client(profile).await.endpoint().headers["mcp-session-id"].to_str().unwrap().to_owned()
    };
    let own = id_of(Profile::LEGACY).await;
    let other = id_of(Profile::LEGACY.declaring("{}")).await;
    let spliced = format!("{}.{}", own.split_once('.').unwrap().0, other.split_once('.').unwrap().1);
    for (path, id, status) in
        [("/mcp", &*own, 200), ("/mcp", "made-up", 404), ("/mcp", &spliced, 404), ("/mcp/up", &own, 404)]
    {
        assert_eq!(
            gateway.endpoint(path).with("mcp-session-id", id).exchange(ping()).await.0,
            status,
            "{path} {id}"
        );
    }
}

#[tokio::test]
async fn a_session_keeps_its_revision_and_capabilities_across_a_restart() {
    let up = Script::child("up").start().await;
    let mut gateway = Gateway::of(&[&up]).await;
    let mut session =
        gateway.client(Profile { revision: "2025-06-18", ..Profile::LEGACY }).await.endpoint().clone();
    gateway.stop().await;

    let gateway = gateway.launch.start().await;
    session.url = gateway.url("/mcp");
    session.headers.remove("mcp-protocol-version");
    let call = Profile::LEGACY.request(1, "tools/call", Step::call("up__run", &[Step::form()]));
    assert_eq!(messages(session.post(call).await).next().await.unwrap()["method"], "elicitation/create");
    assert_mentions(session.exchange(json!([ping()])).await.1, "2025-06-18 has no batches");
}

#[tokio::test]
async fn a_session_works_on_a_replica_only_if_it_has_the_same_key() {
    let replica = async |key: &str| Launch::new(json!({"secret_key": key.repeat(16)})).start().await;
    let mut session = replica("a").await.client(Profile::LEGACY).await.endpoint().clone();
    for (key, status) in [("a", 200), ("b", 404)] {
        let gateway = replica(key).await;
        session.url = gateway.url("/mcp");
        assert_eq!(session.exchange(ping()).await.0, status);
    }
}

#[tokio::test]
async fn a_session_id_from_release_0_1_0_still_has_its_capabilities() {
    // The binary of that release issued this id, with this key, to a client that declared these capabilities.
    let key = "the key of the released gateway";
    let id = "eyJuIjoiYTB0VTVGVDZYUExmMFV2bjlvQWR3U2Y3RS1kT2NWZWciLCJyIjoiMjAyNS0xMS0yNSIsImMiOjE4MiwiaSI6eyJuYW1lIjoib2xk\
              IiwidmVyc2lvbiI6IjEifSwidSI6ImFub255bW91cyJ9.rOYSKOChboP32k8QDVsQjYvs4FkHzf1YbKOZw6wLrDw";
    let declared = json!({
        "elicitation": {"url": {}},
        "sampling": {"context": {}},
        "roots": {},
        "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}},
    });
    let up = Script::new("up", ServerTransport::Stdio, &[Era::Modern]).start().await;
    let upstream = up.with(json!({"client_capabilities": ["elicitation", "sampling", "roots"]}));
    let gateway = Gateway::start(json!({"secret_key": key, "upstreams": [upstream]})).await;
    let call = Profile::LEGACY.request(1, "tools/call", json!({"name": "up__run"}));
    assert_eq!(gateway.endpoint("/mcp").with("mcp-session-id", id).exchange(call).await.0, 200);
    let sent = up.got("tools/call").pop().unwrap().message;
    assert_eq!(sent["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"], declared);
}

#[tokio::test]
async fn required_sessions_bind_legacy_clients_alone() {
    let gateway = Gateway::start(json!({"sessions": "required"})).await;
    assert_eq!(gateway.endpoint("/mcp").exchange(ping()).await.0, 400);
    assert_eq!(gateway.endpoint("/mcp").send(Method::GET).await.status(), 400);
    for profile in Profile::BOTH {
        assert!(gateway.client(profile).await.tools().await.is_empty());
    }
}

#[tokio::test]
async fn with_sessions_off_none_is_issued_and_only_post_is_allowed() {
    let gateway = Gateway::start(json!({"sessions": "off"})).await;
    let endpoint = gateway.endpoint("/mcp");
    let greeted = endpoint.post(Profile::LEGACY.opening_request()).await;
    assert_eq!((greeted.status().as_u16(), greeted.headers().get("mcp-session-id")), (200, None));
    assert_eq!(endpoint.with("mcp-session-id", "left-over").exchange(ping()).await.0, 200);
    for method in [Method::GET, Method::DELETE] {
        assert_eq!(endpoint.send(method).await.status(), 405);
    }
}

#[tokio::test]
async fn five_hundred_sessions_that_are_never_deleted_share_one_child() {
    let up = Script::child("up").start().await;
    let gateway = Launch::new(json!({"upstreams": [up.upstream()]})).listening().await;
    let endpoint = gateway.endpoint("/mcp");
    let session = async |_| {
        let greeted = endpoint.post(Profile::LEGACY.opening_request()).await;
        let session = endpoint.with("mcp-session-id", greeted.headers()["mcp-session-id"].to_str().unwrap());
        let (_, reply) =
            session.exchange(Profile::LEGACY.request(1, "tools/call", Step::call("up__run", &[]))).await;
        assert_eq!(reply["result"]["structuredContent"]["upstream"], "up");
    };
    futures_util::stream::iter(0..500).for_each_concurrent(16, session).await;
    assert_eq!(up.processes.all().len(), 1);
}

#[tokio::test]
async fn a_resource_stays_subscribed_upstream_until_its_last_session_lets_go() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let first = gateway.client(Profile::LEGACY).await;
    let second = gateway.client(Profile::LEGACY).await;
    first.watch(&["up://readme"]).await;
    second.watch(&["up://readme"]).await;
    first.result("resources/unsubscribe", json!({"uri": "up://readme"})).await;

    up.announce("notifications/resources/updated", json!({"uri": "up://readme"}));
    second.notified("notifications/resources/updated").await;
    second.endpoint().send(Method::DELETE).await;
    up.wait_for(1, "resources/unsubscribe").await;
    assert_eq!(up.got("resources/subscribe").len(), 1);
    assert!(first.notified_values("notifications/resources/updated", "uri").is_empty());
}
