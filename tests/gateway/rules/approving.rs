//! `approve`: another person is asked.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{assert_ran, config, plain, request_in, run, start, stopped};
use crate::{
    admin::{Browser, between, with_admin},
    commands::printed::Printed,
    fixture::Script,
    harness::{Launch, Profile, assert_has, assert_mentions, assert_omits, merged, text_of},
    sign_in::flow::{self, App, Page},
};

const NEEDED: &str = "needs_approval";

fn rules(approvers: &[&str]) -> Value {
    json!([{"name": "refunds", "when": "args.amount > 100", "action": "approve", "approvers": approvers}])
}

fn refund() -> Value {
    json!({"amount": 250, "note": "a private note"})
}

#[tokio::test]
async fn an_approver_says_yes_at_the_account_page_and_nobody_approves_their_own_call() {
    let up = Script::child("up").start().await;
    let mut gateway = start(&up, rules(&["ada", "bob"]), json!({})).await;
    // A client that could ask its own person is not made to.
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let id = request_in(&run(&ada, refund()).await, NEEDED);
    assert_has(
        &gateway.reported("approval_requested", &id).await,
        json!({"upstream": "up", "subject": "run"}),
    );

    let own = Page::of_request(&gateway, "ada", &id).await;
    own.assert_says(200, "Needs another person");
    assert_omits(&own.html, "value=\"yes\"");
    own.answer_request("yes").await.assert_says(403, "Nobody approves their own call");
    Page::of_request(&gateway, "eve", &id)
        .await
        .answer_request("yes")
        .await
        .assert_says(404, "no such request");
    assert_eq!(request_in(&run(&ada, refund()).await, NEEDED), id);

    Page::of_caller(&gateway, "bob").await.assert_says(200, &format!("/account/requests/{id}"));
    let page = Page::of_request(&gateway, "bob", &id).await;
    page.assert_says(200, "a private note");
    page.answer_request("yes").await.assert_says(200, "Approved. The call runs when ada makes it again");
    gateway.reported("approval_decided", "bob approved the call of ada").await;

    request_in(&run(&gateway.caller("eve", plain()).await, refund()).await, NEEDED);
    request_in(&run(&ada, merged(refund(), json!({"amount": 2500}))).await, NEEDED);
    assert_ran(&run(&ada, refund()).await);
    let lines = gateway.final_calls().await;
    assert_has(&lines[0], json!({"rule": "refunds", "decision": NEEDED, "request": id, "approver": null}));
    assert_has(
        &lines[4],
        json!({"rule": "refunds", "decision": "approved", "request": id, "approver": "bob"}),
    );
    assert_eq!(gateway.launch.events("approval_requested").len(), 3);
    assert_omits(gateway.launch.read("state/calls.jsonl") + &gateway.whole_log().await, "a private note");
}

#[tokio::test]
async fn a_no_is_told_to_the_caller_and_an_approver_who_is_removed_can_no_longer_answer() {
    let up = Script::child("up").start().await;
    let gateway = start(&up, rules(&["bob"]), json!({})).await;
    let ada = gateway.caller("ada", plain()).await;
    let id = request_in(&run(&ada, refund()).await, NEEDED);
    Page::of_request(&gateway, "bob", &id).await.answer_request("no").await.assert_says(200, "Declined");
    assert_mentions(stopped(&run(&ada, refund()).await), "was not approved");
    assert_has(&gateway.journaled(2).await, json!({"decision": "declined", "approver": "bob"}));

    let page = Page::of_request(&gateway, "bob", &request_in(&run(&ada, refund()).await, NEEDED)).await;
    gateway.reload(config(&up, rules(&["eve"]))).await;
    page.answer_request("yes").await.assert_says(404, "no such request");
    assert!(up.got("tools/call").is_empty());
}

#[tokio::test]
async fn a_group_approves_by_its_claims_and_a_clients_token_cannot_open_the_page() {
    let up = Script::child("up").start().await;
    let users = ["ada", "bob"].map(|name| flow::user(name, json!({"claims": {"groups": "finance"}})));
    let clients = json!([{"name": "finance", "claims": {"groups": "finance"}}]);
    let settings = json!({"login": {"users": users}, "clients": clients, "rules": rules(&["finance"]), "upstreams": [up.upstream()]});
    let gateway = flow::start(settings).await;
    let app = App::new(&gateway).await;
    let ada = gateway.client_with_token(&app.sign_in("ada").await.access, plain()).await;
    let result = run(&ada, refund()).await;
    let path = format!("/account/requests/{}", request_in(&result, NEEDED));
    assert_mentions(text_of(&result), &format!("{}{path}", flow::BASE));

    let open = async || Page::default().open(&gateway.url(&path)).await;
    assert_eq!(open().await.with_token(&app.sign_in("bob").await.access).await.status, 403);
    open().await.with_password("ada").await.answer_request("yes").await.assert_says(403, "their own call");
    open().await.with_password("bob").await.answer_request("yes").await.assert_says(200, "Approved");
    assert_ran(&run(&ada, refund()).await);
}

#[tokio::test]
async fn the_admin_approves_any_call_but_their_own() {
    let up = Script::child("up").start().await;
    let gateway = start(&up, json!([{"name": "all", "action": "approve"}]), with_admin(json!({}))).await;
    let admin = Browser::logged_in(&gateway).await;
    admin.act("/tools/up/call", &[("tool", "run")]).await;
    let own = between(&admin.page("/approvals").await, "id=\"request-", "\"").to_owned();
    let refused = admin.submit(&format!("/approvals/{own}"), &[("answer", "yes")]).await;
    assert_eq!(refused, (403, "Nobody approves their own call.".into()));

    let ada = gateway.caller("ada", plain()).await;
    let path = format!("/approvals/{}", request_in(&run(&ada, refund()).await, NEEDED));
    assert_mentions(admin.page(&path).await, "a private note");
    admin.act(&path, &[("answer", "yes")]).await;
    assert_ran(&run(&ada, refund()).await);
    assert_eq!(gateway.journaled(3).await["approver"], "admin:admin");
}

#[tokio::test]
async fn the_command_lists_shows_and_answers_requests_but_not_the_operators_own() {
    let up = Script::child("up").start().await;
    let gateway = start(&up, rules(&["bob"]), json!({})).await;
    let command = async |arguments: &[&str]| Printed::by(&gateway.launch.instead(arguments)).await;
    assert_eq!(command(&["approvals"]).await.success(), "No call is waiting for an answer.\n");
    let ada = gateway.caller("ada", plain()).await;
    let arguments = json!({"amount": 250, "note": "\u{1b}[2J\u{9b}"});
    let id = request_in(&run(&ada, arguments.clone()).await, NEEDED);

    let listed = command(&["approvals", "--json"]).await.json();
    assert_has(
        &listed[0],
        json!({"id": id, "caller": "ada", "tool": "up/run", "needs": "approval", "state": "waiting"}),
    );
    assert_mentions(command(&["approvals", &id]).await.success(), r#"  "note": "\u001b[2J\u009b""#);
    command(&["approvals", "absent", "--approve"]).await.assert_fails(1, "there is no such request");
    assert_mentions(command(&["approvals", &id, "--decline"]).await.success(), "declined");
    gateway.reported("approval_decided", "operator:shell declined").await;
    stopped(&run(&ada, arguments).await);

    let call = ["call", "up__run", r#"{"amount": 250}"#, "--json"];
    let own = request_in(&serde_json::from_str(&command(&call).await.stdout).unwrap(), NEEDED);
    command(&["approvals", &own, "--approve"]).await.assert_fails(1, "nobody approves their own call");
    Page::of_request(&gateway, "bob", &own).await.answer_request("yes").await.assert_says(200, "Approved");
    assert_ran(&command(&call).await.json());
}

#[tokio::test]
async fn gateways_that_share_a_store_and_race_on_one_yes_run_the_call_once() {
    let up = Script::remote("up").start().await;
    let launch = Launch::new(config(&up, rules(&["bob"])));
    let gateways = [launch.start().await, launch.start().await];
    let clients = join_all(gateways.iter().map(|gateway| gateway.caller("ada", plain()))).await;
    for round in 1..=3 {
        let id = request_in(&run(&clients[0], refund()).await, NEEDED);
        Page::of_request(&gateways[1], "bob", &id)
            .await
            .answer_request("yes")
            .await
            .assert_says(200, "Approved");
        join_all(clients.iter().cycle().take(8).map(|client| run(client, refund()))).await;
        assert_eq!(up.got("tools/call").len(), round);
    }
}
