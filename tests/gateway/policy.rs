//! What a restricted caller can see and use, on every path.

use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script},
    harness::{Client, Era, Gateway, Profile, assert_mentions, assert_omits, column, entry, text_of, token},
};

/// `ada` has all of `open` and the tool `get_issue` of `git`, and `bob` has everything. All that she must
/// not know of has `hidden` in its name.
struct Setup {
    gateway: Gateway,
    open: Fixture,
    git: Fixture,
    hidden: Fixture,
}

impl Setup {
    async fn start(mode: &str) -> Self {
        let instructed = |name, text| Script { instructions: Some(text), ..Script::child(name) };
        let open = instructed("open", "Use it freely.").start().await;
        let git = Script::child("git").tools(&["get_issue", "get_hidden", "push_hidden", "drop_hidden"]);
        let git = git.start().await;
        let hidden = instructed("hidden", "Keep it hidden.").start().await;
        let rules = json!({"allow": ["open", "git/get_*"], "deny": ["git/*_hidden"]});
        let gateway = Gateway::start(json!({
            "catalog_mode": mode,
            "clients": [entry("ada", rules), entry("bob", json!({}))],
            "upstreams": [
                open.with(json!({"instance": "shared"})),
                git.with(json!({"tools": {"rename": {"drop_hidden": "get_renamed_hidden", "get_issue": "issue"}}})),
                hidden.with(json!({"instance": "shared"})),
                {"name": "hidden-down", "command": "./absent"},
            ],
        }))
        .await;
        Self { gateway, open, git, hidden }
    }

    fn assert_untouched(&self) {
        for method in
            ["tools/call", "prompts/get", "resources/read", "resources/subscribe", "completion/complete"]
        {
            assert!(self.git.got(method).is_empty() && self.hidden.got(method).is_empty(), "{method}");
        }
    }
}

/// Asks for a forbidden thing and then, with `absent` for `hidden`, for one that is not there.
pub async fn assert_looks_unknown(client: &Client, method: &str, params: Value) {
    let mut replies = Vec::new();
    for word in ["hidden", "absent"] {
        let params = serde_json::from_str(&params.to_string().replace("hidden", word)).unwrap();
        let request = client.profile.request(1, method, params);
        let response = client.endpoint().mirroring(&request).post(request).await;
        replies.push((response.status(), response.text().await.unwrap().replace(word, "NAME")));
    }
    assert_eq!(replies[0], replies[1], "{method} {params}");
    assert_mentions(&replies[0].1, r#""error""#);
}

#[tokio::test]
async fn lists_and_instructions_hold_only_what_the_caller_may_use() {
    let setup = Setup::start("normal").await;
    for profile in Profile::BOTH {
        // Bob goes first, so that a list kept for him would show.
        let (ada, bob) = setup.gateway.ada_and_bob(profile).await;
        for (method, member, key, own) in [
            ("tools/list", "tools", "name", &["open__run", "issue"][..]),
            ("prompts/list", "prompts", "name", &["open__greet"]),
            ("resources/list", "resources", "uri", &["open://readme"]),
            ("resources/templates/list", "resourceTemplates", "uriTemplate", &["open://items/{id}"]),
        ] {
            assert_mentions(bob.result(method, json!({})).await, "hidden");
            let list = ada.result(method, json!({})).await;
            assert_eq!(column(&list[member], key), own);
            if profile.era() == Era::Modern {
                assert_eq!(list["cacheScope"], "private");
            }
        }
        assert_mentions(&bob.server["instructions"], "Keep it hidden.");
        assert_mentions(&ada.server["instructions"], "Use it freely.");
        assert_omits(&ada.server, "hidden");
        assert_eq!(ada.call("issue").await["tool"], "get_issue");
    }
}

#[tokio::test]
async fn a_forbidden_thing_is_answered_byte_for_byte_like_an_unknown_one() {
    let setup = Setup::start("normal").await;
    let completing = |reference| json!({"ref": reference, "argument": {"name": "id", "value": ""}});
    for profile in Profile::BOTH {
        let ada = setup.gateway.caller("ada", profile).await;
        for tool in [
            "hidden__run",
            "hidden-down__run",
            "git__get_hidden",
            "git__push_hidden",
            "git__drop_hidden",
            "get_renamed_hidden",
            "push_hidden",
        ] {
            assert_looks_unknown(&ada, "tools/call", json!({"name": tool})).await;
        }
        for (method, params) in [
            ("prompts/get", json!({"name": "hidden__greet"})),
            ("prompts/get", json!({"name": "hidden-down__greet"})),
            ("completion/complete", completing(json!({"type": "ref/prompt", "name": "hidden__greet"}))),
        ] {
            assert_looks_unknown(&ada, method, params).await;
        }
        assert_eq!(ada.error("prompts/get", json!({"name": "git__greet"})).await["code"], -32602);
    }
    setup.assert_untouched();
    let bob = setup.gateway.caller("bob", Profile::LEGACY).await;
    assert_eq!(bob.call("get_renamed_hidden").await["tool"], "drop_hidden");
    assert_eq!(
        bob.run("hidden-down__run", &[]).await.error().await["data"]["reason"],
        "upstream_unavailable"
    );
}

#[tokio::test]
async fn a_forbidden_resource_cannot_be_read_completed_or_subscribed_to() {
    let [a, b, hidden] = [
        Script::child("a").start().await,
        Script::child("b").start().await,
        Script::child("hidden").start().await,
    ];
    let clients = [entry("ada", json!({"deny": ["hidden"]})), entry("bob", json!({}))];
    let upstreams = [a.upstream(), b.upstream(), hidden.upstream()];
    let gateway = Gateway::start(json!({"clients": clients, "upstreams": upstreams})).await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let modern = gateway.caller("ada", Profile::MODERN).await;
    let template = json!({"type": "ref/resource", "uri": "hidden://items/{id}"});
    for client in [&ada, &modern] {
        for uri in ["hidden://readme", "hidden://items/1"] {
            assert_looks_unknown(client, "resources/read", json!({"uri": uri})).await;
            assert_looks_unknown(client, "resources/subscribe", json!({"uri": uri})).await;
        }
        let params = json!({"ref": template, "argument": {"name": "id", "value": ""}});
        assert_looks_unknown(client, "completion/complete", params).await;
    }
    let filter = json!({"resourceSubscriptions": ["hidden://readme", "a://readme", "absent://readme"]});
    let _listening = modern.begin("subscriptions/listen", json!({"notifications": filter})).await;
    let honoured = modern.notified("notifications/subscriptions/acknowledged").await;
    assert_eq!(honoured["notifications"]["resourceSubscriptions"], json!(["a://readme"]));
    assert!(hidden.received.all().iter().all(|received| !received.text.contains("hidden://")));

    let bob = gateway.caller("bob", Profile::LEGACY).await;
    bob.watch(&["hidden://readme"]).await;
    hidden.announce("notifications/resources/updated", json!({"uri": "hidden://readme"}));
    bob.notified("notifications/resources/updated").await;
    a.announce("notifications/resources/updated", json!({"uri": "a://readme"}));
    assert_eq!(modern.notified("notifications/resources/updated").await["uri"], "a://readme");
}

#[tokio::test]
async fn a_change_at_a_forbidden_upstream_is_not_announced() {
    for profile in Profile::BOTH {
        let setup = Setup::start("normal").await;
        let (ada, bob) = setup.gateway.ada_and_bob(profile).await;
        let _watching = (ada.watch(&[]).await, bob.watch(&[]).await);
        setup.hidden.script.lock().prompts.clear();
        setup.hidden.announce("notifications/prompts/list_changed", json!({}));
        bob.notified("notifications/prompts/list_changed").await;
        setup.open.script.lock().tools.clear();
        setup.open.announce("notifications/tools/list_changed", json!({}));
        ada.notified("notifications/tools/list_changed").await;
        assert_eq!(ada.notified_values("notifications/prompts/list_changed", "_meta"), [] as [Value; 0]);
    }
}

#[tokio::test]
async fn a_caller_with_one_upstream_cannot_reach_anothers_resources_by_default() {
    let setup = Setup::start("normal").await;
    let ada = setup.gateway.caller("ada", Profile::LEGACY).await;
    for uri in ["hidden://readme", "git://readme"] {
        assert_eq!(ada.result("resources/read", json!({"uri": uri})).await["contents"][0]["text"], "open");
    }
    setup.assert_untouched();
}

#[tokio::test]
async fn an_upstreams_own_endpoint_keeps_the_policy() {
    let setup = Setup::start("normal").await;
    let at = |name: &str| setup.gateway.endpoint(&format!("/mcp/{name}")).with_bearer(&token("ada"));
    let greet = async |name: &str| {
        let (status, reply) = at(name).exchange(Profile::LEGACY.opening_request()).await;
        (status, reply.to_string().replace(name, "NAME"))
    };
    for name in ["hidden", "hidden-down"] {
        assert_eq!(greet(name).await, (404, greet("absent").await.1));
    }
    for profile in Profile::BOTH {
        let ada = Client::over_http(at("git"), profile).await;
        assert_omits(ada.result("tools/list", json!({})).await, "hidden");
        assert_eq!(ada.tools().await.len(), 1);
        assert_eq!(ada.result("prompts/list", json!({})).await["prompts"], json!([]));
        for tool in ["get_hidden", "drop_hidden", "get_renamed_hidden"] {
            assert_looks_unknown(&ada, "tools/call", json!({"name": tool})).await;
        }
        assert_looks_unknown(&ada, "resources/read", json!({"uri": "git://items/hidden"})).await;
    }
    setup.assert_untouched();
}

#[tokio::test]
async fn search_describe_and_gate_call_keep_the_policy() {
    let setup = Setup::start("lazy").await;
    let (ada, bob) = setup.gateway.ada_and_bob(Profile::MODERN).await;
    for query in ["", "hidden", "get", "run"] {
        assert_mentions(bob.invoke("gate_search_tools", json!({"query": query})).await, "hidden");
        assert_omits(&ada.invoke("gate_search_tools", json!({"query": query})).await["result"], "hidden");
    }
    let found = ada.invoke("gate_search_tools", json!({"query": "hidden"})).await;
    assert_mentions(text_of(&found["result"]), r#"{"tools":[],"matches":0,"#);
    for meta_tool in ["gate_describe", "gate_call"] {
        for name in ["hidden__run", "hidden-down__run", "git__get_hidden", "get_renamed_hidden"] {
            let params = json!({"name": meta_tool, "arguments": {"name": name}});
            assert_looks_unknown(&ada, "tools/call", params).await;
        }
    }
    let nested = json!({"name": "gate_call", "arguments": {"name": "hidden__run"}});
    assert_looks_unknown(&ada, "tools/call", json!({"name": "gate_call", "arguments": nested})).await;
    setup.assert_untouched();
    assert_eq!(text_of(&ada.invoke("gate_call", json!({"name": "open__run"})).await["result"]), "open");
}

#[tokio::test]
async fn the_discovery_tools_keep_the_policy() {
    let setup = Setup::start("discovery").await;
    let ada = setup.gateway.caller("ada", Profile::LEGACY).await;
    let look_up = async |tool, arguments| {
        serde_json::from_str::<Value>(text_of(&ada.invoke(tool, arguments).await["result"])).unwrap()
    };
    let servers = look_up("list_mcps", json!({})).await["mcps"].take();
    assert_eq!(
        (column(&servers, "name"), &servers[1]["tools"]),
        (vec!["open".into(), "git".into()], &json!(1))
    );
    assert_eq!(column(&look_up("list_tools", json!({"route": "/git"})).await["tools"], "name").len(), 1);
    for (tool, arguments) in [
        ("list_tools", json!({"route": "/hidden"})),
        ("list_tools", json!({"route": "/hidden-down"})),
        ("call_tool", json!({"route": "/hidden", "tool_name": "run"})),
        ("call_tool", json!({"route": "/git", "tool_name": "get_hidden"})),
    ] {
        assert_looks_unknown(&ada, "tools/call", json!({"name": tool, "arguments": arguments})).await;
    }
    setup.assert_untouched();
    assert!(setup.open.got("tools/call").is_empty());
}

#[tokio::test]
async fn an_unprefixed_upstream_is_judged_by_its_name_and_a_forbidden_call_costs_it_nothing() {
    let up = Script::child("up").tools(&["run", "hidden"]).start().await;
    let settings = json!({"prefix": "", "rate_limit": {"rps": 0.0001}});
    let clients = [entry("ada", json!({"deny": ["up/hidden"]})), entry("bob", json!({"allow": []}))];
    let gateway = Gateway::start(json!({"clients": clients, "upstreams": [up.with(settings)]})).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    assert_looks_unknown(&ada, "tools/call", json!({"name": "hidden"})).await;
    assert!(bob.tools().await.is_empty());
    assert_eq!(bob.run("run", &[]).await.error().await["code"], -32602);
    assert_eq!(ada.call("run").await["tool"], "run");
}
