//! A session for each caller at a remote upstream.

use std::collections::HashSet;

use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{metric, team, tools_changed};
use crate::{
    admin::{Browser, with_admin},
    fixture::{Fixture, Received, Script, ServerTransport, Step, tool},
    harness::{Client, Era, Gateway, Profile, assert_mentions, text_of, until},
};

fn header(got: &Received, name: &str) -> String {
    got.headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned()
}

fn reply(got: &Received, result: Value) -> Response {
    let body = json!({"jsonrpc": "2.0", "id": got.message["id"], "result": result});
    ([("content-type", "application/json")], body.to_string()).into_response()
}

/// The session in which this client's calls arrive.
async fn session_of(client: &Client, up: &Fixture) -> String {
    client.call("up__run").await;
    header(up.got("tools/call").last().unwrap(), "mcp-session-id")
}

/// A legacy server that gives no session id. A call gets the cookies that it sent, and a cookie that names its `user`.
fn sessionless(handshake_cookie: Option<&'static str>) -> Script {
    Script::remote("up").intercepting(move |_, got| {
        Some(match got.message["method"].as_str() {
            Some("initialize") => {
                let result = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}});
                (handshake_cookie.map(|cookie| [("set-cookie", cookie)]), reply(got, result)).into_response()
            }
            Some("notifications/initialized") => StatusCode::ACCEPTED.into_response(),
            Some("tools/list") => reply(got, json!({"tools": [tool("run")]})),
            Some("tools/call") => {
                let cookie = format!("user={}", got.message["params"]["arguments"]["user"].as_str()?);
                let sent = json!({"content": [{"type": "text", "text": header(got, "cookie")}]});
                ([("set-cookie", cookie)], reply(got, sent)).into_response()
            }
            _ => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        })
    })
}

#[tokio::test]
async fn each_caller_has_one_session_for_all_of_its_clients_and_none_has_the_common_one() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let common = header(&up.got("tools/list")[0], "mcp-session-id");
    let adas = session_of(&ada, &up).await;
    assert_eq!(HashSet::from([common, adas.clone(), session_of(&bob, &up).await]).len(), 3);
    assert_eq!(session_of(&gateway.caller("ada", Profile::MODERN).await, &up).await, adas);
    assert_eq!(up.got("tools/list").len(), 1);
    assert_eq!(up.got("server/discover").len(), 1);
}

#[tokio::test]
async fn prompts_resources_and_completions_are_asked_for_in_the_callers_session() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    for client in <[_; 2]>::from(gateway.ada_and_bob(Profile::LEGACY).await) {
        let mut sessions = HashSet::new();
        for (method, params) in [
            ("prompts/get", json!({"name": "up__greet"})),
            ("resources/read", json!({"uri": "up://readme"})),
            ("resources/subscribe", json!({"uri": "up://readme"})),
            ("completion/complete", json!({"ref": {"type": "ref/prompt", "name": "up__greet"}})),
        ] {
            client.result(method, params).await;
            sessions.insert(header(up.got(method).last().unwrap(), "mcp-session-id"));
        }
        assert_eq!(sessions, HashSet::from([session_of(&client, &up).await]));
    }
}

#[tokio::test]
async fn a_tool_that_is_tried_in_the_admin_ui_runs_in_a_session_of_its_own() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::start(with_admin(team(&["ada", "bob"], up.upstream()))).await;
    gateway.caller("ada", Profile::LEGACY).await.call("up__run").await;
    Browser::logged_in(&gateway).await.act("/tools/up/call", &[("tool", "run"), ("json", "{}")]).await;
    let requests = [up.got("tools/list"), up.got("tools/call")].concat();
    let sessions: HashSet<_> = requests.iter().map(|got| header(got, "mcp-session-id")).collect();
    assert_eq!(sessions.len(), 3, "the gateway's, ada's and the admin's");
}

#[tokio::test]
async fn over_http_and_sse_each_caller_has_its_own_stream_and_gets_its_questions() {
    let up = Script::new("up", ServerTransport::Sse, &[Era::Legacy]).start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    for client in <[_; 2]>::from(gateway.ada_and_bob(Profile::LEGACY).await) {
        let mut call = client.run("up__run", &[Step::form()]).await;
        let question = call.question().await;
        call.answer(&question, &json!({"action": "accept"})).await;
        assert_eq!(call.call_info().await["answers"], json!([{"action": "accept"}]));
    }
    assert_eq!(up.received.matching(|got| got.verb == Method::GET).len(), 3);
}

#[tokio::test]
async fn the_modern_link_is_shared_while_legacy_clients_get_sessions() {
    let up = Script::new("up", ServerTransport::Json, &[Era::Legacy, Era::Modern]).start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    for (profile, sessions) in [(Profile::MODERN, 0.0), (Profile::LEGACY, 2.0), (Profile::MODERN, 2.0)] {
        for client in <[_; 2]>::from(gateway.ada_and_bob(profile).await) {
            assert_eq!(client.call("up__run").await["era"], json!(profile.era()));
            assert_eq!(client.tools().await, ["up__run"]);
        }
        assert_eq!(metric(&gateway, "instances", r#",state="up""#).await, sessions);
    }
    assert_eq!(up.got("server/discover").len(), 1);
}

#[tokio::test]
async fn callers_share_a_link_that_has_no_session_but_not_its_cookies() {
    let up = sessionless(None).start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    for (user, expected) in [("ada", ""), ("bob", ""), ("ada", "user=ada"), ("bob", "user=bob")] {
        let response =
            gateway.caller(user, Profile::LEGACY).await.invoke("up__run", json!({"user": user})).await;
        assert_eq!(text_of(&response["result"]), expected);
    }
    assert_eq!(up.got("initialize").len(), 1);
}

#[tokio::test]
async fn a_cookie_from_the_handshake_counts_as_a_session() {
    let up = sessionless(Some("sid=1")).start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    for user in ["ada", "bob"] {
        let response =
            gateway.caller(user, Profile::LEGACY).await.invoke("up__run", json!({"user": user})).await;
        assert_eq!(text_of(&response["result"]), "sid=1");
    }
    assert_eq!(up.got("initialize").len(), 3);
    assert_eq!(
        up.received.matching(|got| got.verb == Method::GET).len(),
        1,
        "a refused GET is not tried again"
    );
}

#[tokio::test]
async fn a_tool_that_one_session_gains_is_listed_for_its_caller_alone_until_the_session_ends() {
    let mut up = Script::remote("up").start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let adas = session_of(&ada, &up).await;
    bob.call("up__run").await;
    up.script.lock().intercept = Some(std::sync::Arc::new(move |_, got| {
        let is_adas_list = got.message["method"] == "tools/list" && header(got, "mcp-session-id") == adas;
        is_adas_list.then(|| reply(got, json!({"tools": [tool("run"), tool("private")]})))
    }));
    ada.run("up__run", &[Step::send(tools_changed())]).await.result().await;
    ada.notified("notifications/tools/list_changed").await;
    assert_eq!(ada.call("up__private").await["tool"], "private");
    assert_eq!(bob.tools().await, ["up__run"]);
    assert_eq!(bob.inbox.matching(|message| message["method"].is_string()), [] as [Value; 0]);

    up.script.lock().intercept = None;
    up.restart().await;
    until("the tool to go", async || ada.tools().await == ["up__run"]).await;
}

#[tokio::test]
async fn a_question_on_a_sessions_own_stream_reaches_its_caller() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    let call = ada.run("up__run", &[Step::hang()]).await;
    up.wait_for(1, "tools/call").await;
    up.ask("aside", Step::form());
    assert_eq!(call.question().await["method"], "elicitation/create");
}

#[tokio::test]
async fn only_the_sessions_that_are_in_use_are_pinged_and_come_back_after_an_outage() {
    let mut up = Script::remote("up").start().await;
    let gateway = Gateway::shared(up.with(json!({"health": {"interval": "50ms"}}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    ada.watch(&["up://readme"]).await;
    let adas = session_of(&ada, &up).await;
    let bobs = session_of(&bob, &up).await;
    let is_ping_in = |got: &Received, session: &str| {
        got.message["method"] == "ping" && header(got, "mcp-session-id") == session
    };
    let pings_in = |session: &str| up.received.matching(|got| is_ping_in(got, session)).len();
    // A check may have begun during bob's call.
    let most = pings_in(&bobs) + 1;
    up.received.nth(pings_in(&adas) + 5, "pings", |got| is_ping_in(got, &adas)).await;
    assert!(pings_in(&bobs) <= most);

    up.restart().await;
    up.wait_for(2, "resources/subscribe").await;
    up.wait_for(2, "tools/list").await;
    assert_eq!(up.got("initialize").len(), 3 + 2);
    assert_eq!(bob.call("up__run").await["tool"], "run");
}

#[tokio::test]
async fn an_evicted_session_is_deleted() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::start(team(&["ada", "bob"], up.with(json!({"max_instances": 1})))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let adas = session_of(&ada, &up).await;
    session_of(&bob, &up).await;
    up.received
        .nth(0, "DELETE", |got| got.verb == Method::DELETE && header(got, "mcp-session-id") == adas)
        .await;
}

#[tokio::test]
async fn the_error_of_a_server_that_has_room_for_one_session_names_the_remedy() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    up.script.lock().intercept = Some(std::sync::Arc::new(|_, got| {
        let refusal = (StatusCode::BAD_REQUEST, "Server already initialized");
        (got.message["method"] == "initialize").then(|| refusal.into_response())
    }));
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    assert_mentions(&ada.run("up__run", &[]).await.error().await["message"], "`instance: shared`");
    assert_eq!(metric(&gateway, "up", "").await, 1.0);
}
