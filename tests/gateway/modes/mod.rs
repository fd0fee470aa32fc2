//! The `lazy` and `discovery` catalogs.

mod embedding_endpoint;
mod embeddings;
mod meta_tools;
mod search;

use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, Step, tool},
    harness::{Client, Gateway, Profile, column, merged},
};

const TOOLS: [(&str, &str); 3] = [
    ("post_comment", "Comment on a pull request."),
    ("listPullRequests", "Show them all."),
    ("delete_branch", "Tidy up."),
];

async fn gateway_in(mode: &str) -> (Gateway, [Fixture; 2]) {
    let git = server("git", &TOOLS).await;
    let open = Script::child("open").start().await;
    let upstreams = [
        git.with(json!({"route": "/code", "description": "Repositories"})),
        open.with(json!({"expose": true})),
    ];
    (Gateway::start(json!({"catalog_mode": mode, "upstreams": upstreams})).await, [git, open])
}

async fn look_up(client: &Client, tool: &str, arguments: Value) -> Value {
    let result = client.result("tools/call", json!({"name": tool, "arguments": arguments})).await;
    serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap()
}

/// An upstream with these names and descriptions as its tools.
async fn server(name: &str, tools: &[(&str, &str)]) -> Fixture {
    let tools = tools.iter().map(|(name, text)| merged(tool(name), json!({"description": text}))).collect();
    Script { tools, ..Script::child(name) }.start().await
}

/// The names that a search finds, best first.
async fn found(client: &Client, query: &str) -> Vec<String> {
    column(&look_up(client, "gate_search_tools", json!({"query": query})).await["tools"], "name")
}

#[tokio::test]
async fn a_mode_lists_its_own_tools_and_exposed_upstreams_but_every_full_name_works() {
    for (mode, listed) in [
        (
            "lazy",
            &["gate_search_tools", "gate_describe", "gate_call", "gate_call_read_only", "open__run"][..],
        ),
        ("discovery", &["list_mcps", "list_tools", "call_tool", "open__run"]),
    ] {
        let (gateway, _upstreams) = gateway_in(mode).await;
        let client = gateway.client(Profile::MODERN).await;
        assert_eq!(client.tools().await, listed);
        assert_eq!(client.call("git__delete_branch").await["tool"], "delete_branch");
    }
}

#[tokio::test]
async fn search_ranks_names_first_in_any_case_style_and_an_empty_query_lists_them_all() {
    let (gateway, _upstreams) = gateway_in("lazy").await;
    let client = gateway.client(Profile::LEGACY).await;
    let search =
        async |query| look_up(&client, "gate_search_tools", json!({"query": query})).await["tools"].take();
    assert_eq!(column(&search("pull_request").await, "name"), ["git__listPullRequests", "git__post_comment"]);
    assert_eq!(column(&search("deleteBranch").await, "name"), ["git__delete_branch"]);
    assert_eq!(
        search("").await,
        json!(["git__post_comment", "git__listPullRequests", "git__delete_branch", "open__run"])
    );
    let described = look_up(&client, "gate_describe", json!({"name": "git__delete_branch"})).await;
    assert_eq!(described, merged(tool("git__delete_branch"), json!({"description": "Tidy up."})));
}

#[tokio::test]
async fn discovery_leads_from_routes_to_tools() {
    let (gateway, _upstreams) = gateway_in("discovery").await;
    let client = gateway.client(Profile::LEGACY).await;
    let servers = look_up(&client, "list_mcps", json!({})).await;
    assert_eq!(
        servers["mcps"][0],
        json!({"name": "git", "route": "/code", "description": "Repositories", "tools": 3})
    );
    let tools = look_up(&client, "list_tools", json!({"route": "/code"})).await;
    assert_eq!(column(&tools["tools"], "name"), TOOLS.map(|(name, _)| name));
    let misrouted = json!({"name": "list_tools", "arguments": {"route": "/nowhere"}});
    assert_eq!(client.error("tools/call", misrouted).await["code"], -32602);
}

#[tokio::test]
async fn a_call_through_a_meta_tool_can_ask_questions() {
    let inner = json!({"steps": [Step::form()]});
    for (mode, name, arguments) in [
        ("lazy", "gate_call", json!({"name": "git__post_comment", "arguments": inner})),
        (
            "discovery",
            "call_tool",
            json!({"route": "/code", "tool_name": "post_comment", "arguments": inner}),
        ),
    ] {
        let (gateway, _upstreams) = gateway_in(mode).await;
        for profile in Profile::BOTH {
            let client = gateway.client(profile).await;
            let mut call = client.begin("tools/call", json!({"name": name, "arguments": arguments})).await;
            let question = call.question().await;
            call.answer(&question, &json!({"action": "cancel"})).await;
            let call_info = call.call_info().await;
            assert_eq!(
                (&call_info["tool"], &call_info["answers"]),
                (&json!("post_comment"), &json!([{"action": "cancel"}]))
            );
        }
    }
}
