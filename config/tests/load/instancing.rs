use std::sync::Arc;

use portico_config::{Access, Instancing};
use portico_protocol::Caller;

use crate::{Machine, login::HASH};

const TWO: &str = "clients: [{name: ada, token: token-of-ada-0123}, {name: bob, token: token-of-bob-0123}]";
const ISSUER: &str = "oauth: {issuer: 'https://id.example.com'}";
const PROVIDER: &str =
    "oidc: {issuer: 'https://id.example.com', client_id: gw, allow: {emails: [ada@example.com]}}";

fn machine(access: &str, upstream: &str) -> Machine {
    let access = access.replace("HASH", HASH);
    Machine::yaml(&format!("public_url: http://localhost\n{access}\nupstreams: [{{name: a, {upstream}}}]"))
}

fn access(access: &str) -> Arc<Access> {
    machine(access, "command: x").load().config.access
}

#[test]
fn auto_goes_by_how_many_callers_are_admitted() {
    let user = "{name: ada, password_hash: 'HASH'}";
    for (settings, sole) in [
        ("", Some("anonymous")),
        ("auth_token: token-of-all-0123", Some("default")),
        ("auth_token: token-of-all-0123\nadmin: {enabled: true, password: a long password}", Some("default")),
        ("clients: [{name: ada, token: token-of-ada-0123}]", Some("ada")),
        ("auth_token: token-of-all-0123\nclients: [{name: ada, token: token-of-ada-0123}]", None),
        (TWO, None),
        (&format!("transport: stdio\n{TWO}"), Some("anonymous")),
        (&format!("login: {{users: [{user}]}}"), Some("user:ada")),
        (&format!("login: {{users: [{user}, {{name: bob, password_hash: 'HASH'}}]}}"), None),
        (&format!("auth_token: token-of-all-0123\nlogin: {{users: [{user}]}}"), None),
        (&format!("login: {{{PROVIDER}}}"), None),
        (ISSUER, None),
        (&format!("{ISSUER}\nclients: [{{name: team, claims: {{groups: data}}}}]"), None),
        (&format!("{ISSUER}\nclients: [{{name: me, claims: {{sub: ada}}}}]"), Some("oauth:ada")),
        (&format!("{ISSUER}\nclients: [{{name: us, claims: {{sub: [ada, bob]}}}}]"), None),
    ] {
        let config = machine(settings, "command: x").load().config;
        assert_eq!(config.access.sole_caller().as_deref(), sole, "{settings}");
        let expected = if sole.is_some() { Instancing::SoleCaller } else { Instancing::Auto };
        assert_eq!(config.upstreams[0].instance, expected, "{settings}");
    }
}

#[test]
fn defaults_depend_on_the_kind_of_upstream_and_on_who_shares_it() {
    for (access, keys, expected) in [
        (TWO, "command: x", (Instancing::Auto, Some(3600), 32)),
        (TWO, "url: 'http://h/'", (Instancing::Auto, Some(3600), 16_384)),
        (
            TWO,
            "command: x, instance: auto, idle_timeout: 5s, max_instances: 2",
            (Instancing::Auto, Some(5), 2),
        ),
        (TWO, "command: x, relay_port: 4610", (Instancing::Shared, None, 32)),
        (TWO, "command: x, relay_url: 'http://[::1]:4610/git'", (Instancing::Shared, None, 32)),
        (
            TWO,
            "command: x, relay_url: 'http://localhost', sandbox: {network: []}",
            (Instancing::Auto, Some(3600), 32),
        ),
        (TWO, "url: 'http://h/', relay_port: 4610", (Instancing::Auto, Some(3600), 16_384)),
        (TWO, "command: x, relay_url: 'http://h/'", (Instancing::Auto, Some(3600), 32)),
        (TWO, "command: x, instance: shared, idle_timeout: 5s", (Instancing::Shared, Some(5), 32)),
        ("", "command: x", (Instancing::SoleCaller, None, 32)),
        ("", "url: 'http://h/', idle_timeout: 5s, max_instances: 2", (Instancing::SoleCaller, None, 2)),
    ] {
        let machine = machine(access, keys);
        let a = &machine.load().config.upstreams[0];
        assert_eq!(
            (a.instance, a.idle_timeout.map(|idle| idle.as_secs()), a.max_instances),
            expected,
            "{keys}"
        );
    }
}

#[test]
fn a_json_file_with_two_tokens_keeps_its_callers_apart() {
    let machine = Machine::json(r#"{"mcpServers": {"a": {"command": "x", "max_instances": 50}}}"#);
    let a = &machine.var("ALLOWED_TOKENS", "token-number-one,token-number-two").load().config.upstreams[0];
    assert_eq!((a.instance, a.max_instances), (Instancing::Auto, 50));
}

#[test]
fn keys_that_do_nothing_on_a_shared_upstream_are_warned_of() {
    machine(TWO, "command: x, instance: shared, idle_timeout: 5s").warns_of(&[]);
    let keys = "url: 'https://h/', instance: shared, idle_timeout: 5s, max_instances: 2";
    machine(TWO, keys).warns_of(&["`idle_timeout` has no effect", "`max_instances` has no effect"]);
}

#[test]
fn a_caller_is_dropped_when_it_is_removed_or_its_name_passes_to_another() {
    let dropped = |before: &Access, after: &Access, name| after.dropped_since(before)(&Caller::new(name));
    let two = access(TWO);
    let rotated = access("clients: [{name: ada, token: token-of-ada-4567}]");
    assert_eq!(["ada", "bob", "admin:admin"].map(|name| dropped(&two, &rotated, name)), [false, true, false]);

    let list = |tokens| machine("", "command: x").var("ALLOWED_TOKENS", tokens).load().config.access;
    let before = list("token-number-one,token-number-two,token-number-three");
    let after = list("token-number-one,token-number-three");
    let names = [0, 1, 2].map(|position| before.tokens[position].caller.as_str());
    assert_eq!(names.map(|name| dropped(&before, &after, name)), [false, true, true]);

    let issuer = access(ISSUER);
    let another = access("oauth: {issuer: 'https://other.example.com'}");
    assert_eq!([&issuer, &another].map(|after| dropped(&issuer, after, "oauth:ada")), [false, true]);

    let allowing = |allow| {
        access(&format!(
            "login: {{oidc: {{issuer: 'https://id.example.com', client_id: c, allow: {allow}}}}}"
        ))
    };
    let wide = allowing("{emails: [ada@a.example, bob@a.example], domains: [b.example], claims: {team: x}}");
    let names = ["oidc:Ada@a.example/1", "oidc:bob@a.example/2", "oidc:cy@b.example/3", "oidc:4"];
    for (narrower, expected) in [
        ("{emails: [ada@a.example], claims: {team: x}}", [false, true, true, false]),
        ("{domains: [a.example, b.example]}", [false, false, false, true]),
    ] {
        assert_eq!(names.map(|name| dropped(&wide, &allowing(narrower), name)), expected, "{narrower}");
    }
}
