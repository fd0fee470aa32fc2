//! `additive` entries, which give a person the tools of each of their groups.

use http::Method;
use serde_json::{Value, json};

use super::Setup;
use crate::{
    admin::{Browser, with_admin},
    fixture::Issuer,
    harness::{Client, Gateway, Launch, Profile, assert_mentions, assert_omits, entry, merged},
    sign_in::flow::{self, App, Tokens},
};

/// An entry for the members of the group of its name.
fn role(name: &str, settings: Value) -> Value {
    merged(json!({"name": name, "claims": {"groups": name}}), settings)
}

fn roles() -> Vec<Value> {
    vec![
        role("deals", json!({"additive": true, "allow": ["crm/get_deal"]})),
        role("admins", json!({})),
        role("staff", json!({"allow": ["docs"]})),
        role("guests", json!({"allow": ["hidden"], "deny": ["crm/get_deal"]})),
        role("users", json!({"additive": true, "allow": ["crm/get_user", "crm/put_hidden"]})),
        role("readers", json!({"additive": true, "deny": ["*/put_*"]})),
    ]
}

fn config(setup: &Setup, clients: Vec<Value>) -> Value {
    merged(setup.config(json!({})), json!({"clients": clients}))
}

fn token_of(issuer: &Issuer, groups: &str) -> String {
    issuer.token(json!({"sub": groups, "groups": Vec::from_iter(groups.split(' '))}))
}

#[tokio::test]
async fn a_person_has_the_tools_of_each_additive_entry_and_any_matching_deny_wins() {
    let setup = Setup::new().await;
    let issuer = Issuer::start().await;
    let gateway = issuer.trusted(json!({}), config(&setup, roles())).start().await;
    for (groups, tools) in [
        ("staff", "docs__run"),
        ("deals", "crm__get_deal"),
        ("staff deals", "docs__run crm__get_deal"),
        ("deals users", "crm__get_deal crm__get_user crm__put_hidden"),
        ("deals users readers", "crm__get_deal crm__get_user"),
        // Of the ordinary entries only the first gives tools, but a later one's `deny` holds against an additive one.
        ("staff guests", "docs__run"),
        ("staff guests deals users", "docs__run crm__get_user crm__put_hidden"),
        (
            "admins guests",
            "docs__run crm__get_deal crm__get_user crm__get_hidden crm__put_hidden hidden__run",
        ),
        ("admins deals readers", "docs__run crm__get_deal crm__get_user crm__get_hidden hidden__run"),
        ("readers", ""),
    ] {
        let client = gateway.client_with_token(&token_of(&issuer, groups), Profile::MODERN).await;
        assert_eq!(client.tools().await.join(" "), tools, "{groups}");
        for tool in ["docs__run", "crm__get_deal", "crm__put_hidden", "hidden__run"] {
            let was_called = client.invoke(tool, json!({})).await["result"].is_object();
            assert_eq!(was_called, tools.contains(tool), "{tool} for {groups}");
        }
    }
    assert_eq!(gateway.status_for_token(&token_of(&issuer, "others")).await, 403);

    let at_profile = gateway.endpoint("/mcp/support").with_bearer(&token_of(&issuer, "staff users"));
    assert_eq!(
        Client::over_http(at_profile, Profile::LEGACY).await.tools().await,
        ["docs__run", "crm__get_user"]
    );
}

#[tokio::test]
async fn the_highest_limit_that_is_set_applies_and_any_entry_may_open_the_metrics() {
    let setup = Setup::new().await;
    let issuer = Issuer::start().await;
    let clients = vec![
        role("staff", json!({"allow": ["docs"], "rate_limit": {"rps": 0.0001, "burst": 1}})),
        role("unused", json!({"rate_limit": {"rps": 1000}, "metrics": true})),
        role("busy", json!({"additive": true, "rate_limit": {"rps": 0.0002, "burst": 3}})),
        role("ops", json!({"additive": true, "metrics": true})),
    ];
    let gateway = issuer.trusted(json!({}), config(&setup, clients)).start().await;
    for (groups, calls, metrics) in
        [("staff ops", 1, 200), ("staff busy", 3, 403), ("staff unused busy", 3, 403)]
    {
        let token = token_of(&issuer, groups);
        let client = gateway.client_with_token(&token, Profile::MODERN).await;
        for _ in 0..calls {
            client.call("docs__run").await;
        }
        assert_mentions(&client.invoke("docs__run", json!({})).await["error"], "rate");
        assert_eq!(
            gateway.endpoint("/metrics").with_bearer(&token).send(Method::GET).await.status(),
            metrics
        );
    }
}

#[tokio::test]
async fn a_sign_in_has_every_role_and_loses_one_that_stops_being_additive() {
    let setup = Setup::new().await;
    let login =
        json!({"login": {"users": [flow::user("ada", json!({"claims": {"groups": ["staff", "users"]}}))]}});
    let with = |clients| with_admin(flow::config(merged(config(&setup, clients), login.clone())));
    let gateway = Gateway::start(with(roles())).await;
    let app = App::new(&gateway).await;
    let tokens = app.sign_in("ada").await;
    let tools = async |token| gateway.client_with_token(token, Profile::MODERN).await.tools().await;
    assert_eq!(tools(&tokens.access).await, ["docs__run", "crm__get_user", "crm__put_hidden"]);
    let page = Browser::logged_in(&gateway).await.page("/connect").await;
    assert_mentions(&page, "staff + users");
    assert_eq!(page.matches("Adds to the other entries that match").count(), 3);

    let mut changed = roles();
    changed[4]["allow"] = json!(["crm/get_user"]);
    assert_omits(gateway.reload(with(changed.clone())).await, "widens");
    assert_eq!(tools(&tokens.access).await, ["docs__run", "crm__get_user"]);

    changed[4]["additive"] = false.into();
    gateway.reload(with(changed)).await;
    assert_eq!(gateway.status_for_token(&tokens.access).await, 401);
    let refreshed = Tokens::from(app.refresh(&tokens.refresh, json!({})).await);
    assert_eq!(tools(&refreshed.access).await, ["docs__run"]);
}

#[tokio::test]
async fn a_reload_that_adds_a_role_or_drops_a_deny_is_said_to_widen_access() {
    let setup = Setup::new().await;
    let issuer = Issuer::start().await;
    let launch = issuer.trusted(json!({}), config(&setup, roles()));
    let gateway = launch.start().await;
    let running: Value = serde_json::from_str(&launch.read("portico.yaml")).unwrap();
    let mut clients = roles();
    clients.pop();
    let outcome = gateway.reload(merged(running.clone(), json!({"clients": clients}))).await;
    assert_mentions(outcome, "`claims` match other OAuth callers");
    clients[3]["additive"] = true.into();
    let outcome = gateway.reload(merged(running, json!({"clients": clients}))).await;
    assert_mentions(outcome, "`claims` match other OAuth callers");
}

#[tokio::test]
async fn catalog_adds_entries_up_and_a_token_cannot_be_additive() {
    let setup = Setup::new().await;
    let catalog = Launch::command(&["catalog", "--json", "--as", "staff", "--as", "deals"]);
    let output = catalog.file("portico.yaml", config(&setup, roles()).to_string()).output().await;
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["total"]["tools"], 2);

    let clients = vec![
        json!({"name": "first", "claims": {"groups": "a"}, "allow": []}),
        json!({"name": "second", "claims": {"groups": "b"}}),
        entry("ci", json!({})),
    ];
    let catalog = |[one, other]: [&str; 2]| {
        let launch = Launch::command(&["catalog", "--json", "--as", one, "--as", other]);
        launch.file("portico.yaml", config(&setup, clients.clone()).to_string())
    };
    let output = catalog(["second", "first"]).output().await;
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["total"]["tools"], 0);
    assert_mentions(catalog(["ci", "first"]).failure().await, "`ci` has a token");

    let launch = Launch::new(config(&setup, vec![entry("ci", json!({"additive": true}))]));
    assert_mentions(launch.failure().await, "`additive` needs `claims`");
}
