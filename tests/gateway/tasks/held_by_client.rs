//! Clients that hold tasks, with upstreams of either era.

use super::*;

#[tokio::test]
async fn a_legacy_upstreams_task_is_relayed_with_its_question_and_its_result_meets_the_layers() {
    for transport in [ServerTransport::Stdio, ServerTransport::Json] {
        let result = merged(said(SECRET), json!({"_meta": {RELATED: {"taskId": "t1"}}}));
        let up = legacy(transport, &[Step::form(), Step::Return(result)]).await;
        let mut gateway = start(&up).await;
        for profile in BOTH.into_iter().flat_map(|profile| [profile, profile.over(Transport::Sse)]) {
            let client = gateway.client(profile).await;
            let task = client.task(&[]).await;
            task.until("input_required").await;
            let result = task.answer(&accepted("Ada")).await["result"].take();
            assert_eq!(text_of(&result), MARKER);
            let related = if profile.era() == Era::Legacy { &task.id } else { &Value::Null };
            assert_eq!(&result["_meta"][RELATED]["taskId"], related);
            assert_eq!(task.get().await["status"], "completed");
        }
        let asked_for =
            up.got("tools/call").into_iter().map(|mut call| call.message["params"]["task"].take());
        assert!(asked_for.eq([json!({"ttl": 60_000}), json!({"ttl": 60_000}), json!({}), json!({})]));
        assert_eq!(up.received.matching(|it| it.message["result"] == accepted("Ada")).len(), 4);
        let lines = gateway.final_calls().await;
        assert_eq!(lines.len(), 4, "{lines:?}");
        assert!(lines.iter().all(|line| line["ok"] == true && line["task"].is_string()), "{lines:?}");
    }
}

#[tokio::test]
async fn a_modern_upstreams_task_is_relayed_with_its_question_and_its_result_is_truncated() {
    for profile in BOTH {
        let asking = json!({"status": "input_required", "statusMessage": SECRET, "inputRequests": {"q": form(SECRET)}});
        let (up, state) = modern(asking).await;
        let upstreams = [up.with(json!({"max_result_bytes": 1024}))];
        let gateway = Gateway::start(json!({"redact": {"values": [SECRET]}, "upstreams": upstreams})).await;
        let client = gateway.client(profile).await;
        let task = client.task(&[]).await;
        until("its message", async || task.get().await["statusMessage"] == MARKER).await;
        assert_omits(task.until("input_required").await, SECRET);
        let finishing = async {
            assert_eq!(
                up.wait_for(1, "tasks/update").await.message["params"]["inputResponses"],
                json!({"q": accepted("Ada")})
            );
            *state.lock() = json!({"status": "completed", "result": said(&"x".repeat(5000))});
        };
        let answer = accepted("Ada");
        let (outcome, ()) = tokio::join!(task.answer(&answer), finishing);
        assert_eq!(outcome["result"]["_meta"]["portico/truncated"], true);
        assert_eq!(["tools/call", "tasks/cancel"].map(|it| up.got(it).len()), [1, 0]);
    }
}

#[tokio::test]
async fn a_modern_tasks_questions_are_open_together_and_answered_in_any_order() {
    let questions = json!({"a": form("First?"), "b": form("Second?")});
    let (up, state) = modern(json!({"status": "input_required", "inputRequests": questions})).await;
    let gateway = start(&up).await;
    let client = gateway.client(WITH_TASKS).await;
    let task = client.task(&[]).await;
    let open = async || task.get().await["inputRequests"].as_object().cloned().unwrap_or_default();
    until("both questions", async || open().await.len() == 2).await;
    let (second, _) = open().await.into_iter().find(|(_, it)| it["params"]["message"] == "Second?").unwrap();
    let responses = json!({&second: accepted("Bob"), "unknown": accepted("Eve")});
    assert_eq!(
        task.send("tasks/update", json!({"inputResponses": responses})).await["result"]["resultType"],
        "complete"
    );
    assert!(open().await.values().map(|it| &it["params"]["message"]).eq(["First?"]));
    assert_eq!(
        up.wait_for(1, "tasks/update").await.message["params"]["inputResponses"],
        json!({"b": accepted("Bob")})
    );

    *state.lock() = json!({});
    task.until("working").await;
    assert_eq!(up.got("tasks/update").len(), 1, "a withdrawn question gets no answer");
}

#[tokio::test]
async fn each_era_has_its_own_status_for_a_tools_error_and_both_fail_on_a_protocol_error() {
    let tool_error = merged(said("No paper"), json!({"isError": true}));
    let error = json!({"code": 7, "message": "On fire"});
    for (profile, status) in BOTH.into_iter().zip(["failed", "completed"]) {
        for (step, status, expected) in [
            (Step::Return(tool_error.clone()), status, json!({"result": {"isError": true}})),
            (Step::Fail(error.clone()), "failed", json!({"error": error})),
        ] {
            let up = legacy(ServerTransport::Stdio, &[step]).await;
            let gateway = start(&up).await;
            let client = gateway.client(profile).await;
            let task = client.task(&[]).await;
            let outcome = task.outcome().await;
            let (member, expected) = expected.as_object().unwrap().iter().next().unwrap();
            assert_has(&outcome[member], expected.clone());
            assert_eq!(task.get().await["status"], status);
            assert_has(&gateway.journaled(1).await, json!({"ok": false, "method": "tools/call"}));
        }
    }
}

#[tokio::test]
async fn cancelling_a_task_cancels_the_upstreams_whatever_the_limits() {
    for profile in BOTH {
        for up in [legacy(ServerTransport::Stdio, &[Step::hang()]).await, modern(json!({})).await.0] {
            let upstreams = [up.with(json!({"rate_limit": {"rps": 0.001, "burst": 1}}))];
            let gateway = Gateway::start(json!({"upstreams": upstreams})).await;
            let client = gateway.client(profile).await;
            let task = client.task(&[]).await;
            let cancelled = task.send("tasks/cancel", json!({})).await["result"].take();
            assert_eq!(task.get().await["status"], "cancelled");
            assert_eq!(up.wait_for(1, "tasks/cancel").await.message["params"]["taskId"], "t1");
            let again = task.send("tasks/cancel", json!({})).await;
            match profile.era() {
                Era::Legacy => {
                    assert!(cancelled["status"] == "cancelled" && again["error"]["code"] == -32602)
                }
                Era::Modern => assert!(cancelled["status"].is_null() && again["result"] == cancelled),
            }
        }
    }
}

#[tokio::test]
async fn a_legacy_client_that_asks_for_a_task_gets_one_of_any_call() {
    let up = Script::child("up").start().await;
    let gateway = start(&up).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(text_of(&client.task(&[Step::say("at once")]).await.outcome().await["result"]), "at once");

    let slow = client.task(&[Step::wait("end"), Step::say("later")]).await;
    assert_has(&slow.get().await, json!({"status": "working", "ttl": 60_000}));
    up.open("end");
    assert_eq!(text_of(&slow.outcome().await["result"]), "later");
    assert!(up.got("tools/call").iter().all(|call| call.message["params"]["task"].is_null()));

    client.task(&[Step::hang()]).await.send("tasks/cancel", json!({})).await;
    up.wait_for_cancellation("tools/call").await;
    assert_eq!(client.error("tools/call", json!({"name": "up__other", "task": {}})).await["code"], -32602);

    let modern = gateway.client(WITH_TASKS).await;
    assert_eq!(modern.run("up__run", &[]).await.result().await["resultType"], "complete");
}

#[tokio::test]
async fn a_legacy_client_is_told_of_changes_and_progress_under_its_own_id() {
    let theirs =
        json!({"method": "notifications/tasks/status", "params": {"taskId": "t1", "status": "working"}});
    let progress =
        json!({"method": "notifications/progress", "params": {"progressToken": "$TOKEN", "progress": 1}});
    let up =
        legacy(ServerTransport::Stdio, &[Step::send(theirs), Step::wait("end"), Step::say("done")]).await;
    let gateway = start(&up).await;
    let client = gateway.client(Profile::LEGACY).await;
    let params = json!({"name": "up__run", "task": {}, "_meta": {"progressToken": "mine"}});
    let id = client.result("tools/call", params).await["task"]["taskId"].take();
    assert_has(
        &client.notified("notifications/tasks/status").await,
        json!({"taskId": id, "statusMessage": "Reading"}),
    );

    let token = &up.got("tools/call")[0].message["params"]["_meta"]["progressToken"];
    up.announce(
        "notifications/progress",
        merged(progress["params"].clone(), json!({"progressToken": token})),
    );
    let related = json!({RELATED: {"taskId": id}});
    assert_has(
        &client.notified("notifications/progress").await,
        json!({"progressToken": "mine", "_meta": related}),
    );
    up.open("end");
    assert_has(
        &client.notified("notifications/tasks/status").await,
        json!({"taskId": id, "status": "completed"}),
    );
    assert_omits(json!(client.inbox.all()), "\"t1\"");
}

#[tokio::test]
async fn a_modern_client_listens_for_its_own_tasks() {
    let (up, state) = modern(json!({})).await;
    let gateway = start(&up).await;
    let client = gateway.client(WITH_TASKS).await;
    let task = client.task(&[]).await;
    let filter = json!({"notifications": {"taskIds": [task.id, "t1"]}});
    let _listening = client.begin("subscriptions/listen", filter.clone()).await;
    assert_eq!(
        client.notified("notifications/subscriptions/acknowledged").await["notifications"],
        json!({"taskIds": [task.id]})
    );
    assert_has(
        &client.notified("notifications/tasks").await,
        json!({"taskId": task.id, "status": "working"}),
    );
    *state.lock() = json!({"status": "completed", "result": said("done")});
    assert_eq!(text_of(&client.notified("notifications/tasks").await["result"]), "done");

    let undeclaring = gateway.client(Profile::MODERN).await;
    assert_eq!(undeclaring.error("subscriptions/listen", filter).await["code"], -32021);
    assert_eq!(task.at(&undeclaring).send("tasks/get", json!({})).await["error"]["code"], -32021);
}

#[tokio::test]
async fn a_legacy_client_is_told_that_a_tool_may_be_a_task_and_never_that_it_must() {
    let up = legacy(ServerTransport::Stdio, &[]).await;
    let gateway = start(&up).await;
    for (profile, execution) in BOTH.into_iter().zip([json!({"taskSupport": "optional"}), Value::Null]) {
        let client = gateway.client(profile).await;
        assert_eq!(client.result("tools/list", json!({})).await["tools"][0]["execution"], execution);
        let declared = &client.server["capabilities"];
        let is_legacy = profile.era() == Era::Legacy;
        assert_eq!(
            [declared["tasks"].is_object(), declared["extensions"][EXTENSION].is_null()],
            [is_legacy; 2]
        );
    }
}

#[tokio::test]
async fn a_client_that_asks_is_told_what_the_upstream_says_then() {
    let (up, state) = modern(json!({"pollIntervalMs": 3_600_000})).await;
    let gateway = start(&up).await;
    let client = gateway.client(WITH_TASKS).await;
    let task = client.task(&[]).await;
    until("the long interval", async || task.get().await["pollIntervalMs"] == 3_600_000).await;
    *state.lock() = json!({"status": "completed", "result": said("done")});
    assert_eq!(text_of(&task.outcome().await["result"]), "done");
}

#[tokio::test]
async fn a_server_that_has_tasks_only_in_the_modern_era_is_spoken_to_in_that_one() {
    for transport in [ServerTransport::Stdio, ServerTransport::Json] {
        for (eras, expected) in [(&[Era::Legacy, Era::Modern][..], "Modern"), (&[Era::Legacy], "Legacy")] {
            let mut script = Script::new("up", transport, eras);
            script.capabilities["extensions"] = json!({EXTENSION: {}});
            let up = script.start().await;
            let gateway = start(&up).await;
            assert_eq!(gateway.client(Profile::LEGACY).await.call("up__run").await["era"], expected);
        }
    }
}
