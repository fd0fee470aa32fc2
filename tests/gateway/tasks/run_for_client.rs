//! Tools that an upstream runs only as tasks, called by clients that have none.

use super::*;

#[tokio::test]
async fn a_legacy_task_is_run_for_the_client_with_its_questions_and_its_result_meets_the_layers() {
    for transport in [ServerTransport::Stdio, ServerTransport::Json] {
        let result = merged(said(SECRET), json!({"_meta": {RELATED: {"taskId": "t1"}}}));
        let up = legacy(transport, &[Step::form(), Step::Return(result)]).await;
        let mut gateway = start(&up).await;
        for profile in Profile::BOTH {
            let client = gateway.client(profile).await;
            let mut call = client.run("up__run", &[]).await;
            call.answer(&call.question().await, &json!({"action": "accept", "content": {}})).await;
            let result = call.result().await;
            assert_eq!(text_of(&result), MARKER);
            assert!(result["_meta"][RELATED].is_null());
        }
        assert!(up.got("tools/call").iter().map(|call| &call.message["params"]["task"]).eq([&json!({}); 2]));
        assert!(up.got("tasks/cancel").is_empty());
        let lines = gateway.final_calls().await;
        assert!(lines.len() == 2 && lines.iter().all(|line| line["ok"] == true), "{lines:?}");
    }
}

#[tokio::test]
async fn a_task_that_is_still_there_outlasts_call_timeout_and_its_status_is_progress() {
    let up = legacy(ServerTransport::Stdio, &[Step::wait("end"), Step::say("done")]).await;
    let gateway = Gateway::start(json!({"call_timeout": "3s", "upstreams": [up.upstream()]})).await;
    let client = gateway.client(Profile::LEGACY).await;
    let call = client.run("up__run", &[]).await;
    // The gateway leaves at least 50 ms between two of these.
    up.wait_for(70, "tasks/get").await;
    up.open("end");
    assert_eq!(text_of(&call.result().await), "done");
    assert_eq!(client.notified_values("notifications/progress", "message"), ["Reading"]);
}

#[tokio::test]
async fn cancelling_the_call_cancels_its_task() {
    let (modern, _) = modern(json!({})).await;
    for up in [legacy(ServerTransport::Stdio, &[Step::hang()]).await, modern] {
        let gateway = start(&up).await;
        let client = gateway.client(Profile::LEGACY).await;
        let call = client.run("up__run", &[]).await;
        up.wait_for(1, "tasks/get").await;
        call.cancel().await;
        assert_eq!(up.wait_for(1, "tasks/cancel").await.message["params"]["taskId"], "t1");
    }
}

#[tokio::test]
async fn a_modern_task_is_asked_for_only_if_it_is_needed_and_each_question_is_asked_once() {
    for profile in Profile::BOTH {
        let (up, state) =
            modern(json!({"status": "input_required", "inputRequests": {"q": form("Sure?")}})).await;
        let gateway = start(&up).await;
        let client = gateway.client(profile).await;
        let mut call = client.run("up__run", &[]).await;
        let answer = json!({"action": "accept", "content": {}});
        let question = call.question().await;
        let finishing = async {
            assert_eq!(
                up.wait_for(1, "tasks/update").await.message["params"]["inputResponses"],
                json!({"q": answer})
            );
            up.wait_for(3, "tasks/get").await;
            *state.lock() = json!({"status": "completed", "result": said("done")});
        };
        tokio::join!(call.answer(&question, &answer), finishing);
        assert_eq!(text_of(&call.result().await), "done");
        assert_eq!(["tools/call", "tasks/update", "tasks/cancel"].map(|it| up.got(it).len()), [2, 1, 0]);
    }
}

#[tokio::test]
async fn a_task_that_fails_or_is_cancelled_upstream_is_the_calls_error() {
    let (up, state) =
        modern(json!({"status": "failed", "error": {"code": 7, "message": "Out of paper"}})).await;
    let gateway = start(&up).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_has(
        &client.run("up__run", &[]).await.error().await,
        json!({"code": 7, "message": "Out of paper"}),
    );
    assert_has(&gateway.journaled(1).await, json!({"ok": false}));
    *state.lock() = json!({"status": "cancelled", "statusMessage": "By its owner"});
    assert_mentions(client.run("up__run", &[]).await.error().await, "The task is cancelled: By its owner");
}

#[tokio::test]
async fn a_task_outlasts_a_passing_failure_and_no_retry_makes_a_second_one() {
    let (up, _) = modern(json!({"status": "completed", "result": said("done")})).await;
    let usual = up.script.lock().intercept.clone().unwrap();
    let failures_left = Arc::new(AtomicUsize::new(2));
    let left = Arc::clone(&failures_left);
    up.script.lock().intercept = Some(Arc::new(move |uri, received| {
        let fails = received.message["method"] == "tasks/get"
            && left.try_update(Relaxed, Relaxed, |it| it.checked_sub(1)).is_ok();
        if fails { Some(StatusCode::BAD_GATEWAY.into_response()) } else { usual(uri, received) }
    }));
    let gateway = start(&up).await;
    let client = gateway.client(Profile::MODERN).await;
    assert_eq!(text_of(&client.run("up__run", &[]).await.result().await), "done");

    up.received.drain();
    failures_left.store(usize::MAX, Relaxed);
    let lost = json!({"reason": "task_lost", "retryable": false});
    assert_has(&client.run("up__run", &[]).await.error().await["data"], lost.clone());
    assert_eq!(up.got("tools/call").len(), 2, "one was refused, and one made the task");

    let up = legacy(ServerTransport::Stdio, &[Step::Crash]).await;
    let gateway = start(&up).await;
    assert_has(&gateway.client(Profile::LEGACY).await.run("up__run", &[]).await.error().await["data"], lost);
    assert_eq!(up.got("tools/call").len(), 1);
}
