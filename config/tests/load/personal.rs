//! The keys and variables that give an upstream each caller's own credential or identity.

use portico_config::{CallerValues, Instancing, Launch, SecretValues, edit::Edit};
use portico_protocol::{Caller, CallerDetails};
use serde_json::{Value, json};

use crate::{Machine, import::one, remote};

const ISSUER: &str = "public_url: https://gw.example\noauth: { issuer: 'https://id.example' }";

/// What a template becomes in `headers`, `env`, `args` or the arguments of `ssh`, where the claim `c` and the secret `s` have this value.
fn filled(key: &str, template: &str, value: Value) -> Result<String, String> {
    let mut upstream = match key {
        "headers" => json!({"name": "a", "url": "https://h/", "headers": {"X": template}}),
        "env" => json!({"name": "a", "command": "x", "env": {"X": template}}),
        "ssh" => json!({"name": "a", "command": "ssh", "args": [template]}),
        _ => json!({"name": "a", "command": "x", "args": [template]}),
    };
    if template.contains("secrets.s") {
        upstream["caller_secrets"] = json!({"s": ""});
    }
    let config = Machine::yaml(&format!("upstreams:\n  - {upstream}")).load().config;
    let secrets = SecretValues::from([("s".into(), value.as_str().unwrap_or_default().into())]);
    let details = CallerDetails { claims: [("c".into(), value)].into(), ..CallerDetails::default() };
    let caller = Caller::new("user:ada").with_details(details);
    let text = match &config.upstreams[0].launch {
        Launch::Command(command) => command.for_caller(&caller, &secrets).map(|command| {
            let command = command.fill(CallerValues { dir: "/d".as_ref() });
            let value = command.args.first().or(command.env.get(std::ffi::OsStr::new("X")));
            value.unwrap().to_str().unwrap().to_owned()
        }),
        _ => {
            let headers = remote(&config.upstreams[0]).caller_headers.fill(&caller, &secrets, None);
            headers.map(|headers| String::from_utf8_lossy(headers["x"].as_bytes()).into_owned())
        }
    };
    text.map_err(|error| error.to_string())
}

#[test]
fn a_value_stays_one_piece_of_text_wherever_it_stands() {
    for (key, template, value, expected) in [
        ("headers", "${caller.name}", json!(null), "user:ada"),
        ("headers", "${caller.claims.c}", json!("Zoë Li, 100%"), "Zo%C3%AB Li, 100%25"),
        ("headers", "${caller.claims.c}", json!("ada "), "ada%20"),
        ("headers", "${caller.claims.c}", json!(["a,admin", 7, true, null]), "a%2Cadmin,7,true"),
        ("headers", "u=${caller.claims.c}; r=1", json!("a; r=\"2\""), "u=a%3B%20r=%222%22; r=1"),
        ("headers", "Bearer ${caller.secrets.s}", json!("-a;b%é"), "Bearer -a;b%é"),
        ("args", "${caller.claims.c}", json!("a --b ${caller.dir}"), "a --b ${caller.dir}"),
        ("args", "--user=${caller.claims.c}", json!("-Zoë"), "--user=-Zoë"),
        ("args", "run ${caller.claims.c}", json!("a --b;$(c)"), "run a%20--b%3B%24%28c%29"),
        ("ssh", "--user=${caller.claims.c}", json!("a; id"), "--user=a%3B%20id"),
        ("args", "a=${caller.claims.c},ro", json!("x,rw"), "a=x%2Crw,ro"),
        ("args", "user=${caller.claims.c}", json!("x,admin=true"), "user=x%2Cadmin=true"),
        ("env", "--title=${caller.claims.c}", json!("x --require=y"), "--title=x%20--require=y"),
        ("args", "/data/${caller.claims.c}", json!("../b:c"), "/data/..%2Fb%3Ac"),
        ("args", "${caller.dir}${caller.claims.c}", json!("/../b"), "/d%2F..%2Fb"),
        ("env", "db://${caller.name}:${caller.secrets.s}@h/", json!("a@b/"), "db://user%3Aada:a%40b%2F@h/"),
        ("env", "${caller.secrets.s}", json!("-a\nb"), "-a\nb"),
        ("env", r#"{"a":"${caller.secrets.s}","b":"c/d"}"#, json!("x/+="), r#"{"a":"x/+=","b":"c/d"}"#),
    ] {
        assert_eq!(filled(key, template, value).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn a_value_that_is_missing_or_cannot_stay_text_is_refused() {
    for (key, template, value, expected) in [
        ("headers", "${caller.email}", json!("a"), "has no verified address for `${caller.email}`"),
        ("headers", "${caller.claims.d}", json!("a"), "has no claim for `${caller.claims.d}`"),
        ("headers", "${caller.claims.c}", json!([" "]), "has no claim"),
        ("headers", "${caller.claims.c}", json!({"a": 1}), "is not text"),
        ("headers", "${caller.claims.c}", json!("a\r\nX-Admin: 1"), "line break"),
        ("headers", "${caller.claims.c}", json!("a".repeat(16_385)), "16 KiB"),
        ("headers", "${caller.secrets.s}", json!(""), "no value for the secret `s`"),
        ("headers", "${caller.secrets.s}", json!("a\nb"), "line break"),
        ("headers", "k=${caller.secrets.s}; u=${caller.name}", json!("a; u=b"), "change the text around"),
        ("args", "${caller.claims.c}", json!("--admin"), "begins with"),
        ("args", "-${caller.claims.c}", json!("-admin"), "begins with"),
        ("args", "${caller.secrets.s}", json!("@/etc/passwd"), "begins with"),
        ("args", "run ${caller.secrets.s}", json!("a b"), "change the text around"),
        ("args", "${caller.claims.c}", json!("a/../../b"), "another folder"),
        ("args", "/data/${caller.claims.c}", json!(".."), "another folder"),
        ("args", "/data/${caller.secrets.s}", json!("../b"), "change the text around"),
        ("env", "--user ${caller.claims.c}", json!("--inspect"), "begins with"),
        ("env", "${caller.claims.c}", json!("a\0b"), "control character"),
    ] {
        let error = filled(key, template, value).unwrap_err();
        assert!(error.contains(expected), "{template}: {error}");
    }
}

#[test]
fn what_cannot_work_is_refused() {
    for (settings, problem) in [
        ("command: x, args: ['${caller.jwt}']", "cannot hold `${caller.jwt}`"),
        ("command: x, cwd: '/srv/${caller.name}'", "but `${caller.dir}`"),
        ("command: x, args: ['${caller.claims.a:-b}']", "none takes a default"),
        ("command: x, env: { K: '${caller.secrets.k}' }", "`caller_secrets` does not list"),
        ("command: x, caller_secrets: { k: Your key }", "`k` is never used"),
        ("command: x, args: ['${caller.name}'], instance: shared", "`instance` gives all callers one"),
        (
            "command: x, args: ['${caller.name}'], relay_port: 80, instance: per_caller",
            "`relay_port` gives all",
        ),
        ("url: 'https://h/${caller.name}'", "`url` cannot hold"),
        ("url: 'https://h', headers: { Host: '${caller.claims.a}' }", "how a request is delivered"),
        ("command: x, args: ['${caller.name}'], relay_url: 'http://127.0.0.1:80'", "another program's"),
        ("url: 'https://h', headers: { A: a, a: '${caller.name}' }", "written twice"),
        (
            "url: 'https://h', oauth: { per_caller: true }, instance: shared",
            "`instance` gives all callers one",
        ),
        (
            "url: 'https://h', oauth: {}, headers: { Authorization: '${caller.jwt}' }",
            "an Authorization header",
        ),
        ("url: 'https://h', oauth: { grant: token_exchange, client_id: c }", "and an `issuer`"),
        (
            "url: 'https://h', oauth: { grant: token_exchange, client_id: c, issuer: 'https://i' }",
            "set the top-level `oauth`",
        ),
        (
            "url: 'https://h', oauth: { grant: client_credentials, client_id: c, client_secret: s, per_caller: true }",
            "the same for all",
        ),
    ] {
        Machine::yaml(&format!("upstreams: [{{ name: a, {settings} }}]")).fails_with(problem);
    }
    Machine::yaml(&format!("{ISSUER}\nclients: [{{ name: a, claims: {{ g: h }}, secrets: {{ k: v }} }}]"))
        .fails_with("would share them");
}

#[test]
fn an_upstream_that_varies_is_not_shared_even_with_one_caller() {
    for (settings, expected) in [
        ("command: x, args: ['${caller.name}']", Instancing::Auto),
        ("url: 'https://h', oauth: { per_caller: true }", Instancing::Auto),
        ("command: x, relay_port: 80, relay_headers: { A: '${caller.name}' }", Instancing::Shared),
    ] {
        let config = Machine::yaml(&format!("upstreams: [{{ name: a, {settings} }}]")).load().config;
        assert_eq!(config.upstreams[0].instance, expected, "{settings}");
        assert_eq!(config.upstreams[0].varies_by_caller(), expected == Instancing::Auto);
    }
}

#[test]
fn a_callers_token_is_kept_only_for_an_exchange() {
    let upstream =
        "{ name: a, url: 'https://h', oauth: { grant: token_exchange, client_id: c, issuer: 'https://i' } }";
    let config = Machine::yaml(&format!("{ISSUER}\nupstreams: [{upstream}]")).load().config;
    assert!(config.access.oauth.clone().unwrap().kept.token);
    assert!(!Machine::yaml(ISSUER).load().config.access.oauth.clone().unwrap().kept.token);
}

#[test]
fn a_clients_secrets_are_its_own_and_no_child_inherits_them() {
    let yaml = "env_isolation: inherit\nclients: [{ name: ci, token: t, secrets: { k: '${CRM}' } }]\n\
                upstreams: [{ name: a, command: x, caller_secrets: { k: }, env: { API_KEY: '${caller.secrets.k}' } }]";
    let config = Machine::yaml(yaml).var("CRM", "abcdefgh").load().config;
    let secrets = |name| config.access.secrets_of(&Caller::with_entry(name, Some("ci")));
    assert_eq!(secrets("ci").unwrap()["k"], "abcdefgh");
    assert_eq!(secrets("oauth:ci"), None);
    assert_eq!(crate::child_env(&config.upstreams[0]), ["API_KEY=${caller.secrets.k}"]);
    assert!(config.secrets.values.contains(&"abcdefgh".into()));
    assert!(!config.secrets.values.iter().any(|value| value.contains("caller.")));
    assert!(!format!("{config:?}").contains("abcdefgh"));
}

#[test]
fn a_user_in_the_url_gives_way_to_each_callers_own_header() {
    let upstream = "{ name: a, url: 'https://u:p@h', headers: { Authorization: 'Bearer ${caller.jwt}' } }";
    let config = Machine::yaml(&format!("upstreams: [{upstream}]")).load().config;
    assert!(remote(&config.upstreams[0]).headers.is_empty());
}

#[test]
fn a_clients_file_and_its_import_have_the_same_keys() {
    let keyed =
        json!({"url": "https://h/", "bearerToken": "${caller.secrets.k}", "caller_secrets": {"k": "Yours"}});
    let signed_in = json!({"url": "https://h/", "oauth": {"perCaller": true}});
    for file in ["mcp.json", "claude_desktop_config.json"] {
        for server in [&keyed, &signed_in] {
            let machine =
                Machine::new().file(file, json!({"mcpServers": {"a": server}}).to_string()).config(file);
            machine.warns_of(&[]);
            for config in [machine.load().config, one(file, server.clone()).config] {
                let upstream = &config.upstreams[0];
                assert!(upstream.varies_by_caller());
                assert_eq!(upstream.secrets_for_calls().contains("k"), *server == keyed);
            }
        }
    }
}

#[test]
fn a_shared_token_in_a_clients_file_does_not_displace_each_callers_sign_in() {
    let server = json!({"url": "https://h/", "bearerToken": "shared", "oauth": {"per_caller": true}});
    let loaded = Machine::json(&json!({"mcpServers": {"a": server}}).to_string()).load();
    assert!(loaded.config.upstreams.is_empty());
    assert!(loaded.warnings[0].to_string().contains("an Authorization header"));
}

#[test]
fn only_the_configs_own_part_of_a_value_is_a_secret() {
    let child = "{ name: a, command: x, caller_secrets: { k: }, env: { AUTH_TOKEN: 'Bearer ${caller.secrets.k}' }, \
                 args: [--header, 'Authorization: Bearer ${caller.secrets.k}', '--token=${caller.secrets.k}'] }";
    let remote = "{ name: b, url: 'https://h', headers: { X-Api-Key: '${A}:${caller.name}' } }";
    let config = Machine::yaml(&format!("upstreams: [{child}, {remote}]")).var("A", "abcdefgh").load().config;
    assert_eq!(config.secrets.values, ["abcdefgh"]);
}

#[test]
fn what_may_not_be_meant_is_warned_of() {
    for (settings, warning) in [
        ("url: 'http://h', headers: { A: '${caller.jwt}' }", "plain HTTP"),
        ("command: x, args: ['${caller.email}']", "only under `login` or `oauth`"),
        (
            "url: 'https://h', oauth: { per_caller: true }, relay_url: 'https://u:p@h'",
            "the same for every caller",
        ),
    ] {
        Machine::yaml(&format!("upstreams: [{{ name: a, {settings} }}]")).warns_of(&[warning]);
    }
    Machine::yaml(
        "clients: [{ name: ci, token: t, secrets: { k: v } }]\nupstreams: [{ name: a, command: x }]",
    )
    .warns_of(&["which no `caller_secrets` lists"]);
}

#[test]
fn a_reload_widens_access_if_callers_become_one_or_more_is_told_of_them() {
    let config = |settings| {
        Machine::yaml(&format!("upstreams: [{{ name: a, url: 'https://h', {settings} }}]")).load().config
    };
    let named = "headers: { A: '${caller.name}' }";
    for (old, new, expected) in [
        ("oauth: { per_caller: true }", "oauth: {}", Some("own credentials")),
        ("oauth: {}", "oauth: { per_caller: true }", None),
        (
            "caller_secrets: { k: }, headers: { A: '${caller.name}', B: '${caller.secrets.k}' }",
            named,
            Some("own credentials"),
        ),
        (named, "headers: { A: '${caller.jwt}' }", Some("is told more")),
        (
            "relay_port: 1, relay_headers: { A: '${caller.name}' }",
            "relay_port: 1",
            Some("all callers as one"),
        ),
    ] {
        let found = portico_config::widenings(&config(old), &config(new));
        assert_eq!(found.len(), usize::from(expected.is_some()), "{new}: {found:?}");
        assert!(expected.is_none_or(|phrase| found[0].contains(phrase)), "{found:?}");
    }
}

#[test]
fn a_command_signs_as_the_gateway_does() {
    let upstream = "{ name: a, url: 'https://h', headers: { A: '${caller.jwt}' } }";
    let mut machine = Machine::yaml(&format!(
        "public_url: https://gw.example/\nauth_token: ${{UNSET}}\nsecret_key: 0123456789abcdef0123456789abcdef\nupstreams: [{upstream}]"
    ));
    machine.sources.serves = false;
    let config = machine.load().config;
    let parties = remote(&config.upstreams[0]).caller_headers.jwt().unwrap();
    assert_eq!([&parties.issuer, &parties.audience], ["https://gw.example", "https://h"]);
    assert!(config.secret_key.is_some());
}

#[test]
fn the_editor_shows_changes_and_pastes_the_keys() {
    let entry = r#"{"url": "https://h/", "oauth": {"perCaller": true}, "caller_secrets": {"k": "Yours"},
                    "headers": {"X-Api-Key": "${caller.secrets.k}"}}"#;
    for machine in
        [Machine::yaml("upstreams: [{name: z, command: x}]"), Machine::json(r#"{"z": {"command": "x"}}"#)]
    {
        let upstream = || machine.load().config.upstreams[1].clone();
        machine.save(&Edit::Paste(format!(r#""a": {entry}"#)));
        machine.save(&machine.change("a", |form| form.oauth.as_mut().unwrap().scopes = vec!["read".into()]));
        assert!(upstream().oauth().unwrap().per_caller);
        let form = machine.files().upstream("a").unwrap();
        assert_eq!(form.headers, [("X-Api-Key".into(), "${caller.secrets.k}".into())]);
        assert_eq!(form.caller_secrets, [("k".into(), "Yours".into())]);

        machine.refuses(&machine.change("a", |form| form.headers.clear()), "never used");
        machine.save(&machine.change("a", |form| {
            form.headers.clear();
            form.caller_secrets.clear();
            form.oauth.as_mut().unwrap().per_caller = false;
        }));
        assert!(upstream().oauth().is_some() && !upstream().varies_by_caller());
        machine.save(&machine.change("a", |form| form.oauth.as_mut().unwrap().per_caller = true));
        assert!(upstream().varies_by_caller());
    }
}

#[test]
fn a_clients_secret_that_would_go_to_two_upstreams_is_warned_of() {
    let upstream = |name| {
        format!(
            "{{ name: {name}, command: x, caller_secrets: {{ k: Key }}, env: {{ K: '${{caller.secrets.k}}' }} }}"
        )
    };
    let client = "{ name: ci, token: ci-token-0123456789, secrets: { k: ci-key-0123456789 } }";
    let config = format!("clients: [{client}]\nupstreams: [{}, {}]", upstream("a"), upstream("b"));
    Machine::yaml(&config).warns_of(&["goes to both `a` and `b`"]);
}
