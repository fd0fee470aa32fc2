//! `confirm`: the caller's own person is asked.

use serde_json::{Value, json};

use super::{assert_ran, config, plain, refusal, request_in, run, start, stopped};
use crate::{
    admin::{Browser, between, with_admin},
    fixture::{Script, ServerTransport, Step, tool},
    harness::{
        Era, Launch, Profile, Transport, assert_has, assert_mentions, assert_omits, merged, sample, text_of,
        until,
    },
    sign_in::flow::Page,
};

const NEEDED: &str = "needs_confirmation";

fn rules() -> Value {
    json!([{"name": "ask", "action": "confirm", "message": "This writes a file."}])
}

fn params() -> Value {
    json!({"name": "up__run", "arguments": {"path": "/a", "mode": 1}})
}

fn accept() -> Value {
    json!({"action": "accept", "content": {}})
}

#[tokio::test]
async fn a_client_with_elicitation_asks_its_person_and_only_a_yes_runs_the_call() {
    let (legacy, modern) = (Profile::LEGACY, Profile::MODERN);
    let over =
        |profile: Profile| [Transport::Http, Transport::Stdio].map(|transport| profile.over(transport));
    let first_with_forms = Profile { revision: "2025-06-18", ..legacy }.declaring(r#"{"elicitation":{}}"#);
    for profile in [over(legacy), over(modern), [legacy.over(Transport::Sse), first_with_forms]].concat() {
        let up = Script::child("up").start().await;
        let launch = Launch::new(json!({"rules": rules(), "upstreams": [up.upstream()]}));
        let (gateway, client) = launch.connect(profile).await;
        for action in ["decline", "cancel"] {
            let mut call = client.begin("tools/call", params()).await;
            call.answer(&call.question().await, &json!({"action": action})).await;
            assert_mentions(stopped(&call.result().await), "The user did not confirm");
        }
        assert!(up.got("tools/call").is_empty());

        let mut call = client.begin("tools/call", params()).await;
        let question = call.question().await;
        let shown =
            "Allow this call of up/run? This writes a file.\n\n{\n  \"mode\": 1,\n  \"path\": \"/a\"\n}";
        assert_eq!([&question["method"], &question["params"]["message"]], ["elicitation/create", shown]);
        call.answer(&question, &accept()).await;
        assert_ran(&call.result().await);
        let [sent] = &up.got("tools/call")[..] else { panic!("not one call") };
        assert_has(
            &sent.message["params"],
            json!({"arguments": params()["arguments"], "inputResponses": null}),
        );
        let line = json!({"rule": "ask", "decision": "confirmed", "approver": "anonymous", "ok": true});
        assert_has(&gateway.journaled(6).await, line);
    }
}

#[tokio::test]
async fn a_modern_clients_yes_serves_once_and_only_its_own_caller_and_arguments() {
    let up = Script::child("up").start().await;
    let gateway = start(&up, rules(), json!({})).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
    let call = ada.begin("tools/call", params()).await;
    let retry = call.retry(&call.question().await, &accept()).await;

    assert_mentions(bob.error("tools/call", retry.clone()).await, "requestState is altered");
    let unasked = merged(params(), json!({"inputResponses": retry["inputResponses"]}));
    let swapped = merged(retry.clone(), json!({"arguments": {"path": "/etc/passwd"}}));
    for params in [unasked, swapped] {
        assert_eq!(ada.result("tools/call", params).await["resultType"], "input_required");
    }
    assert!(up.got("tools/call").is_empty());
    assert_ran(&ada.result("tools/call", retry.clone()).await);
    assert_eq!(ada.result("tools/call", retry).await["resultType"], "input_required");
    assert_eq!(up.got("tools/call").len(), 1);
}

#[tokio::test]
async fn a_call_that_waits_holds_no_slot() {
    for profile in Profile::BOTH {
        let up = Script::child("up").tools(&["run", "free"]).start().await;
        let rules = json!([{"name": "ask", "tools": ["up/run"], "action": "confirm"}]);
        let mut settings =
            merged(config(&up, rules), json!({"max_calls": 1, "max_concurrent": 1, "queue_timeout": "0s"}));
        settings["clients"][0]["max_concurrent"] = 1.into();
        let gateway = Launch::new(settings).start().await;
        let ada = gateway.caller("ada", profile).await;
        let mut call = ada.begin("tools/call", params()).await;
        let question = call.question().await;
        assert_eq!(sample(&gateway.metrics("bob").await, "portico_calls_in_flight"), 0.0);
        assert_eq!(ada.call("up__free").await["tool"], "free");
        call.answer(&question, &accept()).await;
        assert_ran(&call.result().await);
    }
}

#[tokio::test]
async fn a_confirmed_call_can_still_be_asked_the_upstreams_own_questions_and_is_confirmed_once() {
    for (profile, era) in Profile::BOTH.into_iter().flat_map(|it| [(it, Era::Legacy), (it, Era::Modern)]) {
        let up = Script::new("up", ServerTransport::Events, &[era]).start().await;
        let gateway = start(&up, rules(), json!({})).await;
        let ada = gateway.caller("ada", profile).await;
        let mut call = ada.run("up__run", &[Step::form(), Step::form()]).await;
        call.answer(&call.question().await, &accept()).await;
        let named = json!({"action": "accept", "content": {"name": "Ada"}});
        for _ in 0..2 {
            let question = call.question().await;
            assert_eq!(question["params"]["message"], "Name?");
            call.answer(&question, &named).await;
        }
        assert_eq!(call.call_info().await["answers"], json!([named, named]));
    }
}

#[tokio::test]
async fn a_client_that_fails_to_ask_gets_the_link() {
    let up = Script::child("up").start().await;
    let gateway = start(&up, rules(), json!({})).await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let call = ada.begin("tools/call", params()).await;
    let id = call.question().await["id"].take();
    ada.send(json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "No"}})).await;
    assert!(refusal(&call.result().await, NEEDED)["url"].is_string());
    assert!(up.got("tools/call").is_empty());
}

#[tokio::test]
async fn without_elicitation_the_link_leads_to_a_page_that_only_the_caller_can_use() {
    let up = Script::child("up").start().await;
    let gateway = start(&up, rules(), with_admin(json!({}))).await;
    let ada = gateway.caller("ada", plain()).await;
    let arguments = json!({"html": "</pre><script>alert(1)</script>", "hidden": "a\u{202e}b\u{e0041}", "long": "x".repeat(50_000)});
    let result = run(&ada, arguments.clone()).await;
    let id = request_in(&result, NEEDED);
    let link = gateway.url(&format!("/account/requests/{id}"));
    assert!(
        text_of(&result).ends_with(&format!(" {link}")) && refusal(&result, NEEDED)["url"] == link,
        "{result}"
    );
    assert_eq!(request_in(&run(&ada, arguments.clone()).await, NEEDED), id);

    let stranger = Page::default().open(&link).await;
    stranger.assert_asks_who();
    let as_bob = Page::of_request(&gateway, "bob", &id).await;
    as_bob.assert_says(404, "There is no such request");
    as_bob.answer_request("yes").await.assert_says(404, "There is no such request");
    assert_omits(&Page::of_caller(&gateway, "bob").await.html, &id);
    let admin = Browser::logged_in(&gateway).await;
    assert_eq!(admin.submit(&format!("/approvals/{id}"), &[("answer", "yes")]).await.0, 404);
    let by_operator = gateway.launch.instead(&["approvals", &id, "--approve"]).failure().await;
    assert_mentions(by_operator, "only the caller's own person");

    let page = stranger.with_token(&crate::harness::token("ada")).await;
    page.assert_says(200, "Confirm this call?");
    let shown = page.between("id=\"arguments\"", "</pre>");
    assert_omits(shown, "<script>");
    [r"a\u202eb\udb40\udc41", "alert(1)", &"x".repeat(50_000)]
        .iter()
        .for_each(|part| assert_mentions(shown, part));
    page.answer_request("yes").await.assert_says(200, "Confirmed. Go back to your app");

    let reordered = Value::from_iter(arguments.as_object().unwrap().clone().into_iter().rev());
    assert_ran(&run(&gateway.caller("ada", Profile::MODERN.declaring("{}")).await, reordered).await);
    assert_ne!(request_in(&run(&ada, arguments).await, NEEDED), id);
    assert_eq!(up.got("tools/call").len(), 1);
}

#[tokio::test]
async fn a_request_and_its_yes_survive_restarts_and_the_store_shows_no_argument() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(config(&up, rules()));
    let arguments = json!({"note": "a private note"});
    let mut gateway = launch.start().await;
    let id = request_in(&run(&gateway.caller("ada", plain()).await, arguments.clone()).await, NEEDED);
    gateway.end(rustix::process::Signal::KILL).await;
    assert_omits(
        String::from_utf8_lossy(&std::fs::read(launch.path("state/state.db")).unwrap()),
        "a private note",
    );

    let mut gateway = launch.start().await;
    Page::of_request(&gateway, "ada", &id).await.answer_request("yes").await.assert_says(200, "Confirmed");
    gateway.stop().await;
    assert_ran(&run(&launch.start().await.caller("ada", plain()).await, arguments).await);
}

#[tokio::test]
async fn a_request_and_a_yes_both_expire() {
    let up = Script::child("up").start().await;
    let gateway =
        start(&up, json!([{"name": "ask", "action": "confirm", "expires_in": "2s"}]), json!({})).await;
    let ada = gateway.caller("ada", plain()).await;
    let account = Page::of_caller(&gateway, "ada").await;
    // On a busy machine a request may lapse before it is answered, and is then made again.
    until("a yes", async || {
        let id = request_in(&run(&ada, json!({"n": 1})).await, NEEDED);
        account
            .open(&gateway.url(&format!("/account/requests/{id}")))
            .await
            .answer_request("yes")
            .await
            .status
            == 200
    })
    .await;
    let unanswered = request_in(&run(&ada, json!({"n": 2})).await, NEEDED);
    until("both to lapse", async || account.reloaded().await.html.contains("No call is waiting")).await;

    let late = Page::of_request(&gateway, "ada", &unanswered).await.answer_request("yes").await;
    late.assert_says(404, "There is no such request");
    for number in [1, 2] {
        request_in(&run(&ada, json!({"n": number})).await, NEEDED);
    }
    assert!(up.got("tools/call").is_empty());
}

#[tokio::test]
async fn one_caller_has_only_so_many_requests_and_none_that_is_too_long_to_read() {
    let up = Script::child("up").start().await;
    let gateway = start(&up, rules(), json!({})).await;
    let (ada, bob) = gateway.ada_and_bob(plain()).await;
    assert_mentions(stopped(&run(&ada, json!({"text": "x".repeat(1 << 20)})).await), "over 1 MiB");
    for number in 0..20 {
        request_in(&run(&ada, json!({"n": number})).await, NEEDED);
    }
    assert_mentions(stopped(&run(&ada, json!({"n": 20})).await), "20 of this caller's calls are waiting");
    request_in(&run(&bob, json!({"n": 20})).await, NEEDED);

    assert_mentions(gateway.launch.instead(&["forget", "ada"]).success().await, "Deleted 20 requests");
    request_in(&run(&ada, json!({"n": 20})).await, NEEDED);
}

#[tokio::test]
async fn a_yes_is_not_used_up_by_a_call_that_never_reached_its_upstream() {
    let up = Script::child("up").tools(&["run", "free"]).start().await;
    let rules = json!([{"name": "ask", "tools": ["up/run"], "action": "confirm"}]);
    let gateway = start(&up, rules, json!({"max_concurrent": 1, "queue_timeout": "0s"})).await;
    let ada = gateway.caller("ada", plain()).await;
    let id = request_in(&run(&ada, params()["arguments"].take()).await, NEEDED);
    Page::of_request(&gateway, "ada", &id).await.answer_request("yes").await;

    let busy = ada.run("up__free", &[Step::wait("go")]).await;
    up.wait_for(1, "tools/call").await;
    assert_eq!(ada.error("tools/call", params()).await["data"]["reason"], "concurrency_limit");
    up.open("go");
    busy.result().await;
    assert_ran(&ada.result("tools/call", params()).await);
    request_in(&ada.result("tools/call", params()).await, NEEDED);
}

#[tokio::test]
async fn a_confirmed_call_is_not_sent_again_though_its_tool_says_that_it_may_be() {
    let hinted = merged(tool("run"), json!({"annotations": {"idempotentHint": true}}));
    let up = Script { tools: vec![hinted], ..Script::child("up") }.start().await;
    let gateway = start(&up, rules(), json!({})).await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let mut call = ada.run("up__run", &[Step::Crash]).await;
    call.answer(&call.question().await, &accept()).await;
    assert_has(&call.error().await["data"], json!({"reason": "upstream_disconnected", "retryable": false}));
    assert_eq!(up.got("tools/call").len(), 1);
}

#[tokio::test]
async fn a_no_that_comes_after_its_request_has_lapsed_still_ends_the_call() {
    let up = Script::child("up").start().await;
    let gateway =
        start(&up, json!([{"name": "ask", "action": "confirm", "expires_in": "1s"}]), json!({})).await;
    let account = Page::of_caller(&gateway, "ada").await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let mut call = ada.begin("tools/call", params()).await;
    let question = call.question().await;
    until("it to lapse", async || account.reloaded().await.html.contains("No call is waiting")).await;
    call.answer(&question, &json!({"action": "decline"})).await;
    assert_mentions(call.error().await["message"].to_string(), "did not confirm");
}

#[tokio::test]
async fn a_call_is_refused_if_its_request_cannot_be_stored() {
    let up = Script::child("up").start().await;
    let gateway = Launch::new(config(&up, rules())).file("state/state.db", "not a database").start().await;
    assert_mentions(
        stopped(&run(&gateway.caller("ada", plain()).await, json!({})).await),
        "cannot reach its state",
    );
    assert!(up.got("tools/call").is_empty());
}

#[tokio::test]
async fn the_admin_confirms_their_own_call_and_so_does_the_person_behind_stdio() {
    let up = Script::child("up").start().await;
    let gateway = start(&up, rules(), with_admin(json!({}))).await;
    let admin = Browser::logged_in(&gateway).await;
    let call = async || admin.act("/tools/up/call", &[("tool", "run")]).await;
    assert_mentions(call().await, "Confirm it on the Approvals page");
    let id = between(&admin.page("/approvals").await, "id=\"request-", "\"").to_owned();
    admin.act(&format!("/approvals/{id}"), &[("answer", "yes")]).await;
    call().await;
    assert_eq!(up.got("tools/call").len(), 1);

    let (_stdio, client) = gateway.launch.connect(plain().over(Transport::Stdio)).await;
    let result = run(&client, json!({})).await;
    let id = request_in(&result, NEEDED);
    assert_mentions(text_of(&result), &format!("`portico approvals {id}`"));
    gateway.launch.instead(&["approvals", &id, "--approve"]).success().await;
    assert_ran(&run(&client, json!({})).await);
}
