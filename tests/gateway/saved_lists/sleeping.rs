//! A shared child with `idle_timeout`.

use axum::body::Body;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{STDIO, TOOLS_CHANGED, reconfigured, resources, run_once};
use crate::{
    admin::{Browser, with_admin},
    fixture::{BodyWriter, Fixture, RelayTarget, Script, ServerTransport, Step, tool},
    harness::{
        Client, Era, Gateway, Launch, Profile, assert_mentions, assert_omits, http_client, is_running,
        merged, sample, text_of, until,
    },
};

/// A child that sleeps soon, beside one that sleeps later and so tells the test that the first has had its time.
struct Pair {
    up: Fixture,
    clock: Fixture,
}

impl Pair {
    async fn start(script: Script) -> Self {
        Self { up: script.start().await, clock: Script::child("clock").start().await }
    }

    fn config(&self, settings: Value) -> Value {
        let up = self.up.with(merged(json!({"idle_timeout": "50ms"}), settings));
        json!({"upstreams": [up, self.clock.with(json!({"idle_timeout": "400ms"}))]})
    }

    async fn assert_stays_awake(&self, client: &Client) {
        let pid = self.up.processes.all().last().unwrap().pid;
        client.call("clock__run").await;
        asleep(&self.clock).await;
        assert!(is_running(pid));
    }
}

async fn asleep(server: &Fixture) {
    until("the child to stop", async || server.processes.all().iter().all(|child| !is_running(child.pid)))
        .await;
}

#[tokio::test]
async fn with_eight_sleeping_servers_a_full_list_starts_no_child_and_a_call_starts_one() {
    for profile in [Profile::LEGACY, STDIO] {
        let servers = join_all((1..=8).map(|number| Script::child(&format!("up{number}")).start())).await;
        let upstreams: Vec<_> = servers.iter().map(|up| up.with(json!({"idle_timeout": "1h"}))).collect();
        let launch = Launch::new(json!({"upstreams": upstreams}));
        let all = run_once(&launch, profile).await;
        assert_eq!(all.len(), 8);

        let (_gateway, client) = launch.connect(profile).await;
        assert_eq!(client.tools().await, all);
        client.call("up8__run").await;
        let starts: Vec<_> = servers.iter().map(|up| up.processes.all().len()).collect();
        assert_eq!(starts, [1, 1, 1, 1, 1, 1, 1, 2]);
    }
}

#[tokio::test]
async fn nothing_but_a_call_wakes_it_and_its_sleep_is_no_failure() {
    let pair = Pair::start(Script::child("up")).await;
    let settings = json!({"catalog_mode": "lazy", "health": {"interval": "10ms"}});
    let mut gateway = Gateway::start(merged(pair.config(json!({})), settings.clone())).await;
    asleep(&pair.up).await;

    let client = gateway.client(Profile::LEGACY).await;
    let _watching = gateway.client(Profile::MODERN).await.watch(&[]).await.map(drop);
    client.set_log_level("debug").await;
    client.notify("notifications/roots/list_changed", json!({})).await;
    assert_eq!(resources(&client).await, ["up://readme", "clock://readme"]);
    client.invoke("gate_describe", json!({"name": "up__run"})).await;
    client.run("up__unknown", &[]).await.error().await;
    assert_mentions(gateway.endpoint("/up/tools").page().await, "\"run\"");
    assert_eq!(gateway.status_of("/readyz").await, 200);
    gateway.reload(merged(pair.config(json!({"tools": {"rename": {"run": "go"}}})), settings)).await;
    assert_mentions(text_of(&client.invoke("gate_search_tools", json!({})).await["result"]), "\"go\"");
    client.call("clock__run").await;
    asleep(&pair.clock).await;
    assert_eq!(pair.up.processes.all().len(), 1);
    assert_eq!(
        sample(&gateway.endpoint("/metrics").page().await, r#"portico_upstream_up{upstream="up"}"#),
        1.0
    );

    assert_eq!(client.call("go").await["pid"], pair.up.process(2).await.pid);
    let metrics = gateway.endpoint("/metrics").page().await;
    assert_eq!(sample(&metrics, r#"portico_upstream_restarts_total{upstream="up"}"#), 0.0);
    gateway.stop().await;
    assert_omits(gateway.whole_log().await, "event=upstream_");
}

#[tokio::test]
async fn it_stays_awake_for_a_call_and_for_a_subscription() {
    let pair = Pair::start(Script::child("up")).await;
    let (_gateway, client) = Launch::new(pair.config(json!({}))).connect(STDIO).await;
    let call = client.run("up__run", &[Step::wait("go")]).await;
    pair.up.wait_for(1, "tools/call").await;
    pair.assert_stays_awake(&client).await;
    pair.up.open("go");
    call.call_info().await;
    asleep(&pair.up).await;

    client.watch(&["up://readme"]).await;
    pair.assert_stays_awake(&client).await;
    client.result("resources/unsubscribe", json!({"uri": "up://readme"})).await;
    asleep(&pair.up).await;
}

#[tokio::test]
async fn it_stays_awake_for_a_question_in_every_pairing_of_eras() {
    let pairings =
        [Era::Legacy, Era::Modern].into_iter().flat_map(|era| Profile::BOTH.map(|profile| (era, profile)));
    join_all(pairings.map(async |(era, profile)| {
        let pair = Pair::start(Script::new("up", ServerTransport::Stdio, &[era])).await;
        let (_gateway, client) = Launch::new(pair.config(json!({}))).connect(profile).await;
        let mut call = client.run("up__run", &[Step::form()]).await;
        let question = call.question().await;
        pair.assert_stays_awake(&client).await;
        call.answer(&question, &json!({"action": "accept"})).await;
        assert_eq!(call.call_info().await["answers"], json!([{"action": "accept"}]));
        asleep(&pair.up).await;
    }))
    .await;
}

#[tokio::test]
async fn it_stays_awake_for_a_question_that_belongs_to_no_call() {
    let pair = Pair::start(Script::child("up")).await;
    let (_gateway, client) = Launch::new(pair.config(json!({}))).connect(STDIO).await;
    client.watch(&["up://readme"]).await;
    pair.up.ask("form", Step::form());
    let question = client.inbox.take("a question", |message| message["method"] == "elicitation/create").await;
    client.result("resources/unsubscribe", json!({"uri": "up://readme"})).await;
    pair.assert_stays_awake(&client).await;
    client.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}})).await;
    asleep(&pair.up).await;
}

#[tokio::test]
async fn a_relayed_request_wakes_it_and_keeps_it_awake_until_the_body_has_ended() {
    let pair = Pair::start(Script::child("up")).await;
    let target = RelayTarget::start(None).await;
    let gateway = Gateway::start(pair.config(json!({"relay_url": target.url}))).await;
    asleep(&pair.up).await;

    let (writer, body): (_, Body) = BodyWriter::open();
    let answer = async { target.next().await.reply.send(body) };
    let (response, ()) = tokio::join!(http_client().get(gateway.url("/up/http/file")).send(), answer);
    assert_eq!(pair.up.processes.all().len(), 2);
    pair.assert_stays_awake(&gateway.client(Profile::LEGACY).await).await;
    writer.write("the end").await;
    drop(writer);
    assert_eq!(response.unwrap().text().await.unwrap(), "the end");
    asleep(&pair.up).await;
}

#[tokio::test]
async fn a_call_that_comes_as_it_falls_asleep_succeeds() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(json!({"upstreams": [up.with(json!({"idle_timeout": "5ms"}))]})).await;
    let client = gateway.client(Profile::LEGACY).await;
    for pause in (0..8).cycle() {
        tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
        client.call("up__run").await;
        if up.processes.all().len() > 20 {
            break;
        }
    }
}

#[tokio::test]
async fn what_a_call_added_to_its_lists_goes_when_it_sleeps() {
    let pair = Pair::start(Script::child("up")).await;
    let (_gateway, client) = Launch::new(pair.config(json!({}))).connect(Profile::LEGACY).await;
    let call = client.run("up__run", &[Step::wait("go")]).await;
    pair.up.wait_for(1, "tools/call").await;
    pair.up.script.lock().tools.push(tool("added"));
    pair.up.announce(TOOLS_CHANGED, json!({}));
    client.notified(TOOLS_CHANGED).await;
    assert_eq!(client.tools().await, ["up__run", "up__added", "clock__run"]);
    pair.up.open("go");
    call.call_info().await;
    client.notified(TOOLS_CHANGED).await;
    assert_eq!(client.tools().await, ["up__run", "clock__run"]);
}

#[tokio::test]
async fn a_reload_starts_it_if_its_command_is_new_or_it_no_longer_sleeps() {
    let up = Script::child("up").start().await;
    let config = |settings| json!({"upstreams": [up.with(settings)]});
    let gateway = Gateway::start(config(json!({"idle_timeout": "50ms"}))).await;
    asleep(&up).await;
    gateway.reload(config(json!({"idle_timeout": "50ms", "env": {"MODE": "new"}}))).await;
    assert_eq!(up.process(2).await.env["MODE"], "new");
    asleep(&up).await;
    gateway.reload(config(json!({"env": {"MODE": "new"}}))).await;
    up.process(3).await;
}

#[tokio::test]
async fn a_child_that_only_lists_runs_once_for_each_gateway_or_with_idle_timeout_not_at_all() {
    let pair = Pair::start(Script::child("up")).await;
    let config =
        |idle_timeout: Value| pair.config(json!({"instance": "per_caller", "idle_timeout": idle_timeout}));
    let launch = Launch::new(config(Value::Null));
    for (idle_timeout, starts) in [(json!("50ms"), 1), (json!("50ms"), 1), (Value::Null, 2)] {
        let (mut gateway, client) =
            reconfigured(&launch, config(idle_timeout)).connect(Profile::LEGACY).await;
        for _ in 0..2 {
            assert_eq!(client.tools().await, ["up__run", "clock__run"]);
            client.call("clock__run").await;
            asleep(&pair.clock).await;
        }
        gateway.stop().await;
        assert_eq!(pair.up.processes.all().len(), starts);
    }
}

#[tokio::test]
async fn the_admin_ui_shows_it_as_asleep_and_its_restart_wakes_it() {
    let up = Script::child("up").start().await;
    let gateway =
        Gateway::start(with_admin(json!({"upstreams": [up.with(json!({"idle_timeout": "50ms"}))]}))).await;
    asleep(&up).await;
    let browser = Browser::logged_in(&gateway).await;
    assert_mentions(browser.page("/upstreams/up").await, "Asleep");
    browser.act("/upstreams/up/restart", &[]).await;
    up.process(2).await;
}

#[tokio::test]
async fn an_entry_of_mcp_servers_can_sleep() {
    let up = Script::child("up").start().await;
    let servers = json!({"mcpServers": {"up": {"command": Fixture::program(), "args": [up.address], "idle_timeout": "50ms"}}});
    let _gateway =
        Launch::command(&["serve", "-c", "mcp.json"]).file("mcp.json", servers.to_string()).start().await;
    up.process(1).await;
    asleep(&up).await;
}
