//! What the meta-tools tell each caller, and the one that runs only read-only tools.

use serde_json::{Value, json};

use super::look_up;
use crate::{
    fixture::{Fixture, Script, tool},
    harness::{Client, Gateway, Profile, assert_mentions, assert_omits, entry, merged},
};

/// `bob` has everything. `ada` has neither `vault` nor `git`'s `get_secret`.
async fn gateway_in(mode: &str) -> (Gateway, [Fixture; 2]) {
    let read_only = |name| merged(tool(name), json!({"annotations": {"readOnlyHint": true}}));
    let tools = vec![read_only("get_issue"), read_only("get_secret"), tool("delete_branch")];
    let git = Script { tools, ..Script::remote("git") }.start().await;
    let vault = Script::remote("vault").tools(&["get_issuer"]).start().await;
    let gateway = Gateway::start(json!({
        "catalog_mode": mode,
        "clients": [entry("ada", json!({"deny": ["vault", "git/get_secret"]})), entry("bob", json!({}))],
        "upstreams": [git.with(json!({"description": "Repositories."})), vault.upstream()],
    }));
    (gateway.await, [git, vault])
}

async fn listed(client: &Client) -> Value {
    client.result("tools/list", json!({})).await["tools"].take()
}

async fn error_of(client: &Client, meta_tool: &str, arguments: Value) -> Value {
    client.error("tools/call", json!({"name": meta_tool, "arguments": arguments})).await["message"].take()
}

#[tokio::test]
async fn the_first_tool_names_the_upstreams_that_this_caller_has() {
    for mode in ["lazy", "discovery"] {
        let (gateway, _upstreams) = gateway_in(mode).await;
        let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
        assert_mentions(&listed(&bob).await[0]["description"], "Servers: git (Repositories), vault.");
        assert_mentions(&listed(&ada).await[0]["description"], "Servers: git (Repositories).");
        assert_omits(listed(&ada).await, "vault");
    }
}

#[tokio::test]
async fn many_upstreams_are_named_without_descriptions_and_the_rest_are_counted() {
    let up = Script::remote("up").start().await;
    let upstream =
        |number| up.with(json!({"name": format!("{:a>33}", number), "description": "Does things"}));
    let upstreams: Vec<_> = (0..25).map(upstream).collect();
    let gateway = Gateway::start(json!({"catalog_mode": "lazy", "upstreams": upstreams})).await;
    let description = listed(&gateway.client(Profile::LEGACY).await).await[0]["description"].take();
    assert_mentions(&description, "aaa19 and 5 more.");
    assert!(description.as_str().unwrap().len() <= 1024);
}

#[tokio::test]
async fn an_unknown_name_gets_near_ones_from_the_callers_view() {
    let (gateway, _upstreams) = gateway_in("lazy").await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    for meta_tool in ["gate_describe", "gate_call", "gate_call_read_only"] {
        for (client, name, hint) in [
            (&bob, "getIssue", ". Did you mean git__get_issue or vault__get_issuer?"),
            (&ada, "getIssue", ". Did you mean git__get_issue?"),
            (&ada, "branch_removal", ". Did you mean git__delete_branch?"),
            (&bob, "get_secert", ". Did you mean git__get_secret?"),
            (&ada, "get_secert", ". Did you mean git__get_issue?"),
            (&ada, "vault__unlock", ""),
        ] {
            let message = error_of(client, meta_tool, json!({"name": name})).await;
            assert_eq!(message, format!("Unknown tool: {name}{hint}"));
        }
    }
    let (gateway, _upstreams) = gateway_in("discovery").await;
    let bob = gateway.caller("bob", Profile::MODERN).await;
    let message = error_of(&bob, "call_tool", json!({"route": "/git", "tool_name": "get_isue"})).await;
    assert_eq!(message, "Unknown tool: get_isue. Did you mean get_issue?");
}

#[tokio::test]
async fn the_read_only_twin_runs_only_what_a_search_marks_as_read_only() {
    const TWIN: &str = "gate_call_read_only";
    let (gateway, [git, _vault]) = gateway_in("lazy").await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    let tools = listed(&ada).await;
    assert_eq!((&tools[3]["name"], &tools[3]["annotations"]), (&json!(TWIN), &json!({"readOnlyHint": true})));
    assert_eq!(tools[2].get("annotations"), None);
    for (query, mark) in [("issue", json!(true)), ("branch", Value::Null)] {
        assert_eq!(
            look_up(&ada, "gate_search_tools", json!({"query": query})).await["tools"][0]["read_only"],
            mark
        );
    }

    let delete = json!({"name": "git__delete_branch"});
    for arguments in [delete.clone(), json!({"name": "gate_call", "arguments": delete})] {
        assert_mentions(error_of(&ada, TWIN, arguments).await, "is not read-only. Run it with gate_call.");
    }
    assert_mentions(error_of(&ada, TWIN, json!({"name": "git__get_secret"})).await, "Unknown tool");
    assert!(git.got("tools/call").is_empty());

    let result = ada.invoke(TWIN, json!({"name": "git__get_issue", "arguments": {"number": 7}})).await;
    assert_eq!(result["result"]["structuredContent"]["tool"], "get_issue");
    assert_eq!(git.got("tools/call")[0].message["params"]["arguments"], json!({"number": 7}));
}

#[tokio::test]
async fn the_read_only_twin_does_not_run_other_tools_through_a_connect_tool() {
    let up = Script::remote("up").start().await;
    let own_key =
        json!({"caller_secrets": {"key": "Your key"}, "headers": {"X-Key": "${caller.secrets.key}"}});
    let ada = entry("ada", json!({"secrets": {"key": "ada-key-4f9c2e7a1b8d"}}));
    let config = json!({"catalog_mode": "lazy", "clients": [ada], "upstreams": [up.with(own_key)]});
    let gateway = Gateway::start(config).await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    let through_connect = json!({"name": "up__connect", "arguments": {"tool": "run"}});
    assert_mentions(error_of(&ada, "gate_call_read_only", through_connect.clone()).await, "is not read-only");
    assert!(up.got("tools/call").is_empty());
    assert_eq!(ada.invoke("gate_call", through_connect).await["result"]["structuredContent"]["tool"], "run");
}

#[tokio::test]
async fn a_query_of_the_wrong_type_is_refused_and_a_missing_one_lists_every_name() {
    let (gateway, _upstreams) = gateway_in("lazy").await;
    let bob = gateway.caller("bob", Profile::LEGACY).await;
    for query in [json!(5), json!(true), json!(["issue"]), json!({"text": "issue"})] {
        let error = error_of(&bob, "gate_search_tools", json!({"query": query})).await;
        assert_eq!(error, "gate_search_tools: \"query\" must be a string");
    }
    assert_mentions(error_of(&bob, "gate_search_tools", json!(["issue"])).await, "must be an object");
    for arguments in [json!({}), json!({"query": null})] {
        assert_eq!(look_up(&bob, "gate_search_tools", arguments).await["tools"].as_array().unwrap().len(), 4);
    }
}
