//! Questions beyond the plain case: who is offered what, and what a retry may carry.

use serde_json::{Value, json};

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{
        Era, Gateway, Launch, Pending, Profile, Transport, assert_has, assert_mentions, merged, until,
    },
};

fn accept() -> Value {
    json!({"action": "accept"})
}

#[tokio::test]
async fn a_demand_to_visit_a_url_is_an_error_to_legacy_clients_and_a_question_to_modern_ones() {
    let visit =
        json!({"mode": "url", "elicitationId": "e", "url": "https://example.com/in", "message": "Sign in"});
    let demand = json!({"code": -32042, "message": "Sign in first", "data": {"elicitations": [visit]}});
    for server_transport in [ServerTransport::Stdio, ServerTransport::Json, ServerTransport::Sse] {
        let up = Script::new("up", server_transport, &[Era::Legacy])
            .before("tools/call", &[Step::Fail(demand.clone())])
            .start()
            .await;
        let gateway = Gateway::of(&[&up]).await;
        assert_eq!(gateway.client(Profile::LEGACY).await.run("up__run", &[]).await.error().await, demand);
        let unable = gateway.client(Profile::MODERN.declaring("{}")).await;
        assert_eq!(unable.run("up__run", &[]).await.error().await["code"], -32021);

        let client = gateway.client(Profile::MODERN).await;
        let mut declined = client.run("up__run", &[]).await;
        let mut accepted = client.run("up__run", &[]).await;
        let question = accepted.question().await;
        assert_eq!(question["params"]["url"], visit["url"]);
        declined.answer(&question, &json!({"action": "decline"})).await;
        assert_eq!(declined.result().await["isError"], true);
        up.script.lock().preludes.clear();
        accepted.answer(&question, &accept()).await;
        assert_eq!(accepted.call_info().await["tool"], "run");
    }
}

#[tokio::test]
async fn request_state_fits_only_the_request_that_it_was_given_for() {
    for era in [Era::Legacy, Era::Modern] {
        let up = Script::new("up", ServerTransport::Stdio, &[era]).tools(&["run", "other"]).start().await;
        let gateway = Gateway::of(&[&up]).await;
        let client = gateway.client(Profile::MODERN).await;
        let call = client.run("up__run", &[Step::form()]).await;
        let retry = call.retry(&call.question().await, &accept()).await;
        for change in
            [json!({"name": "up__other"}), json!({"arguments": {}}), json!({"requestState": "[1,[]]"})]
        {
            assert_eq!(client.error("tools/call", merged(retry.clone(), change)).await["code"], -32602);
        }
        assert_eq!(up.got("tools/call").len(), 1);
        assert_eq!(client.begin("tools/call", retry).await.call_info().await["answers"], json!([accept()]));
    }
}

#[tokio::test]
async fn a_parked_call_asks_again_without_an_answer_and_takes_only_one() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::MODERN).await;
    let first = client.run("up__run", &[Step::form()]).await;
    let question = first.question().await;
    let unanswered = merged(first.retry(&question, &accept()).await, json!({"inputResponses": {}}));
    let second = client.begin("tools/call", unanswered).await;
    assert_eq!(second.question().await, question);

    let retry = second.retry(&question, &accept()).await;
    client.begin("tools/call", retry.clone()).await.call_info().await;
    assert_eq!(client.error("tools/call", retry).await["code"], -32602);
    assert_eq!(up.got("tools/call").len(), 1);
}

#[tokio::test]
async fn a_question_on_a_replys_own_stream_reaches_that_call_and_not_the_latest() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let asked = gateway.client(Profile::LEGACY).await;
    let bystander = gateway.client(Profile::LEGACY).await;
    let call = asked.run("up__run", &[Step::wait("go"), Step::log("error"), Step::form()]).await;
    up.wait_for(1, "tools/call").await;
    let _latest = bystander.run("up__run", &[Step::hang()]).await;
    up.wait_for(2, "tools/call").await;
    up.open("go");
    call.question().await;
    assert_eq!(asked.notified_values("notifications/message", "level"), ["error"]);
    assert_eq!(bystander.inbox.all(), [] as [Value; 0]);
}

#[tokio::test]
async fn a_refused_question_is_reported_with_the_remedy() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    gateway
        .client(Profile::LEGACY.declaring("{}"))
        .await
        .run("up__run", &[Step::form()])
        .await
        .result()
        .await;
    assert_mentions(gateway.logged("server_request_dropped").await, "instance: per_caller");
}

#[tokio::test]
async fn over_http_roots_are_neither_offered_nor_given_unless_configured() {
    for instance in ["shared", "per_caller"] {
        let up = Script::child("up").start().await;
        let gateway = Gateway::start(json!({"upstreams": [up.with(json!({"instance": instance}))]})).await;
        let client = gateway.client(Profile::LEGACY).await;
        assert_eq!(
            client.run("up__run", &[Step::roots()]).await.call_info().await["answers"][0]["code"],
            -32601
        );
        let offered = up.got("initialize").pop().unwrap().message["params"]["capabilities"].take();
        assert!(offered["elicitation"].is_object() && offered["roots"].is_null(), "{offered}");
    }
}

#[tokio::test]
async fn an_upstream_that_serves_one_client_is_offered_what_that_client_declared() {
    let declared = r#"{"sampling":{},"roots":{"listChanged":true}}"#;
    let per_caller =
        json!({"instance": "per_caller", "client_capabilities": ["elicitation", "sampling", "roots"]});
    for (transport, settings) in [(Transport::Stdio, json!({})), (Transport::Http, per_caller)] {
        let up = Script::child("up").start().await;
        let launch = Launch::new(json!({"upstreams": [up.with(settings)]}));
        let (_gateway, client) = launch.connect(Profile::LEGACY.over(transport).declaring(declared)).await;
        client.call("up__run").await;
        assert_eq!(
            up.got("initialize").pop().unwrap().message["params"]["capabilities"].to_string(),
            declared
        );
        client.notify("notifications/roots/list_changed", json!({})).await;
        up.wait_for(1, "notifications/roots/list_changed").await;
    }
}

#[tokio::test]
async fn a_child_that_asks_for_roots_as_it_starts_gets_those_of_the_stdio_client() {
    let roots = json!({"roots": [{"uri": "file:///project"}]});
    for profile in Profile::BOTH {
        let ask = Step::Raw(json!({"jsonrpc": "2.0", "id": "early", "method": "roots/list"}).to_string());
        let up = Script::child("up").before("tools/list", &[ask]).start().await;
        let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
        let (_gateway, client) = launch.connect(profile.over(Transport::Stdio)).await;
        let mut call = client.run("up__run", &[]).await;
        let question = call.question().await;
        call.answer(&question, &roots).await;
        call.call_info().await;
        let answer = up.received.nth(0, "the answer", |received| received.message["id"] == "early").await;
        assert_eq!(answer.message["result"], roots);
    }
}

#[tokio::test]
async fn a_question_outlives_the_unrelated_call_that_it_was_put_through() {
    for transport in [Transport::Http, Transport::Sse, Transport::Stdio] {
        let up = Script::child("up").start().await;
        let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
        let (_gateway, client) = launch.connect(Profile::LEGACY.over(transport)).await;
        let mut asking = client.run("up__run", &[Step::wait("ask"), Step::form()]).await;
        up.wait_for(1, "tools/call").await;
        let latest = client.run("up__run", &[Step::wait("end")]).await;
        up.wait_for(2, "tools/call").await;
        up.open("ask");
        let question = asking.question().await;
        up.open("end");
        latest.call_info().await;
        asking.answer(&question, &accept()).await;
        assert_eq!(asking.call_info().await["answers"], json!([accept()]));
    }
}

#[tokio::test]
async fn two_calls_that_ask_a_modern_client_at_once_both_get_their_answers() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::MODERN).await;
    let mut calls =
        [client.run("up__run", &[Step::form()]).await, client.run("up__run", &[Step::form()]).await];
    let finish = async |call: &mut Pending<'_>| {
        while call.result().await["resultType"] == "input_required" {
            let question = call.question().await;
            call.answer(&question, &accept()).await;
        }
        assert_eq!(call.call_info().await["answers"], json!([accept()]));
    };
    futures_util::future::join_all(calls.each_mut().map(&finish)).await;
}

#[tokio::test]
async fn a_parked_call_still_answers_its_upstreams_ping() {
    let up = Script::new("up", ServerTransport::Events, &[Era::Legacy]).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::MODERN).await;
    let ping = Step::send(json!({"id": "ping", "method": "ping"}));
    let call =
        client.run("up__run", &[Step::unawaited_form(), Step::wait("parked"), ping, Step::hang()]).await;
    call.question().await;
    up.open("parked");
    let pong = up.received.nth(0, "a pong", |received| received.message["id"] == "ping").await;
    assert_eq!(pong.message["result"], json!({}));
}

#[tokio::test]
async fn a_parked_call_whose_upstream_dies_gives_up_its_slot() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(json!({"upstreams": [up.with(json!({"max_concurrent": 1}))]})).await;
    let client = gateway.client(Profile::MODERN).await;
    let steps = [Step::unawaited_form(), Step::wait("parked"), Step::Crash, Step::hang()];
    client.run("up__run", &steps).await.question().await;
    up.open("parked");
    assert_eq!(gateway.journaled(1).await["ok"], false);
    until("the next call", async || client.invoke("up__run", json!({})).await["result"].is_object()).await;
}

#[tokio::test]
async fn a_client_is_told_when_a_question_is_withdrawn_or_its_call_or_upstream_is_gone() {
    for transport in [Transport::Stdio, Transport::Http] {
        for ending in [Some(Step::cancellation("open")), Some(Step::Crash), None] {
            let up = Script::child("up").start().await;
            let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
            let (_gateway, client) = launch.connect(Profile::LEGACY.over(transport)).await;
            // The call never ends by itself, which would withdraw its question too.
            let then = ending.clone().unwrap_or(Step::hang());
            let steps = [Step::unawaited_form(), Step::wait("asked"), then, Step::hang()];
            let call = client.run("up__run", &steps).await;
            let question = call.question().await;
            up.open("asked");
            if ending.is_none() {
                client.notify("notifications/cancelled", json!({"requestId": call.request["id"]})).await;
            }
            assert_eq!(client.notified("notifications/cancelled").await["requestId"], question["id"]);
        }
    }
}

#[tokio::test]
async fn a_question_past_an_upstreams_cap_is_refused_until_another_is_answered() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let ask = |id: usize| {
        let params =
            json!({"message": id.to_string(), "requestedSchema": {"type": "object", "properties": {}}});
        Step::send(json!({"id": id, "method": "elicitation/create", "params": params}))
    };
    let steps: Vec<_> = (0..=1024).map(ask).chain([Step::wait("go"), ask(1025), Step::hang()]).collect();
    let mut call = client.run("up__run", &steps).await;
    let answer = async |index| {
        up.received.nth(index, "an answer", |received| received.message["result"].is_object()).await.message
    };
    assert_has(&answer(0).await, json!({"id": 1024, "result": {"action": "decline"}}));
    gateway.reported("server_request_dropped", "too many questions").await;

    let first = call.question().await;
    call.answer(&first, &accept()).await;
    assert_eq!(answer(1).await["result"], accept());
    up.open("go");
    client.inbox.take("the next question", |message| message["params"]["message"] == "1025").await;
}
