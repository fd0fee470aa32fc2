//! The tool that stands for an upstream's tools while none of them is known.

use http::Method;
use serde_json::{Value, json};

use super::{gateway_of, guarded, keyed, link_in, plain_clients, store_key};
use crate::{
    fixture::Script,
    harness::{
        Client, Launch, Profile, assert_has, assert_mentions, assert_omits, column, entry, merged, text_of,
        token,
    },
};

/// The JSON that one of the gateway's tools answers with.
async fn answer(client: &Client, tool: &str, arguments: Value) -> Value {
    let response = client.invoke(tool, arguments).await;
    serde_json::from_str(text_of(&response["result"])).unwrap_or_else(|_| panic!("{response}"))
}

async fn ran(client: &Client, tool: &str, arguments: Value) -> Value {
    client.invoke(tool, arguments).await["result"]["structuredContent"]["tool"].take()
}

#[tokio::test]
async fn it_gives_the_link_then_names_the_tools_and_runs_them_for_a_client_that_keeps_its_list() {
    for profile in plain_clients() {
        let up = guarded(Script::remote("up")).start().await;
        let gateway = gateway_of(&up, json!({})).await;
        let (ada, bob) = gateway.ada_and_bob(profile).await;
        assert_eq!(ada.tools().await, ["up__connect"]);
        link_in(&ada.invoke("up__connect", json!({})).await["result"]);
        link_in(&ada.invoke("up__connect", json!({"tool": "run"})).await["result"]);

        store_key(&gateway, "ada").await;
        let tools = answer(&ada, "up__connect", json!({})).await["tools"].take();
        assert_eq!(tools, json!([{"name": "run", "inputSchema": {"type": "object"}}]));
        assert_eq!(
            ran(&ada, "up__connect", json!({"tool": "run", "arguments": {"text": "hi"}})).await,
            "run"
        );
        assert_has(
            &up.got("tools/call")[0].message["params"],
            json!({"name": "run", "arguments": {"text": "hi"}}),
        );
        assert_has(&gateway.journaled(4).await, json!({"upstream": "up", "tool": "run", "ok": true}));
        assert_mentions(
            ada.invoke("up__connect", json!({"tool": "run", "arguments": 1})).await,
            "must be an object",
        );

        assert_eq!(ada.tools().await, ["up__run"]);
        assert_eq!(bob.tools().await, ["up__connect"]);
        link_in(&bob.invoke("up__connect", json!({})).await["result"]);
    }
}

#[tokio::test]
async fn search_discovery_rest_and_the_upstreams_own_endpoint_all_lead_to_it() {
    let up = guarded(Script::remote("up")).start().await;
    let profiles = ["lazy", "discovery"].map(|mode| json!({"name": mode, "catalog_mode": mode}));
    let gateway = gateway_of(&up, json!({"profiles": profiles})).await;
    let endpoint = |path| gateway.endpoint(path).with_bearer(&token("ada"));
    let at = |path| Client::over_http(endpoint(path), plain_clients()[0]);
    let (lazy, discovery, own) = (at("/mcp/lazy").await, at("/mcp/discovery").await, at("/mcp/up").await);

    assert_eq!(
        lazy.tools().await,
        ["gate_search_tools", "gate_describe", "gate_call", "gate_call_read_only"]
    );
    let found = answer(&lazy, "gate_search_tools", json!({"query": "run"})).await;
    assert_eq!(found["more_tools_after_calling"], json!(["up__connect"]));
    assert_eq!(answer(&lazy, "gate_describe", json!({"name": "up__connect"})).await["name"], "up__connect");
    let through_search = json!({"name": "up__connect"});
    link_in(&lazy.invoke("gate_call", through_search.clone()).await["result"]);
    assert_eq!(
        column(&answer(&discovery, "list_tools", json!({"route": "/up"})).await["tools"], "name"),
        ["connect"]
    );
    let by_route = json!({"route": "/up", "tool_name": "connect"});
    link_in(&discovery.invoke("call_tool", by_route.clone()).await["result"]);
    assert_eq!(own.tools().await, ["connect"]);
    let listed: Value = endpoint("/up/tools").send(Method::GET).await.json().await.unwrap();
    assert_eq!(column(&listed["tools"], "name"), ["connect"]);
    link_in(&endpoint("/up/tools/connect").exchange("{}").await.1);

    store_key(&gateway, "ada").await;
    let told = answer(&lazy, "gate_call", through_search).await;
    assert_eq!(told["tools"], json!(["up__run"]));
    assert_mentions(&told["next"], "gate_call");
    assert_eq!(answer(&discovery, "call_tool", by_route).await["tools"], json!(["run"]));
    assert_eq!(
        ran(&lazy, "gate_call", json!({"name": "up__connect", "arguments": {"tool": "run"}})).await,
        "run"
    );
    let found = answer(&lazy, "gate_search_tools", json!({"query": "run"})).await;
    assert_eq!(
        (column(&found["tools"], "name"), found.get("more_tools_after_calling")),
        (vec!["up__run".into()], None)
    );
}

#[tokio::test]
async fn it_reaches_only_what_the_policy_and_the_profile_allow() {
    let up = guarded(Script::remote("up").tools(&["read", "list", "drop"])).start().await;
    let other = Script::remote("other").start().await;
    let clients = [
        entry("ada", json!({"allow": ["up/read", "up/list"]})),
        entry("bob", json!({"allow": ["other"]})),
        entry("eve", json!({"deny": ["up/*"]})),
    ];
    let profiles = [json!({"name": "narrow", "allow": ["up/read", "up/drop"]})];
    let upstreams = [keyed(&up), other.upstream()];
    let gateway =
        gateway_of(&up, json!({"clients": clients, "profiles": profiles, "upstreams": upstreams})).await;
    for caller in ["bob", "eve"] {
        let client = gateway.caller(caller, Profile::LEGACY.declaring("{}")).await;
        assert_eq!(client.tools().await, ["other__run"]);
        // An upstream that is not connected says nothing of the namesakes of another's tools.
        assert_eq!(ran(&client, "run", json!({})).await, "run");
    }
    let bob = gateway.caller("bob", Profile::LEGACY).await;
    assert_mentions(bob.invoke("up__connect", json!({})).await, "Unknown tool");

    let ada =
        Client::over_http(gateway.endpoint("/mcp/narrow").with_bearer(&token("ada")), Profile::MODERN).await;
    assert_eq!(ada.tools().await, ["up__connect"]);
    store_key(&gateway, "ada").await;
    assert_eq!(column(&answer(&ada, "up__connect", json!({})).await["tools"], "name"), ["read"]);
    for tool in ["list", "drop", "other__run"] {
        assert_mentions(ada.invoke("up__connect", json!({"tool": tool})).await, "Unknown tool");
    }
    assert!(up.got("tools/call").is_empty());
}

#[tokio::test]
async fn a_real_tool_keeps_the_name_and_upstreams_without_a_prefix_each_have_their_own() {
    let up = guarded(Script::remote("up").tools(&["connect"])).start().await;
    let bare = guarded(Script::remote("bare")).start().await;
    let upstreams = [keyed(&up), merged(keyed(&bare), json!({"prefix": ""}))];
    let gateway = gateway_of(&up, json!({"upstreams": upstreams})).await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    assert_eq!(ada.tools().await, ["up__connect", "bare__connect"]);
    store_key(&gateway, "ada").await;
    assert_eq!(ada.tools().await, ["up__connect", "bare__connect"]);
    assert_eq!(ran(&ada, "up__connect", json!({"tool": "other"})).await, "connect");
}

#[tokio::test]
async fn it_is_listed_if_the_view_hides_every_tool_that_is_known_and_stays_described() {
    let up = Script::remote("up").tools(&["public"]).start().await;
    let profiles =
        [json!({"name": "private", "allow": ["up/get_*"]}), json!({"name": "lazy", "catalog_mode": "lazy"})];
    let gateway = gateway_of(&up, json!({"profiles": profiles})).await;
    let at = |path| Client::over_http(gateway.endpoint(path).with_bearer(&token("ada")), plain_clients()[0]);
    assert_eq!(at("/mcp/private").await.tools().await, ["up__connect"]);
    let described = answer(&at("/mcp/lazy").await, "gate_describe", json!({"name": "up__connect"})).await;
    assert_eq!(described["name"], "up__connect");
}

#[tokio::test]
async fn nobody_is_asked_to_connect_an_upstream_whose_tools_are_all_denied() {
    let up = guarded(Script::remote("up")).start().await;
    let gateway = gateway_of(&up, json!({"clients": [entry("ada", json!({"deny": ["up/*"]}))]})).await;
    let ada = gateway.caller("ada", plain_clients()[0]).await;
    assert_mentions(ada.invoke("up__connect", json!({})).await, "Unknown tool");
}

#[tokio::test]
async fn the_commands_do_not_take_an_upstream_that_lists_nothing_for_one_without_tools() {
    let up = guarded(Script::remote("up")).start().await;
    let config = json!({"clients": [entry("ada", json!({"deny": ["up/drop"]}))], "upstreams": [keyed(&up)]});
    let said = async |command| {
        let output = Launch::command(&[command]).file("portico.yaml", config.to_string()).output().await;
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_omits(said("doctor").await, "matches nothing");
    assert_mentions(said("catalog").await, "up lists nothing without a person's account");
}
