//! Tools over plain HTTP.

mod failures;

use http::Method;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Issuer, RESOURCE, Script, Step, tool},
    harness::{
        Endpoint, Gateway, assert_mentions, assert_omits, column, curl, entry, merged, text_of, token,
    },
};

const LISTS: [&str; 4] = ["/mcps", "/mcp-definitions", "/startup-exposition", "/openapi.json"];

fn ada(gateway: &Gateway, path: &str) -> Endpoint {
    gateway.endpoint(path).with_bearer(&token("ada"))
}

async fn read(endpoint: Endpoint) -> Value {
    serde_json::from_str(&endpoint.page().await).unwrap()
}

async fn markdown(endpoint: Endpoint) -> String {
    endpoint.with("accept", "*/*").page().await
}

async fn run(gateway: &Gateway, steps: &[Step]) -> (u16, Value) {
    ada(gateway, "/up/tools/run").exchange(json!({"steps": steps})).await
}

async fn serving(settings: Value) -> (Gateway, Fixture) {
    let up = Script::child("up").start().await;
    (Gateway::shared(up.with(settings)).await, up)
}

#[track_caller]
fn assert_refused((status, body): (u16, Value), expected: u16, cause: &str) {
    assert!(status == expected && body["error"]["code"].is_i64(), "{status} {body}");
    assert_mentions(&body["error"]["message"], cause);
}

#[tokio::test]
async fn every_list_and_call_uses_the_upstreams_own_names_in_every_mode() {
    let long = "l".repeat(80);
    let names = ["run", "a.b/c d?é%", &long];
    for mode in ["normal", "lazy", "discovery"] {
        let up = Script::child("up").tools(&names).start().await;
        let other = Script::child("other").start().await;
        let settings = json!({
            "route": "/team/up", "description": "Runs.", "prefix": "p", "expose": true, "tools": {"rename": {"run": "go"}},
        });
        let gateway =
            Gateway::start(json!({"catalog_mode": mode, "upstreams": [up.with(settings), other.upstream()]}))
                .await;
        let get = async |path| read(gateway.endpoint(path)).await;

        let summary = json!({"mcps": [
            {"name": "up", "route": "/team/up", "description": "Runs.", "tools": 3},
            {"name": "other", "route": "/other", "description": "", "tools": 1},
        ]});
        assert_eq!(get("/mcps").await, summary);
        let tools = json!({"tools": names.map(tool)});
        assert_eq!(get("/team/up/tools").await, tools);
        assert_eq!(get("/mcp-definitions").await["mcps"][0], merged(summary["mcps"][0].clone(), tools));
        let exposition = get("/startup-exposition").await;
        assert_eq!(column(&exposition["tools"], "originalName"), names);
        assert_eq!(
            exposition["tools"][0],
            merged(tool("go"), json!({"route": "/team/up", "originalName": "run"}))
        );
        assert_eq!(exposition["truncates"], false);

        let paths = get("/openapi.json").await["paths"].take();
        let calls = paths.as_object().unwrap().keys().filter(|path| path.starts_with("/team/up/tools/"));
        let mut called = Vec::new();
        for path in calls {
            called.push(gateway.endpoint(path).exchange("").await.1["structuredContent"]["tool"].take());
        }
        assert_eq!(called, names);
        for path in ["/team/up/tools/go", "/team/up/tools/p__run", "/up/tools/run", "/other/tools/go"] {
            assert_eq!(gateway.endpoint(path).exchange("").await.0, 404, "{path}");
        }
    }
}

#[tokio::test]
async fn arguments_results_and_schemas_keep_their_digits_and_their_meta() {
    let digits = r#"{"big":9007199254740993,"small":0.6,"long":1.10000000000000000001}"#;
    let raw = |result: &str| [Step::raw_result(result), Step::hang()];
    let result =
        format!(r#"{{"content":[],"structuredContent":{digits},"isError":true,"_meta":{{"a/b":1.50}}}}"#);
    let list =
        format!(r#"{{"tools":[{{"name":"run","inputSchema":{{"type":"object","default":{digits}}}}}]}}"#);
    let up = Script::child("up")
        .before("tools/list", &raw(&list))
        .before("tools/call", &raw(&result))
        .start()
        .await;
    let gateway = Gateway::shared(up.with(json!({"expose": true}))).await;
    let response = ada(&gateway, "/up/tools/run").post(digits).await;
    assert_eq!((response.status().as_u16(), response.text().await.unwrap()), (200, result));
    assert_mentions(&up.got("tools/call")[0].text, digits);
    for path in LISTS[1..].iter().chain(&["/up/tools"]) {
        assert_mentions(ada(&gateway, path).page().await, digits);
    }
}

#[tokio::test]
async fn an_empty_body_is_no_arguments_and_the_content_type_is_ignored() {
    let (gateway, up) = serving(json!({})).await;
    let form = ada(&gateway, "/up/tools/run").with("content-type", "application/x-www-form-urlencoded");
    for (body, arguments) in
        [("", json!({})), (" \n", json!({})), ("{\n\"a\": \"b+c\"\n}", json!({"a": "b+c"}))]
    {
        assert_eq!(form.exchange(body).await.0, 200);
        assert_eq!(up.got("tools/call").pop().unwrap().message["params"]["arguments"], arguments);
    }
}

#[tokio::test]
async fn notifications_are_left_out_and_a_question_is_refused() {
    let (gateway, _up) = serving(json!({})).await;
    let (status, result) = run(&gateway, &[Step::log("error"), Step::form()]).await;
    assert!(
        status == 200 && result["structuredContent"]["answers"] == json!([{"action": "decline"}]),
        "{result}"
    );
}

#[tokio::test]
async fn what_a_caller_may_not_use_is_in_no_list_and_looks_unknown() {
    let up = Script::child("up").tools(&["hidden", "run"]).start().await;
    let hidden = Script::child("hidden").start().await;
    let upstreams = [&up, &hidden].map(|upstream| upstream.with(json!({"expose": true})));
    let clients = [entry("ada", json!({"allow": ["up/run"]}))];
    let gateway = Gateway::start(json!({"clients": clients, "upstreams": upstreams})).await;
    for path in LISTS.iter().chain(&["/up/tools"]) {
        let page = markdown(ada(&gateway, path)).await;
        assert_mentions(&page, "run");
        assert_omits(page, "hidden");
    }
    for path in ["/up/tools/hidden", "/hidden/tools/run", "/hidden/tools"] {
        let answer = async |path: &str| {
            let (status, body) = ada(&gateway, path).exchange("").await;
            (status, body.to_string().replace("hidden", "absent"))
        };
        let forbidden = answer(path).await;
        assert_eq!((forbidden.0, &forbidden), (404, &answer(&path.replace("hidden", "absent")).await));
    }
}

#[tokio::test]
async fn a_token_for_one_upstream_opens_its_tools_and_its_relay_alone() {
    let issuer = Issuer::start().await;
    let up = Script::child("up").start().await;
    let other = Script::child("other").start().await;
    let relayed = json!({"relay_url": issuer.url, "max_result_bytes": 1000});
    let upstreams = json!({"upstreams": [up.with(relayed.clone()), other.with(relayed)]});
    let gateway = issuer.trusted(json!({}), upstreams).start().await;
    let narrow = issuer.token(json!({"aud": format!("{RESOURCE}/up")}));
    let at = |path: &str| gateway.endpoint(path).with_bearer(&narrow);
    for (route, status) in [("/up", 200), ("/other", 401)] {
        for path in ["/tools", &format!("/http{}", issuer.published.lock().metadata_path)] {
            assert_eq!(
                at(&format!("{route}{path}")).send(Method::GET).await.status(),
                status,
                "{route}{path}"
            );
        }
    }
    let (_, cut) = at("/up/tools/run").exchange(json!({"steps": [Step::Bulk(2000)]})).await;
    let handle = text_of(&cut).split('"').nth(1).unwrap();
    for path in LISTS.iter().chain(&[&*format!("/results/{handle}")]) {
        assert_eq!(at(path).send(Method::GET).await.status(), 401, "{path}");
    }
    let (_, rest) =
        at("/up/tools/gate_read_result").exchange(json!({"handle": handle, "offset": 1997})).await;
    assert_eq!(text_of(&rest), "xxx");
}

#[tokio::test]
async fn the_rest_of_a_truncated_result_is_served_to_its_caller() {
    let (gateway, _up) = serving(json!({"max_result_bytes": 1000})).await;
    assert_eq!(read(ada(&gateway, "/startup-exposition")).await["truncates"], true);
    assert!(read(ada(&gateway, "/openapi.json")).await["paths"]["/results/{handle}"].is_object());
    let text = "0123456789".repeat(300);
    let mut page = run(&gateway, &[Step::say(&text)]).await.1;
    let mut whole = String::new();
    let path = format!("/results/{}", text_of(&page).split('"').nth(1).unwrap());
    while let Some((shown, _)) = text_of(&page).split_once("\n[truncated") {
        whole += shown;
        page = read(ada(&gateway, &format!("{path}?offset={}", whole.len()))).await;
    }
    assert_eq!(whole + text_of(&page), text);
    assert!(text_of(&read(ada(&gateway, &path)).await).starts_with("0123"));

    for (endpoint, status, cause) in [
        (gateway.endpoint(&path).with_bearer(&token("bob")), 404, "handle"),
        (ada(&gateway, "/results/absent"), 404, "handle"),
        (ada(&gateway, "/results/%ff"), 404, "handle"),
        (ada(&gateway, &format!("{path}?offset=x")), 400, "offset"),
        (ada(&gateway, &format!("{path}?offset=9999")), 400, "offset"),
    ] {
        let response = endpoint.send(Method::GET).await;
        assert_refused((response.status().as_u16(), response.json().await.unwrap()), status, cause);
    }
}

#[tokio::test]
async fn routes_answer_with_and_without_the_public_path_and_advertise_it() {
    let up = Script::child("up").start().await;
    let base = "https://gw.example.com/gw";
    let gateway =
        Gateway::start(json!({"public_url": base, "auth_token": token("ada"), "upstreams": [up.upstream()]}))
            .await;
    for prefix in ["", "/gw"] {
        let at = |path: &str| ada(&gateway, &format!("{prefix}{path}"));
        assert_eq!(text_of(&at("/up/tools/run").exchange("").await.1), "up");
        assert_mentions(markdown(at("/mcps")).await, &format!(" '{base}/up/tools/run'"));
        assert_eq!(read(at("/openapi.json")).await["servers"], json!([{"url": base}]));
    }
}

#[tokio::test]
async fn the_printed_examples_work_in_a_shell_whatever_a_tool_is_called() {
    let hostile = "a'; echo $(echo injected) `x` {1,2}\n# [b](c)\n```";
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n", "it's $HOME\n# x"]});
    let tools = vec![json!({"name": hostile, "description": hostile, "inputSchema": schema})];
    let up = Script { tools, ..Script::child("up") }.start().await;
    let gateway = Gateway::shared(up.with(json!({"description": "Runs.\r\n## Forged"}))).await;
    let response = ada(&gateway, "/mcps").with("accept", "*/*").send(Method::GET).await;
    assert_eq!(response.headers()["content-type"], "text/markdown; charset=utf-8");
    let page = response.text().await.unwrap();
    assert_mentions(&page, "\nRuns.");
    assert_eq!(
        page.split(['\r', '\n']).filter(|line| line.starts_with(['#', '`'])).collect::<Vec<_>>(),
        ["# MCP servers", "## up"]
    );

    let mut answers = Vec::new();
    for example in page.lines().filter(|line| line.starts_with("    ")) {
        answers.push(curl(example, &[("TOKEN", &token("ada"))]).await);
    }
    let [list, call] = &answers[..] else { panic!("not two examples in {page}") };
    assert_eq!([&list["tools"][0]["name"], &call["structuredContent"]["tool"]], [hostile; 2]);
    assert_eq!(
        up.got("tools/call")[0].message["params"]["arguments"],
        json!({"n": 0, "it's $HOME\n# x": "..."})
    );
}
