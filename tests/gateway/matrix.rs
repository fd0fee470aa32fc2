//! What must hold for every client transport and era against every upstream transport and era.

use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, ServerTransport, Step, tool},
    harness::{Client, Era, Launch, Profile, Transport, column},
};

const UPSTREAMS: [(ServerTransport, Era); 7] = [
    (ServerTransport::Stdio, Era::Legacy),
    (ServerTransport::Stdio, Era::Modern),
    (ServerTransport::Json, Era::Legacy),
    (ServerTransport::Json, Era::Modern),
    (ServerTransport::Events, Era::Legacy),
    (ServerTransport::Events, Era::Modern),
    (ServerTransport::Sse, Era::Legacy),
];

async fn each_pairing(check: impl AsyncFn(&Client, &Fixture, Era)) {
    each_pairing_of(Profile::BOTH, check).await;
}

/// Runs `check` with the client, the upstream `up`, and that upstream's era.
async fn each_pairing_of(profiles: [Profile; 2], check: impl AsyncFn(&Client, &Fixture, Era)) {
    for transport in [Transport::Http, Transport::Sse, Transport::Stdio] {
        for profile in profiles {
            for (server_transport, era) in UPSTREAMS {
                eprintln!(
                    "--- a {:?} client on {transport:?}, a {era:?} upstream on {server_transport:?}",
                    profile.era()
                );
                let up = Script::new("up", server_transport, &[era]).start().await;
                let upstream = up.with(json!({"client_capabilities": ["elicitation", "sampling", "roots"]}));
                let launch = Launch::new(json!({"upstreams": [upstream]}));
                let (_gateway, client) = launch.connect(profile.over(transport)).await;
                check(&client, &up, era).await;
            }
        }
    }
}

#[tokio::test]
async fn tools_prompts_resources_and_completion_work_and_look_like_the_clients_era() {
    each_pairing(async |client, _, era| {
        let call_info = client.call("up__run").await;
        assert_eq!((&call_info["tool"], &call_info["era"]), (&json!("run"), &json!(era)));
        assert_eq!(client.tools().await, ["up__run"]);

        let prompts = client.result("prompts/list", json!({})).await;
        assert_eq!(column(&prompts["prompts"], "name"), ["up__greet"]);
        assert_eq!(client.result("prompts/get", json!({"name": "up__greet"})).await["description"], "greet");

        let resources = client.result("resources/list", json!({})).await;
        assert_eq!(column(&resources["resources"], "uri"), ["up://readme"]);
        let templates = client.result("resources/templates/list", json!({})).await;
        assert_eq!(column(&templates["resourceTemplates"], "uriTemplate"), ["up://items/{id}"]);
        let read = client.result("resources/read", json!({"uri": "up://items/7"})).await;
        assert_eq!(column(&read["contents"], "uri"), ["up://items/7"]);

        let completion = json!({"ref": {"type": "ref/prompt", "name": "up__greet"}});
        assert_eq!(
            client.result("completion/complete", completion).await["completion"]["values"],
            json!(["up"])
        );

        for result in [prompts, resources, templates, read] {
            let modern_members = ["resultType", "ttlMs", "cacheScope"].map(|key| result.get(key).is_some());
            assert_eq!(modern_members, [client.profile.era() == Era::Modern; 3], "{result}");
        }
    })
    .await;
}

#[tokio::test]
async fn an_upstreams_own_errors_arrive_unchanged() {
    each_pairing(async |client, _, _| {
        let error = json!({"code": 4711, "message": "No", "data": {"why": [1, 2]}});
        assert_eq!(client.run("up__run", &[Step::Fail(error.clone())]).await.error().await, error);
        let failed = Step::Return(json!({"content": [], "isError": true}));
        assert_eq!(client.run("up__run", &[failed]).await.result().await["isError"], true);
    })
    .await;
}

#[tokio::test]
async fn progress_arrives_in_order_under_the_clients_token_while_the_call_runs() {
    each_pairing(async |client, up, _| {
        let steps = [Step::Progress(1), Step::wait("go"), Step::Progress(2), Step::Progress(3)];
        let call = client.run("up__run", &steps).await;
        let first = client.notified("notifications/progress").await;
        assert_eq!(first, json!({"progressToken": "token", "progress": 1}));
        up.open("go");
        call.result().await;
        assert_eq!(client.notified_values("notifications/progress", "progress"), [2, 3]);
    })
    .await;
}

#[tokio::test]
async fn log_messages_are_filtered_to_the_clients_level() {
    each_pairing(async |client, _, _| {
        client.run("up__run", &[Step::log("info")]).await.result().await;
        if client.profile.era() == Era::Legacy {
            assert_eq!(client.notified("notifications/message").await["level"], "info");
        }
        let steps = [Step::log("debug"), Step::log("error")];
        for level in ["warning", "debug"] {
            client.set_log_level(level).await;
            client.run("up__run", &steps).await.result().await;
        }
        assert_eq!(client.notified_values("notifications/message", "level"), ["error", "debug", "error"]);
    })
    .await;
}

#[tokio::test]
async fn cancelling_a_call_stops_it_upstream_and_spares_the_others() {
    each_pairing(async |client, up, _| {
        let spared = client.run("up__run", &[Step::wait("go")]).await;
        let cancelled = client.run("up__run", &[Step::Progress(1), Step::hang()]).await;
        client.notified("notifications/progress").await;
        let request = cancelled.request.clone();
        cancelled.cancel().await;
        assert_eq!(
            up.wait_for_cancellation("tools/call").await["params"]["arguments"],
            request["params"]["arguments"]
        );
        up.open("go");
        spared.result().await;
        assert_eq!(client.inbox.matching(|message| message["id"] == request["id"]), [] as [Value; 0]);
    })
    .await;
}

#[tokio::test]
async fn a_changed_list_is_announced_and_then_differs() {
    each_pairing(async |client, up, _| {
        client.call("up__run").await;
        let _watching = client.watch(&[]).await;
        up.script.lock().tools.push(tool("new"));
        up.script.lock().prompts.clear();
        up.script.lock().resources.clear();
        for list in ["tools", "prompts", "resources"] {
            let method = format!("notifications/{list}/list_changed");
            up.announce(&method, json!({}));
            client.notified(&method).await;
        }
        assert_eq!(client.tools().await, ["up__run", "up__new"]);
        assert_eq!(client.result("prompts/list", json!({})).await["prompts"], json!([]));
        assert_eq!(client.result("resources/list", json!({})).await["resources"], json!([]));
    })
    .await;
}

#[tokio::test]
async fn a_subscribed_resource_is_followed_until_the_client_lets_go() {
    each_pairing(async |client, up, era| {
        let watching = client.watch(&["up://readme"]).await;
        up.announce("notifications/resources/updated", json!({"uri": "up://items/1"}));
        up.announce("notifications/resources/updated", json!({"uri": "up://readme"}));
        let update = client.notified("notifications/resources/updated").await;
        assert_eq!(update["uri"], "up://readme");

        let tag = &update["_meta"]["io.modelcontextprotocol/subscriptionId"];
        assert_eq!(tag, watching.as_ref().map_or(&Value::Null, |listening| &listening.request["id"]));
        match watching {
            Some(listening) => listening.cancel().await,
            None => drop(client.result("resources/unsubscribe", json!({"uri": "up://readme"})).await),
        }
        match era {
            Era::Legacy => drop(up.wait_for(1, "resources/unsubscribe").await),
            Era::Modern => drop(up.wait_for_cancellation("subscriptions/listen").await),
        }
    })
    .await;
}

#[tokio::test]
async fn elicitation_sampling_and_roots_are_answered_within_one_call() {
    each_pairing(async |client, up, era| {
        let answers = [
            json!({"action": "accept", "content": {"name": "Ada"}}),
            json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "hi"}}),
            json!({"roots": [{"uri": "file:///project"}]}),
        ];
        let steps = [Step::form(), Step::sample(), Step::roots()];
        let mut call = client.run("up__run", &steps).await;
        for (step, answer) in steps.iter().zip(&answers) {
            let question = call.question().await;
            let asked = &json!(step)["Ask"];
            assert_eq!(question["method"], asked["method"]);
            assert_eq!(question.get("params").unwrap_or(&json!({})), &asked["params"]);
            call.answer(&question, answer).await;
        }
        assert_eq!(call.call_info().await["answers"], json!(answers));
        assert_eq!(up.got("tools/call").len(), if era == Era::Legacy { 1 } else { 4 });
    })
    .await;
}

#[tokio::test]
async fn a_url_elicitation_has_an_id_only_in_the_legacy_era() {
    each_pairing(async |client, _, era| {
        let mut params = json!({"mode": "url", "message": "Sign in", "url": "https://example.com/in"});
        if era == Era::Legacy {
            params["elicitationId"] = "visit".into();
        }
        let ask = Step::Ask(json!({"method": "elicitation/create", "params": params}));
        let mut call = client.run("up__run", &[ask]).await;
        let question = call.question().await;
        assert_eq!(question["params"]["url"], params["url"]);
        assert_eq!(question["params"]["elicitationId"].is_string(), client.profile.era() == Era::Legacy);
        call.answer(&question, &json!({"action": "accept"})).await;
        assert_eq!(call.call_info().await["answers"], json!([{"action": "accept"}]));
    })
    .await;
}

#[tokio::test]
async fn a_question_that_the_client_cannot_answer_is_refused_at_once() {
    each_pairing_of(Profile::BOTH.map(|profile| profile.declaring("{}")), async |client, _, era| {
        let call_info = client.run("up__run", &[Step::form()]).await.call_info().await;
        assert_eq!(call_info["answers"], json!([{"action": "decline"}]));
        for step in [Step::sample(), Step::roots()] {
            let call = client.run("up__run", &[step]).await;
            match era {
                Era::Legacy => assert_eq!(call.call_info().await["answers"][0]["code"], -32601),
                Era::Modern if client.profile.era() == Era::Modern => {
                    assert_eq!(call.error().await["code"], -32021)
                }
                Era::Modern => assert_eq!(call.error().await["code"], -32603),
            }
        }
    })
    .await;
}
