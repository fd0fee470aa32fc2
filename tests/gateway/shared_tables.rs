//! One caller cannot use up a table that all callers share.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{Era, Gateway, Profile, entry},
};

#[tokio::test]
async fn one_callers_subscriptions_leave_room_for_anothers() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::shared(up.with(json!({"instance": "shared"}))).await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    let uris: Vec<_> = (0..5000).map(|id| format!("up://items/{id}")).collect();
    let uris: Vec<_> = uris.iter().map(String::as_str).collect();
    let _listening = join_all(uris.chunks(1000).map(|uris| ada.watch(uris))).await;

    let bob = gateway.caller("bob", Profile::LEGACY).await;
    bob.watch(&["up://readme"]).await;
    up.announce("notifications/resources/updated", json!({"uri": "up://readme"}));
    bob.notified("notifications/resources/updated").await;
}

#[tokio::test]
async fn one_callers_links_push_out_only_its_own() {
    let (a, b) = tokio::join!(Script::child("a").start(), Script::child("b").start());
    let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
    let gateway =
        Gateway::start(json!({"clients": clients, "upstreams": [a.upstream(), b.upstream()]})).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let linking = |count: usize| {
        let link = |id| json!({"type": "resource_link", "name": "n", "uri": format!("x://{id}")});
        [Step::Return(json!({"content": (0..count).map(link).collect::<Value>()}))]
    };
    bob.run("b__run", &linking(1)).await.result().await;
    ada.run("a__run", &linking(17_000)).await.result().await;

    assert_eq!(bob.result("resources/read", json!({"uri": "x://0"})).await["contents"][0]["text"], "b");
    assert_eq!(ada.result("resources/read", json!({"uri": "x://16999"})).await["contents"][0]["text"], "a");
    assert_eq!(ada.error("resources/read", json!({"uri": "x://0"})).await["code"], -32002);
}

#[tokio::test]
async fn one_callers_open_questions_leave_room_for_anothers() {
    let up = Script::new("up", ServerTransport::Events, &[Era::Legacy]).start().await;
    let gateway = Gateway::shared(up.with(json!({"instance": "shared"}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let ask = |id: usize| Step::send(json!({"id": id, "method": "sampling/createMessage", "params": {}}));
    let steps: Vec<_> = (0..=1024).map(ask).chain([Step::hang()]).collect();
    let _unanswered = ada.run("up__run", &steps).await;
    gateway.reported("server_request_dropped", "too many questions").await;

    let mut call = bob.run("up__run", &[Step::form()]).await;
    let accept = json!({"action": "accept"});
    let question = tokio::select! {
        question = call.question() => question,
        response = call.response() => panic!("bob was not asked: {response}"),
    };
    call.answer(&question, &accept).await;
    assert_eq!(call.call_info().await["answers"], json!([accept]));
}
