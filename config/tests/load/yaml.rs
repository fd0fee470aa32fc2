use std::time::{Duration, Instant};

use portico_config::{CatalogMode, Instancing, LogLevel, Protocol, RemoteKind, Sessions, Transport};

use crate::{Machine, child_env, command, names, remote};

fn upstream(keys: &str) -> Machine {
    Machine::yaml(&format!("upstreams: [{{ name: a, {keys} }}]"))
}

#[test]
fn what_is_left_out_gets_its_default() {
    let machine = upstream("command: x");
    let config = machine.load().config;
    assert_eq!((config.transport, config.sessions), (Transport::Http, Sessions::Auto));
    assert_eq!(config.listen_addr.to_string(), "127.0.0.1:3500");
    assert_eq!((config.body_limit, config.message_limit, &*config.separator), (32 << 20, 64 << 20, "__"));
    assert_eq!(config.state_dir, machine.path("home/.state/portico"));
    let a = &config.upstreams[0];
    assert_eq!((&*a.prefix, &*a.route, a.instance), ("a", "/a", Instancing::SoleCaller));
    assert_eq!(
        (a.calls.call_timeout.as_secs(), a.startup_timeout.as_secs(), a.restart.max_attempts),
        (120, 60, 5)
    );
}

#[test]
fn gateway_keys_are_read_and_normalised() {
    let machine = Machine::yaml(
        "listen_addr: localhost:${P}
public_url: https://GW.example.com/team/mcp/
allow_unauthenticated: true
allowed_hosts: [Gw.Internal:8443]
allowed_origins: ['https://App.example.com:443/', 'chrome-extension://abc']
body_limit: ${LIMIT:-1MiB}
message_limit: 2000
sessions: off
state_dir: ~/state
catalog_mode: lazy
separator: --
page_size: ${P}
log_level: debug
env_isolation: ''",
    )
    .var("P", "80");
    let config = machine.load().config;
    assert_eq!(config.listen_addr.to_string(), "127.0.0.1:80");
    assert_eq!(config.public_url.unwrap().as_str(), "https://gw.example.com/team/");
    assert_eq!(config.allowed_hosts, ["gw.internal"]);
    assert_eq!(config.allowed_origins, ["https://app.example.com", "chrome-extension://abc"]);
    assert_eq!((config.body_limit, config.message_limit, config.page_size), (1 << 20, 2000, 80));
    assert_eq!((config.sessions, config.catalog_mode), (Sessions::Off, CatalogMode::Lazy));
    assert_eq!((config.log_level, &*config.separator), (LogLevel::Debug, "--"));
    assert_eq!(config.state_dir, machine.path("home/state"));
}

#[test]
fn upstream_keys_are_read_and_normalised() {
    let keys = "url: 'http://h/', kind: sse, protocol: legacy, prefix: '', route: x/y/, instance: per_caller, \
                tools: { allow: [get_*], deny: ['*secret'], max_description: 0 }";
    let a = &upstream(keys).load().config.upstreams[0];
    assert_eq!((remote(a).kind, a.protocol), (Some(RemoteKind::Sse), Protocol::Legacy));
    assert_eq!((&*a.prefix, &*a.route, a.tools.max_description), ("", "/x/y", None));
    assert_eq!((a.instance, a.idle_timeout), (Instancing::PerCaller, Some(Duration::from_secs(3600))));
    assert_eq!(["get_a", "get_secret", "put"].map(|tool| a.tools.shows(tool)), [true, false, false]);
}

#[test]
fn an_unknown_key_is_named_with_its_line_and_the_nearest_valid_one() {
    Machine::yaml("upstreams:\n  - name: a\n    comand:\n      x")
        .fails_with("portico.yaml:3: unknown key `comand`; the nearest valid key is `command`");
    Machine::yaml("restart: { max_attempt: 1 }").fails_with("`max_attempts`");
    Machine::yaml("authtoken: t").fails_with("`auth_token`");
    upstream("enabled: false, tools: { alow: [] }").fails_with("`allow`");
}

#[test]
fn own_keys_beat_merged_ones_and_earlier_merges_beat_later() {
    let machine = Machine::yaml(
        "x-a: &a { command: first, call_timeout: 1s }
x-b: &b { command: second, args: &args [1] }
upstreams:
  - { call_timeout: 2s, <<: [*a, *b], name: one }
  - { name: two, command: x, args: *args }",
    );
    let config = machine.load().config;
    let one = &config.upstreams[0];
    assert_eq!((command(one).program.to_str(), one.calls.call_timeout.as_secs()), (Some("first"), 2));
    assert_eq!(command(one).args, ["1"]);
    assert_eq!(command(&config.upstreams[1]).args, ["1"]);
}

#[test]
fn scalars_keep_their_spelling() {
    let machine = upstream("command: x, args: [1.10, 007, True, 1e3, ~, null, ' a '], env: { A: 0x1F, B: }");
    let a = &machine.load().config.upstreams[0];
    assert_eq!(command(a).args, ["1.10", "007", "True", "1e3", "~", "null", " a "]);
    assert_eq!(child_env(a), ["A=0x1F", "B="]);
}

#[test]
fn a_timeout_of_zero_is_off_yet_safe_to_add_up() {
    let timeout = upstream("command: x, call_timeout: 0").load().config.upstreams[0].calls.call_timeout;
    assert!(timeout > Duration::from_secs(10_000_000));
    assert!(Instant::now().checked_add(timeout * 10).is_some());
}

#[test]
fn roots_are_a_default_over_stdio_alone_and_a_list_is_exact() {
    let offered = |keys, stdio| {
        let mut machine = upstream(keys);
        machine.sources.stdio = stdio;
        let offered = machine.load().config.upstreams[0].client_capabilities;
        [offered.elicitation, offered.sampling, offered.roots]
    };
    assert_eq!(offered("command: x", false), [true, true, false]);
    assert_eq!(offered("command: x", true), [true, true, true]);
    assert_eq!(offered("command: x, client_capabilities: []", true), [false, false, false]);
    assert_eq!(offered("command: x, client_capabilities: [roots]", false), [false, false, true]);
}

#[test]
fn a_disabled_upstream_is_left_out_in_silence() {
    let machine =
        Machine::yaml("upstreams: [{ name: a, url: '${U}', enabled: false }, { name: b, command: x }]");
    assert_eq!(names(&machine.load().config), ["b"]);
    machine.warns_of(&[]);
}

#[test]
fn mistakes_in_gateway_keys_are_explained() {
    for (text, expected) in [
        ("call_timeout: 30", "with a unit"),
        ("call_timeout: 500000y", "up to 365d"),
        ("call_timeout: ${T}", "needs the variable T"),
        ("body_limit: 0", "from 1 byte"),
        ("body_limit: 99999999999999999999EiB", "to 1GiB"),
        ("restart: { initial_backoff: 0 }", "from 1ms"),
        ("restart: { initial_backoff: 2s, max_backoff: 1s }", "must not be longer"),
        ("allowed_origins: ['*']", "wildcards"),
        ("allowed_hosts: ['https://a']", "without schemes"),
        ("allowed_hosts: a", "must be a list"),
        ("sessions: auto\nsessions: off", ":2: `sessions` is repeated"),
        ("sessions: auto\n---\nsessions: off", ":3: a second YAML document"),
        ("sessions:\u{a0}off\npage_size: 1", "line 1 holds a no-break space"),
        ("allowed_hosts: [${HOST}]", "needs quotes"),
        ("restart: { enabled: ${ON} }", "needs quotes"),
        ("- a", "expected a map"),
        ("x-a: &a [*a]", "inside its own anchor"),
        ("upstreams: [{ name: a, command: x }, { name: a, command: x }]", "already an upstream named `a`"),
        ("upstreams: [{ name: a, command: x }, { name: b, command: x, route: a }]", "already has this route"),
        ("upstreams: [{ name: a.b, command: x }]", "`name` must be 1 to 64"),
    ] {
        Machine::yaml(text).fails_with(expected);
    }
}

#[test]
fn mistakes_in_upstream_keys_are_explained() {
    for (keys, expected) in [
        ("", "exactly one of"),
        ("command: x, url: 'http://h'", "exactly one of"),
        ("command: x, kind: http", "needs a `url`"),
        ("command: ''", "a program's name"),
        ("command: x, enabled: no", "true or false"),
        ("command: x, headers: { A: b }", "only for an upstream with a `url`"),
        ("command: x, tools: { rename: { a: b.c } }", "1 to 64"),
        ("url: 'http://h', env: { A: b }", "only for an upstream with a `command`"),
        ("url: 'http://h', kind: sse, protocol: modern", "cannot go with"),
    ] {
        upstream(keys).fails_with(expected);
    }
}

#[test]
fn aliases_cannot_exhaust_memory_or_the_stack() {
    for copies in [1, 9] {
        let level =
            |n: usize| format!("x-{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); copies].join(", "));
        let levels: String = (1..1000).map(level).collect();
        Machine::yaml(&format!("x-0: &a0 x\n{levels}")).fails_with("too large or too deeply nested");
    }
}

#[test]
fn no_error_quotes_a_value() {
    let gateway =
        ["secret_key: hunter2", "secret_key: \"hunter2", "secret_key: *hunter2", "secret_key: !hunter2"];
    let more = ["hunter2", "{ secret_key:hunter2 }", "sessions: hunter2", "public_url: http://a:hunter2@h"];
    let upstreams = [
        "url: 'ftp://a:hunter2@h'",
        "url: 'http://h', headers: { A: \"hunter2\\nx\" }",
        "url: 'http://h', headers: { Authorization Bearer hunter2 }",
        "command: x, env: { TOKEN=hunter2 }",
        "command: x, env: [TOKEN=hunter2]",
        "command: x, args: [{ token: hunter2 }]",
    ];
    for machine in gateway.into_iter().chain(more).map(Machine::yaml).chain(upstreams.map(upstream)) {
        let error = portico_config::load(&machine.sources).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn control_characters_in_a_message_are_escaped() {
    Machine::yaml(r#""a\e[2J\n": 1"#).fails_with(r"`a\u{1b}[2J\n`");
}
