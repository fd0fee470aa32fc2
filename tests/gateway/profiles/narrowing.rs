//! A profile only narrows, on every path.

use serde_json::{Value, json};

use super::{SUPPORT_TOOLS, Setup, client_at};
use crate::{
    fixture::{Script, Step},
    harness::{
        Client, Gateway, Launch, MARKER, Profile, assert_mentions, assert_omits, column, merged, text_of,
        token,
    },
    policy::assert_looks_unknown,
};

#[tokio::test]
async fn a_profile_has_what_both_it_and_the_caller_allow() {
    let setup = Setup::new().await;
    let gateway = Gateway::start(setup.config(json!({}))).await;
    for era in Profile::BOTH {
        assert_eq!(gateway.caller("ada", era).await.tools().await.len(), 6);
        let ada = client_at(&gateway, "support", "ada", era).await;
        assert_eq!(ada.tools().await, SUPPORT_TOOLS);
        assert_eq!(ada.server["instructions"], "## docs\n\nRead the docs.");
        assert_eq!(column(&ada.result("prompts/list", json!({})).await["prompts"], "name"), ["docs__greet"]);
        assert_eq!(
            column(&ada.result("resources/list", json!({})).await["resources"], "uri"),
            ["docs://readme"]
        );
        for name in ["hidden__run", "crm__get_hidden", "crm__put_hidden", "put_hidden"] {
            assert_looks_unknown(&ada, "tools/call", json!({"name": name})).await;
        }
        assert_looks_unknown(&ada, "prompts/get", json!({"name": "hidden__greet"})).await;
        let reference = json!({"type": "ref/prompt", "name": "hidden__greet"});
        let completion = json!({"ref": reference, "argument": {"name": "id", "value": ""}});
        assert_looks_unknown(&ada, "completion/complete", completion).await;

        let bob = client_at(&gateway, "support", "bob", era).await;
        assert_eq!(bob.tools().await, ["crm__get_deal"]);
        for name in ["docs__run", "crm__get_user", "hidden__run"] {
            assert_eq!(bob.invoke(name, json!({})).await["error"]["code"], -32602, "{name}");
        }
        for method in ["resources/read", "resources/subscribe"] {
            assert_looks_unknown(&bob, method, json!({"uri": "hidden://readme"})).await;
        }
    }
    setup.assert_untouched();
}

#[tokio::test]
async fn a_caller_who_may_use_nothing_of_a_profile_cannot_tell_that_it_exists() {
    let setup = Setup::new().await;
    let gateway = Gateway::start(setup.config(json!({"instructions": "For tickets."}))).await;
    let greet = async |name: &str| {
        let endpoint = gateway.endpoint(&format!("/mcp/{name}")).with_bearer(&token("eve"));
        let (status, reply) = endpoint.exchange(Profile::LEGACY.opening_request()).await;
        (status, reply.to_string().replace(name, "NAME"))
    };
    assert_eq!(greet("support").await, (404, greet("absent").await.1));
}

#[tokio::test]
async fn a_profile_has_its_own_mode_and_instructions_and_its_meta_tools_keep_to_it() {
    let setup = Setup::new().await;
    let changes = json!({"catalog_mode": "lazy", "instructions": "For tickets."});
    let gateway = Gateway::start(setup.config(changes)).await;
    for era in Profile::BOTH {
        let whole = gateway.caller("ada", era).await;
        assert_eq!(whole.tools().await.len(), 6);
        assert_omits(&whole.server, "For tickets.");
        let ada = client_at(&gateway, "support", "ada", era).await;
        assert_eq!(ada.server["instructions"], "For tickets.");
        assert_eq!(
            ada.tools().await,
            ["gate_search_tools", "gate_describe", "gate_call", "gate_call_read_only"]
        );
        assert_eq!(look_up(&ada, "gate_search_tools", json!({})).await["tools"], json!(SUPPORT_TOOLS));
        assert_eq!(look_up(&ada, "gate_search_tools", json!({"query": "hidden"})).await["matches"], 0);
        for meta_tool in ["gate_describe", "gate_call"] {
            for name in ["hidden__run", "crm__get_hidden"] {
                let params = json!({"name": meta_tool, "arguments": {"name": name}});
                assert_looks_unknown(&ada, "tools/call", params).await;
            }
        }
        assert_eq!(text_of(&ada.invoke("gate_call", json!({"name": "docs__run"})).await["result"]), "docs");
    }
    setup.assert_untouched();
}

async fn look_up(client: &Client, tool: &str, arguments: Value) -> Value {
    serde_json::from_str(text_of(&client.invoke(tool, arguments).await["result"])).unwrap()
}

#[tokio::test]
async fn the_discovery_tools_keep_to_a_profile_that_inherits_their_mode() {
    let setup = Setup::new().await;
    let config = merged(setup.config(json!({"instructions": ""})), json!({"catalog_mode": "discovery"}));
    let gateway = Gateway::start(config).await;
    let ada = client_at(&gateway, "support", "ada", Profile::LEGACY).await;
    assert_eq!(ada.server.get("instructions"), None);
    let servers = look_up(&ada, "list_mcps", json!({})).await["mcps"].take();
    assert_eq!(column(&servers, "name"), ["docs", "crm"]);
    assert_eq!(servers[1]["tools"], 2);
    let tools = look_up(&ada, "list_tools", json!({"route": "/crm"})).await;
    assert_eq!(column(&tools["tools"], "name"), ["get_deal", "get_user"]);
    for (tool, arguments) in [
        ("list_tools", json!({"route": "/hidden"})),
        ("call_tool", json!({"route": "/hidden", "tool_name": "run"})),
        ("call_tool", json!({"route": "/crm", "tool_name": "put_hidden"})),
    ] {
        assert_looks_unknown(&ada, "tools/call", json!({"name": tool, "arguments": arguments})).await;
    }
    setup.assert_untouched();
    let called = ada.invoke("call_tool", json!({"route": "/crm", "tool_name": "get_deal"})).await;
    assert_eq!(text_of(&called["result"]), "crm");
}

/// The arguments with which to read on in a truncated result.
fn handle_in(result: &Value) -> Value {
    json!({"handle": text_of(result).rsplit('"').nth(1).unwrap()})
}

#[tokio::test]
async fn a_result_handle_works_only_where_its_tool_could_be_called() {
    let setup = Setup::new().await;
    let long_names: Vec<_> = (0..40).map(|number| format!("a_tool_with_the_number_{number}")).collect();
    setup.hidden.script.lock().tools.extend(long_names.iter().map(|name| crate::fixture::tool(name)));
    let settings = json!({"max_result_bytes": 1000, "catalog_mode": "lazy"});
    let gateway = Gateway::start(merged(setup.config(json!({})), settings)).await;
    let whole = gateway.caller("ada", Profile::MODERN).await;
    let support = client_at(&gateway, "support", "ada", Profile::MODERN).await;
    let docs = client_at(&gateway, "docs", "ada", Profile::MODERN).await;
    let readers = async |result: Value| {
        let mut can_read = Vec::new();
        for client in [&whole, &support, &docs] {
            let response = client.invoke("gate_read_result", handle_in(&result)).await;
            if response["result"].is_null() {
                let unknown = client.invoke("gate_read_result", json!({"handle": "0"})).await;
                assert_eq!(response["error"], unknown["error"]);
            }
            can_read.push(response["result"].is_object());
        }
        can_read
    };
    let long = [Step::say(&"x".repeat(5000))];
    for (client, tool, expected) in [
        (&whole, "hidden__run", [true, false, false]),
        (&whole, "crm__put_hidden", [true, false, false]),
        (&support, "crm__get_deal", [true, true, false]),
        (&whole, "docs__run", [true, true, true]),
    ] {
        assert_eq!(readers(client.run(tool, &long).await.result().await).await, expected, "{tool}");
    }
    let search = whole.invoke("gate_search_tools", json!({})).await["result"].take();
    assert_eq!(readers(search).await, [true, false, false]);
}

#[tokio::test]
async fn an_upstreams_connect_tool_keeps_to_the_profile_and_its_long_answer_can_be_read_on() {
    let setup = Setup::new().await;
    setup.crm.script.lock().tools[3]["description"] = "x".repeat(5000).into();
    let mut config = merged(setup.config(json!({})), json!({"max_result_bytes": 2000}));
    let keyed = json!({"caller_secrets": {"key": "Your key"}, "headers": {"X-Key": "${caller.secrets.key}"}});
    config["upstreams"][1] = setup.crm.with(keyed);
    config["clients"][0]["secrets"] = json!({"key": "ZQXJ-0123456789-ZQXJ"});
    let gateway = Gateway::start(config).await;
    let ada = client_at(&gateway, "support", "ada", Profile::MODERN).await;
    let connected = look_up(&ada, "crm__connect", json!({})).await;
    assert_eq!(column(&connected["tools"], "name"), ["get_deal", "get_user"]);
    let params = json!({"name": "crm__connect", "arguments": {"tool": "put_hidden"}});
    assert_looks_unknown(&ada, "tools/call", params).await;
    setup.assert_untouched();

    let crm = client_at(&gateway, "crm", "ada", Profile::MODERN).await;
    let handle = handle_in(&crm.invoke("connect", json!({})).await["result"]);
    assert!(crm.invoke("gate_read_result", handle.clone()).await["result"].is_object());
    assert!(ada.invoke("gate_read_result", handle).await["result"].is_null());
}

#[tokio::test]
async fn a_session_belongs_to_the_endpoint_that_opened_it() {
    let setup = Setup::new().await;
    let gateway = Gateway::start(setup.config(json!({}))).await;
    let whole = gateway.caller("ada", Profile::LEGACY).await;
    let support = client_at(&gateway, "support", "ada", Profile::LEGACY).await;
    let list = Profile::LEGACY.request(1, "tools/list", json!({}));
    for (client, path, status) in
        [(&support, "/mcp/support", 200), (&support, "/mcp", 404), (&whole, "/mcp/support", 404)]
    {
        let mut endpoint = client.endpoint().clone();
        endpoint.url = gateway.url(path);
        assert_eq!(endpoint.exchange(&list).await.0, status, "{path}");
    }
}

#[tokio::test]
async fn a_client_hears_of_the_upstreams_in_its_profile_and_of_no_others() {
    for era in Profile::BOTH {
        let docs = Script::child("docs").start().await;
        let hidden = Script::child("hidden").start().await;
        let profiles = [json!({"name": "support", "allow": ["docs"]})];
        let upstreams = [docs.upstream(), hidden.upstream()];
        let gateway = Gateway::start(json!({"profiles": profiles, "upstreams": upstreams})).await;
        let whole = gateway.client(era).await;
        let support = Client::over_http(gateway.endpoint("/mcp/support"), era).await;
        let _watching = (whole.watch(&[]).await, support.watch(&["docs://readme"]).await);
        hidden.script.lock().prompts.clear();
        hidden.announce("notifications/prompts/list_changed", json!({}));
        whole.notified("notifications/prompts/list_changed").await;
        docs.script.lock().tools.clear();
        docs.announce("notifications/tools/list_changed", json!({}));
        support.notified("notifications/tools/list_changed").await;
        docs.announce("notifications/resources/updated", json!({"uri": "docs://readme"}));
        assert_eq!(support.notified("notifications/resources/updated").await["uri"], "docs://readme");
        assert!(support.notified_values("notifications/prompts/list_changed", "_meta").is_empty());
    }
}

#[tokio::test]
async fn a_reload_changes_a_profile_under_its_clients_and_removing_it_closes_its_endpoint() {
    let setup = Setup::new().await;
    let gateway = Gateway::start(setup.config(json!({}))).await;
    let ada = client_at(&gateway, "support", "ada", Profile::LEGACY).await;
    assert_eq!(ada.tools().await, SUPPORT_TOOLS);

    assert_omits(gateway.reload(setup.config(json!({"allow": ["docs"]}))).await, "widens");
    ada.notified("notifications/tools/list_changed").await;
    assert_eq!(ada.tools().await, ["docs__run"]);
    assert_mentions(gateway.reload(setup.config(json!({}))).await, "profile `support` has more tools");
    assert_eq!(ada.tools().await, SUPPORT_TOOLS);

    gateway.reload(setup.config(json!({"name": "other"}))).await;
    assert_eq!(ada.endpoint().exchange(Profile::LEGACY.request(1, "tools/list", json!({}))).await.0, 404);

    let mut renamed = setup.config(json!({"name": "hidden"}));
    renamed["upstreams"].as_array_mut().unwrap().pop();
    assert_mentions(gateway.reload(renamed).await, "the tokens for upstream `hidden` open a profile");
}

#[tokio::test]
async fn a_secret_in_a_profiles_instructions_is_redacted() {
    let config = json!({"profiles": [{"name": "support", "instructions": "Use ${CRM_TOKEN}."}]});
    let gateway = Launch::new(config).env("CRM_TOKEN", "ZQXJ-0123456789-ZQXJ").start().await;
    let client = Client::over_http(gateway.endpoint("/mcp/support"), Profile::LEGACY).await;
    assert_eq!(client.server["instructions"], format!("Use {MARKER}."));
}
