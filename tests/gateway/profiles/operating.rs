//! Profiles in the config, the commands, the journal and the admin UI.

use serde_json::{Value, json};

use super::{SUPPORT_TOOLS, Setup, client_at};
use crate::{
    admin::{Browser, between, with_admin},
    harness::{Gateway, Launch, Profile, Transport, assert_mentions, assert_omits, column, merged},
};

fn command(arguments: &[&str], config: &Value) -> Launch {
    Launch::command(arguments).file("portico.yaml", config.to_string())
}

async fn printed_json(launch: Launch) -> Value {
    let output = launch.output().await;
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[tokio::test]
async fn a_mistake_in_a_profile_stops_the_start() {
    for (profiles, problem) in [
        (json!([{"name": "up"}]), "there is already a profile named `up`, which has /mcp/up"),
        (json!([{"name": "a"}, {"name": "a"}]), "there is already a profile named `a`"),
        (json!([{"allow": ["up"]}]), "a profile needs a `name`"),
        (json!([{"name": "a/b"}]), "`name` must be"),
        (json!([{"name": "a", "alow": ["up"]}]), "the nearest valid key is `allow`"),
        (json!([{"name": "a", "deny": ["up/"]}]), "`upstream/tool` patterns"),
    ] {
        let config = json!({"profiles": profiles, "upstreams": [{"name": "up", "command": "./absent"}]});
        assert_mentions(Launch::new(config).failure().await, problem);
    }
}

#[tokio::test]
async fn in_a_clients_file_only_profiles_that_look_like_porticos_are_warned_of() {
    for (profiles, is_warned_of) in
        [(json!([{"name": "support"}]), true), (json!({"fast": {"model": "m"}}), false)]
    {
        let file = json!({"mcpServers": {}, "profiles": profiles});
        let output =
            Launch::command(&["doctor", "-c", "mcp.json"]).file("mcp.json", file.to_string()).output().await;
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(said.contains("`profiles` is ignored"), is_warned_of, "{said}");
    }
}

#[tokio::test]
async fn over_stdio_a_profile_is_all_that_is_served_or_started() {
    let setup = Setup::new().await;
    let launch =
        Launch::new(setup.config(json!({"instructions": "For tickets."}))).args(&["--profile", "support"]);
    for era in Profile::BOTH {
        let (gateway, client) = launch.connect(era.over(Transport::Stdio)).await;
        assert_eq!(client.server["instructions"], "For tickets.");
        assert_eq!(client.tools().await, SUPPORT_TOOLS);
        assert_eq!(client.invoke("crm__put_hidden", json!({})).await["error"]["code"], -32602);

        let outcome = gateway.reload(setup.config(json!({"name": "other"}))).await;
        assert_mentions(outcome, "the running configuration stays: there is no such profile");
        assert_eq!(client.tools().await, SUPPORT_TOOLS);
        gateway.reload(setup.config(json!({"instructions": "For tickets."}))).await;
    }
    assert!(setup.hidden.received.all().is_empty());
    assert_mentions(launch.failure().await, "--profile needs --stdio");
}

#[tokio::test]
async fn the_commands_know_profiles() {
    let setup = Setup::new().await;
    let config = merged(
        setup.config(json!({"catalog_mode": "lazy"})),
        json!({"public_url": "https://gw.example.com"}),
    );
    let catalog = command(&["catalog", "--json", "--profile", "support"], &config);
    let report = printed_json(catalog.clone()).await;
    assert_eq!(column(&report["upstreams"], "name"), ["docs", "crm"]);
    assert_eq!(report["total"]["tools"], 3);
    assert_ne!(report["listed"], report["total"]);
    let report = printed_json(catalog.args(&["--as", "bob"])).await;
    assert_eq!(column(&report["heaviest"], "name"), ["crm__get_deal"]);
    assert!(setup.hidden.received.all().is_empty());

    let snippet = command(&["client-config", "--client", "cursor", "--profile", "support"], &config);
    let servers = printed_json(snippet.clone()).await["mcpServers"].take();
    assert_eq!(servers["portico-support"]["url"], "https://gw.example.com/mcp/support");
    let servers = printed_json(snippet.args(&["--stdio"])).await["mcpServers"].take();
    assert_eq!(servers["portico-support"]["args"][4], "--profile=support");
    assert_mentions(command(&["client-config"], &config).success().await, "--profile with one of: support");

    for name in ["catalog", "client-config", "serve"] {
        let said = command(&[name, "--profile", "docs"], &config).failure().await;
        assert_mentions(said, "there is no such profile; give --profile one of: support");
    }
    let misspelt = setup.config(json!({"deny": ["crm/got_*"]}));
    let report = printed_json(command(&["doctor", "--json"], &misspelt)).await;
    assert_mentions(report, "profile `support`: `crm/got_*` in `deny` matches nothing");
}

#[tokio::test]
async fn the_journal_names_the_profile_of_each_call_that_has_one() {
    let setup = Setup::new().await;
    let mut gateway = Gateway::start(setup.config(json!({}))).await;
    let support = client_at(&gateway, "support", "ada", Profile::MODERN).await;
    support.call("docs__run").await;
    support.invoke("hidden__run", json!({})).await;
    gateway.caller("ada", Profile::MODERN).await.call("docs__run").await;
    client_at(&gateway, "docs", "ada", Profile::MODERN).await.call("run").await;
    let calls = gateway.final_calls().await;
    let profiles: Vec<_> = calls.iter().map(|call| call["profile"].as_str()).collect();
    assert_eq!(profiles, [Some("support"), Some("support"), None, None]);
}

#[tokio::test]
async fn the_admin_ui_shows_each_profile_and_how_to_connect_to_it() {
    let setup = Setup::new().await;
    let gateway = Gateway::start(with_admin(setup.config(json!({})))).await;
    let browser = Browser::logged_in(&gateway).await;
    let page = browser.page("/connect").await;
    let table = between(&page, r#"id="profiles""#, "</section>");
    for part in [&gateway.url("/mcp/support"), "<code>crm/get_*</code>", r#"class="number">3<"#] {
        assert_mentions(table, part);
    }
    assert_omits(&page, "portico-support");
    let page = browser.page("/connect?profile=support").await;
    assert_eq!(between(&page, r#"id="url">"#, "<"), gateway.url("/mcp/support"));
    assert_mentions(page, "portico-support");
    assert_eq!(browser.navigate("/connect?profile=absent").await.status(), 404);
}
