//! A task serves only its caller.

use super::*;
use crate::harness::{column, token};

async fn listed(client: &Client) -> Vec<String> {
    column(&client.result("tasks/list", json!({})).await["tasks"], "taskId")
}

#[tokio::test]
async fn another_callers_id_is_as_unknown_as_an_altered_one_or_the_upstreams_own() {
    for profile in BOTH {
        let (up, _) = modern(json!({})).await;
        let gateway = Gateway::shared(up.upstream()).await;
        let (ada, bob) = gateway.ada_and_bob(profile).await;
        let task = ada.task(&[]).await;
        let altered = Task { client: &ada, id: format!("A{}", task.id.as_str().unwrap()).into() };
        let unknown = altered.send("tasks/get", json!({})).await["error"].take();
        assert_eq!(unknown["code"], -32602);
        let own_method = if profile.era() == Era::Legacy { "tasks/result" } else { "tasks/update" };
        for method in ["tasks/get", "tasks/cancel", own_method] {
            for wrong in [task.at(&bob), Task { client: &ada, id: "t1".into() }] {
                assert_eq!(
                    wrong.send(method, json!({"inputResponses": {}})).await["error"],
                    unknown,
                    "{method}"
                );
            }
        }
        assert_eq!(task.get().await["status"], "working");
    }
}

#[tokio::test]
async fn a_list_has_only_the_callers_tasks_or_without_authentication_the_sessions() {
    let (up, _) = modern(json!({})).await;
    let gateway = Gateway::shared(up.upstream()).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let task = ada.task(&[]).await;
    assert_eq!(json!(listed(&gateway.caller("ada", Profile::LEGACY).await).await), json!([task.id]));
    assert!(listed(&bob).await.is_empty());

    let open = start(&up).await;
    for profile in [Profile::LEGACY, Profile::LEGACY.over(Transport::Sse)] {
        let one = open.client(profile).await;
        let task = one.task(&[]).await;
        assert_eq!(json!(listed(&one).await), json!([task.id]));
        assert!(listed(&open.client(profile).await).await.is_empty());
    }
    assert!(up.got("tasks/list").is_empty());
}

#[tokio::test]
async fn a_task_is_out_of_reach_wherever_its_tool_is() {
    let (up, _) = modern(json!({"status": "completed", "result": said("done")})).await;
    let other = Script::child("other").start().await;
    let config = |deny: &[&str]| json!({"clients": [entry("ada", json!({"deny": deny}))], "upstreams": [up.upstream(), other.upstream()]});
    let gateway = Gateway::start(config(&[])).await;
    let ada = gateway.caller("ada", WITH_TASKS).await;
    let task = ada.task(&[]).await;
    task.until("completed").await;
    for (path, is_found) in [("/mcp/up", true), ("/mcp/other", false)] {
        let client = Client::over_http(gateway.endpoint(path).with_bearer(&token("ada")), WITH_TASKS).await;
        assert_eq!(task.at(&client).get().await.is_object(), is_found, "{path}");
    }
    gateway.reload(config(&["up/run"])).await;
    assert_eq!(task.send("tasks/get", json!({})).await["error"]["code"], -32602);
}

#[tokio::test]
async fn a_question_that_names_its_task_reaches_its_caller_on_a_child_that_several_share() {
    let mut question = form("Whose?");
    question["params"]["_meta"] = json!({RELATED: {"taskId": "t1"}});
    let up = legacy(ServerTransport::Stdio, &[Step::Ask(question), Step::say("done")]).await;
    let gateway = Gateway::shared(up.with(json!({"instance": "shared"}))).await;
    let (ada, bob) = gateway.ada_and_bob(WITH_TASKS).await;
    bob.result("prompts/get", json!({"name": "up__greet"})).await;
    assert_eq!(text_of(&ada.task(&[]).await.answer(&accepted("Ada")).await["result"]), "done");
}

#[tokio::test]
async fn every_request_about_a_task_has_its_callers_own_credential() {
    let (up, _) = modern(json!({})).await;
    let upstream =
        up.with(json!({"headers": {"X-Key": "${caller.secrets.key}"}, "caller_secrets": {"key": "Yours"}}));
    let clients =
        ["ada", "bob"].map(|name| entry(name, json!({"secrets": {"key": format!("the-own-key-of-{name}")}})));
    let launch = Launch::new(json!({"clients": clients, "upstreams": [upstream]}));
    let mut first = launch.start().await;
    let (ada, bob) = first.ada_and_bob(WITH_TASKS).await;
    bob.tools().await;
    let task = ada.task(&[]).await;
    up.wait_for(1, "tasks/get").await;
    first.stop().await;

    let second = launch.start().await;
    let (ada_again, bob) = second.ada_and_bob(WITH_TASKS).await;
    bob.tools().await;
    task.at(&ada_again).send("tasks/cancel", json!({})).await;
    up.wait_for(1, "tasks/cancel").await;
    let about_task = up.received.matching(|it| it.message["params"]["taskId"] == "t1");
    assert!(about_task.iter().all(|it| it.headers["x-key"] == "the-own-key-of-ada"));
}

#[tokio::test]
async fn forgetting_a_caller_deletes_its_tasks_and_nobody_elses() {
    let (up, _) = modern(json!({})).await;
    let gateway = Gateway::shared(up.upstream()).await;
    let (ada, bob) = gateway.ada_and_bob(WITH_TASKS).await;
    let [adas, bobs] = [ada.task(&[]).await, bob.task(&[]).await];
    assert_mentions(gateway.launch.instead(&["forget", "ada"]).success().await, "Deleted 1 task.");
    up.wait_for(1, "tasks/cancel").await;
    assert_eq!(adas.send("tasks/get", json!({})).await["error"]["code"], -32602);
    assert_eq!(bobs.get().await["status"], "working");
}
