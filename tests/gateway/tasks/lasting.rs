//! Tasks across restarts, outages and idle times.

use std::sync::atomic::AtomicBool;

use futures_util::{StreamExt, stream::FuturesUnordered};
use rustix::process::Signal;

use super::*;
use crate::harness::is_running;

#[tokio::test]
async fn a_remote_task_goes_on_after_a_restart_and_its_question_keeps_its_key() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (up, state) =
            modern(json!({"status": "input_required", "inputRequests": {"q": form("Sure?")}})).await;
        let rules = [json!({"name": "no-arguments", "when": "!has(args.steps)", "action": "deny"})];
        let launch = Launch::new(json!({"rules": rules, "upstreams": [up.upstream()]}));
        let mut first = launch.start().await;
        let before = first.client(WITH_TASKS).await;
        let task = before.task(&[]).await;
        let asking = task.until("input_required").await;
        first.end(signal).await;

        let mut second = launch.start().await;
        let after = second.client(WITH_TASKS).await;
        let task = task.at(&after);
        let key = asking["inputRequests"].as_object().unwrap().keys().next().unwrap();
        task.send("tasks/update", json!({"inputResponses": {key: accepted("Ada")}})).await;
        assert_eq!(
            up.wait_for(1, "tasks/update").await.message["params"]["inputResponses"],
            json!({"q": accepted("Ada")})
        );
        *state.lock() = json!({"status": "completed", "result": said("done")});
        assert_eq!(text_of(&task.outcome().await["result"]), "done");
        assert_eq!(["tools/call", "tasks/cancel"].map(|it| up.got(it).len()), [1, 0]);

        let lines = second.final_calls().await;
        assert_has(lines.last().unwrap(), json!({"method": "tasks/result", "tool": "run", "ok": true}));
        if signal == Signal::TERM {
            assert_eq!(lines[0]["task"], lines[1]["task"]);
            assert_mentions(&lines[0]["error"], "goes on");
        }
    }
}

#[tokio::test]
async fn after_a_restart_an_outcome_is_still_there_and_a_call_that_was_cut_off_has_failed() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    let mut first = launch.start().await;
    let before = first.client(Profile::LEGACY).await;
    let done = before.task(&[Step::say("only-in-the-result")]).await;
    done.until("completed").await;
    let cut_off = before.task(&[Step::hang()]).await;
    first.end(Signal::KILL).await;

    let second = launch.start().await;
    let after = second.client(Profile::LEGACY).await;
    assert_eq!(text_of(&done.at(&after).outcome().await["result"]), "only-in-the-result");
    assert_has(
        &cut_off.at(&after).outcome().await["error"]["data"],
        json!({"reason": "task_lost", "retryable": false}),
    );
    assert_eq!(up.got("tools/call").len(), 2);
}

#[tokio::test]
async fn a_later_task_with_the_same_id_is_neither_shown_nor_cancelled() {
    let (up, state) = modern(json!({})).await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    let mut first = launch.start().await;
    let before = first.client(WITH_TASKS).await;
    let [fetched, cancelled] = [before.task(&[]).await, before.task(&[]).await];
    first.stop().await;
    *state.lock() =
        json!({"status": "completed", "createdAt": "2031-01-01T00:00:00Z", "result": said("another's")});

    let second = launch.start().await;
    let after = second.client(WITH_TASKS).await;
    assert_eq!(fetched.at(&after).outcome().await["error"]["data"]["reason"], "task_unknown");
    cancelled.at(&after).send("tasks/cancel", json!({})).await;
    second.journaled(4).await;
    assert!(up.got("tasks/cancel").is_empty());
}

/// While the flag is set, a server answers these messages as a proxy does whose server is gone.
fn outage(up: &Fixture, affects: fn(&Value) -> bool) -> Arc<AtomicBool> {
    let usual = up.script.lock().intercept.clone().unwrap();
    let is_down = Arc::new(AtomicBool::new(false));
    let down = Arc::clone(&is_down);
    up.script.lock().intercept = Some(Arc::new(move |uri, received| {
        let fails = down.load(Relaxed) && affects(&received.message);
        if fails { Some(StatusCode::BAD_GATEWAY.into_response()) } else { usual(uri, received) }
    }));
    is_down
}

#[tokio::test]
async fn a_task_goes_on_at_its_url_after_its_callers_own_instance_has_moved_to_another() {
    let [(first, state), (second, _)] = [modern(json!({})).await, modern(json!({})).await];
    let is_down = outage(&first, |_| true);
    let urls = [&first, &second].map(|copy| copy.upstream()["url"].take());
    let upstream = json!({"name": "up", "urls": urls, "headers": {"X-User": "${caller.name}"}});
    let gateway = Gateway::shared(upstream).await;
    let ada = gateway.caller("ada", WITH_TASKS).await;
    let task = ada.task(&[]).await;
    is_down.store(true, Relaxed);
    until("the move", async || {
        ada.begin("prompts/get", json!({"name": "up__greet"})).await.response().await;
        !second.got("prompts/get").is_empty()
    })
    .await;
    *state.lock() = json!({"status": "completed", "result": said("done")});
    is_down.store(false, Relaxed);
    assert_eq!(text_of(&task.outcome().await["result"]), "done");
    assert!(first.got("tasks/get").iter().all(|poll| poll.headers["x-user"] == "ada"));
    assert!(second.got("tasks/get").is_empty());
}

#[tokio::test]
async fn a_task_outlasts_an_outage_of_its_upstream() {
    let (up, _) = modern(json!({"status": "completed", "result": said("done")})).await;
    let is_down = outage(&up, |message| message["method"] == "tasks/get");
    is_down.store(true, Relaxed);
    let gateway = start(&up).await;
    let client = gateway.client(Profile::LEGACY).await;
    let task = client.task(&[]).await;
    until("the reason", async || task.get().await["statusMessage"].is_string()).await;
    assert_eq!(task.get().await["status"], "working");
    is_down.store(false, Relaxed);
    assert_eq!(text_of(&task.outcome().await["result"]), "done");
    assert_eq!(["tools/call", "tasks/cancel"].map(|it| up.got(it).len()), [1, 0]);
}

#[tokio::test]
async fn a_task_outlasts_ten_call_timeouts_and_keeps_its_child_awake() {
    let up = legacy(ServerTransport::Stdio, &[Step::wait("end"), Step::say("done")]).await;
    let upstream = up.with(json!({"call_timeout": "1s", "idle_timeout": "1s", "instance": "shared"}));
    let gateway = Gateway::start(json!({"upstreams": [upstream]})).await;
    let client = gateway.client(WITH_TASKS).await;
    let task = client.task(&[]).await;
    let child = up.processes.all().pop().unwrap().pid;
    // The gateway leaves at least 50 ms between two of these.
    for polls in [70, 140, 210] {
        up.wait_for(polls, "tasks/get").await;
    }
    assert!(is_running(child));
    up.open("end");
    assert_eq!(text_of(&task.outcome().await["result"]), "done");
    until("the child to sleep", async || !is_running(child)).await;
    assert_eq!(text_of(&task.get().await["result"]), "done");
}

#[tokio::test]
async fn a_client_gets_the_result_itself_if_no_task_can_be_stored() {
    let (up, _) = modern(json!({"status": "completed", "result": said("done")})).await;
    let config = json!({"state_dir": "state", "secret_key": SECRET.repeat(2), "upstreams": [up.upstream()]});
    let gateway = Launch::new(config).file("state/state.db/in-the-way", "").start().await;
    let client = gateway.client(WITH_TASKS).await;
    assert_eq!(text_of(&client.run("up__run", &[]).await.result().await), "done");
}

#[tokio::test]
async fn an_upstreams_error_in_answer_to_a_poll_or_an_update_does_not_end_the_task() {
    let (up, state) =
        modern(json!({"status": "input_required", "inputRequests": {"q": form("Sure?")}})).await;
    refuse(&up, "tasks/get", 2);
    refuse(&up, "tasks/update", 1);
    let gateway = start(&up).await;
    let client = gateway.client(WITH_TASKS).await;
    let task = client.task(&[]).await;
    for attempt in [1, 2] {
        let asking = task.until("input_required").await;
        let key = asking["inputRequests"].as_object().unwrap().keys().next().unwrap();
        task.send("tasks/update", json!({"inputResponses": {key: accepted("Ada")}})).await;
        up.wait_for(attempt, "tasks/update").await;
    }
    *state.lock() = json!({"status": "completed", "result": said("done")});
    assert_eq!(text_of(&task.outcome().await["result"]), "done");
}

#[tokio::test]
async fn a_task_that_the_upstream_announces_after_the_cancellation_is_cancelled_too() {
    let up = legacy(ServerTransport::Stdio, &[Step::hang()]).await;
    up.script.lock().preludes.get_mut("tools/call").unwrap().insert(0, Step::wait("announce"));
    let gateway = start(&up).await;
    let client = gateway.client(Profile::LEGACY).await;
    client.task(&[]).await.send("tasks/cancel", json!({})).await;
    up.open("announce");
    assert_eq!(up.wait_for(1, "tasks/cancel").await.message["params"]["taskId"], "t1");
}

#[tokio::test]
async fn a_reload_that_takes_a_task_out_of_its_callers_reach_cancels_it() {
    let changes = [
        json!({"upstreams": []}),
        json!({"clients": [entry("ada", json!({"deny": ["up"]}))]}),
        json!({"clients": [entry("bob", json!({}))]}),
    ];
    for change in changes {
        let up = legacy(ServerTransport::Stdio, &[Step::hang()]).await;
        let config = json!({"clients": [entry("ada", json!({}))], "upstreams": [up.upstream()]});
        let gateway = Gateway::start(config.clone()).await;
        gateway.caller("ada", WITH_TASKS).await.task(&[]).await;
        assert_mentions(gateway.reload(merged(config, change)).await, "config_reloaded");
        up.wait_for(1, "tasks/cancel").await;
    }
}

#[tokio::test]
async fn a_kill_among_many_writes_loses_no_task_that_was_announced() {
    let (up, _) = modern(json!({"status": "completed", "result": said("done")})).await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    let mut announced = Vec::new();
    for round in 1..=3 {
        let mut gateway = launch.start().await;
        let client = gateway.client(WITH_TASKS).await;
        let mut creations: FuturesUnordered<_> = (0..40).map(|_| client.task(&[])).collect();
        announced.extend(creations.by_ref().take(5 * round).map(|task| task.id).collect::<Vec<_>>().await);
        gateway.end(Signal::KILL).await;
    }
    let gateway = launch.start().await;
    let client = gateway.client(WITH_TASKS).await;
    for id in announced {
        assert_eq!(text_of(&Task { client: &client, id }.outcome().await["result"]), "done");
    }
}
