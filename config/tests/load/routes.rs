use crate::{Machine, names};

fn upstream(keys: &str) -> Machine {
    Machine::yaml(&format!("upstreams: [{{name: a, command: a, {keys}}}]"))
}

#[test]
fn a_relay_is_a_loopback_port_or_a_url_with_headers() {
    let relay = |keys| upstream(keys).var("T", "t").load().config.upstreams[0].relay.clone().unwrap();
    let local = relay("relay_port: 4610");
    assert_eq!((local.url.as_str(), local.idle_timeout.as_secs()), ("http://127.0.0.1:4610/", 300));
    let remote =
        relay("relay_url: 'https://u:p@h/repos', relay_headers: {X-T: '${T}'}, relay_idle_timeout: 9s");
    assert_eq!((remote.url.as_str(), remote.idle_timeout.as_secs()), ("https://h/repos", 9));
    assert_eq!([&remote.headers["x-t"], &remote.headers["authorization"]], ["t", "Basic dTpw"]);
}

#[test]
fn a_relay_that_cannot_work_is_an_error() {
    for (keys, expected) in [
        ("relay_port: 0", "1 to 65535"),
        ("relay_port: 65536", "1 to 65535"),
        ("relay_port: 1, relay_url: 'http://h'", "cannot go with"),
        ("relay_url: 'ftp://h'", "relay_url"),
        ("relay_url: 'http://h/?q'", "without a query"),
        ("relay_headers: {a: b}", "needs `relay_port` or `relay_url`"),
        ("relay_idle_timeout: 1s", "needs `relay_port` or `relay_url`"),
        ("relay_port: 1, relay_headers: {'a b': c}", "header's name"),
    ] {
        upstream(keys).fails_with(expected);
    }
}

#[test]
fn the_relay_port_directive_sets_the_port_and_a_bad_one_skips_its_server() {
    let machine = Machine::json(
        r#"{"mcpServers": {
            "text": {"command": "a", "env": {"MCP_HTTP_RELAY_PORT": "4610"}},
            "number": {"command": "a", "env": {"MCP_HTTP_RELAY_PORT": 4611}},
            "bad": {"command": "a", "env": {"MCP_HTTP_RELAY_PORT": "70000"}}
        }}"#,
    );
    let config = machine.load().config;
    assert_eq!(names(&config), ["text", "number"]);
    let ports: Vec<_> = config.upstreams.iter().map(|up| up.relay.as_ref().unwrap().url.port()).collect();
    assert_eq!(ports, [Some(4610), Some(4611)]);
    machine.warns_of(&["1 to 65535"]);
}

#[test]
fn a_route_may_shadow_neither_the_gateways_paths_nor_another_route() {
    for route in ["/mcp", "/mcps", "/admin/x", "/openapi.json", "/.well-known", "/results"] {
        upstream(&format!("route: {route}")).fails_with("gateway's own paths");
    }
    Machine::yaml("{public_url: 'https://h/a/b', upstreams: [{name: a, command: a}]}")
        .fails_with("gateway's own paths");
    let pair = |route| {
        Machine::yaml(&format!(
            "upstreams: [{{name: a, command: a, route: {route}}}, {{name: b, command: b}}]"
        ))
    };
    for route in ["/b", "/b/tools", "/b/http/c"] {
        pair(route).fails_with("upstream `a` already has this route");
    }
    assert_eq!(names(&pair("/b/c").load().config), ["a", "b"]);
}

#[test]
fn a_json_server_named_like_a_path_of_the_gateway_gets_another_route() {
    let machine = Machine::json(r#"{"mcpServers": {"metrics": {"command": "a"}}}"#);
    assert_eq!(machine.load().config.upstreams[0].route, "/metrics-server");
    machine.warns_of(&["its route is /metrics-server"]);
}
