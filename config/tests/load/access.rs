use crate::Machine;

const OAUTH: &str = "public_url: https://gw.example.com/a/mcp\noauth: {issuer: 'https://id.example.com/'}\n";

#[test]
fn a_token_that_did_not_arrive_is_an_error() {
    for token in ["", "''", "'${T:-}'"] {
        Machine::yaml(&format!("auth_token: {token}")).fails_with("it is empty");
        Machine::yaml(&format!("clients: [{{name: a, token: {token} }}]")).fails_with("it is empty");
    }
    Machine::yaml("auth_token: ${T}").fails_with("needs the variable T");
    Machine::json("{}").var("PORTICO_AUTH_TOKEN", "").fails_with("PORTICO_AUTH_TOKEN");
    Machine::json("{}").var("MCP_PROXY_SSE_ALLOWED_TOKENS", ",").fails_with("holds no token");
    let of_nothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    for digest in [of_nothing, &of_nothing[1..], "xyz"] {
        Machine::yaml(&format!("clients: [{{name: a, token_sha256: {digest}}}]"))
            .fails_with("64 hexadecimal");
    }
}

#[test]
fn an_unclear_client_is_an_error() {
    for (clients, expected) in [
        ("{token: t}", "needs a `name`"),
        ("{name: a}", "exactly one of"),
        ("{name: a, token: t, claims: {}}", "exactly one of"),
        ("{name: a, claims: {groups: eng}}", "neither `login` nor `oauth` is set up"),
        ("{name: a, token: t}, {name: a, token: u}", "already a caller"),
        ("{name: a, token: t}, {name: b, token: t}", "same token"),
        ("{name: a, token: t, alow: [x]}", "`allow`"),
        ("{name: a, token: t, deny: [x/]}", "`upstream/tool`"),
        ("{name: a, token: t, deny: ['${UNSET}']}", "UNSET"),
    ] {
        Machine::yaml(&format!("clients: [{clients}]")).fails_with(expected);
    }
}

#[test]
fn an_allow_key_with_nothing_under_it_allows_nothing() {
    for allow in ["[]", ""] {
        let config =
            Machine::yaml(&format!("clients: [{{name: a, token: t, allow: {allow} }}]")).load().config;
        assert!(!config.access.restriction(Some("a")).unwrap().allows("any", Some("tool")));
    }
}

#[test]
fn oauth_comes_from_the_file_or_from_variables_and_must_be_complete() {
    let from_file = Machine::yaml(OAUTH).load().config.access.oauth.clone().unwrap();
    assert_eq!(from_file.resource.as_str(), "https://gw.example.com/a/mcp");
    let machine = Machine::json("{}").var("MCP_OAUTH_ENABLED", "true");
    machine.fails_with("OAUTH_ISSUER");
    let machine = machine.var("OAUTH_ISSUER", "https://id.example.com/");
    machine.fails_with("MCP_PUBLIC_URL");
    let machine = machine.var("MCP_PUBLIC_URL", "https://gw.example.com/a");
    assert_eq!(machine.load().config.access.oauth, Some(from_file));
    let machine = machine.var("OAUTH_JWKS_URI", "https://id.example.com/keys");
    assert_eq!(machine.load().config.access.oauth.clone().unwrap().jwks_uri.unwrap().path(), "/keys");
    machine.var("MCP_OAUTH_ENABLED", "false").fails_with("there is no authentication");
    Machine::yaml(OAUTH).var("MCP_OAUTH_ENABLED", "maybe").fails_with("true or false");
}

#[test]
fn beyond_loopback_a_gateway_needs_authentication_or_an_explicit_opt_out() {
    for exposed in
        ["listen_addr: 0.0.0.0:1", "public_url: https://gw.example.com", "allowed_hosts: [a.example.com]"]
    {
        Machine::yaml(exposed).fails_with("there is no authentication");
        Machine::yaml(&format!("{exposed}\nclients: []")).fails_with("there is no authentication");
        assert!(Machine::yaml(exposed).var("ALLOWED_KEYS", "k").load().config.access.is_required());
        assert!(
            !Machine::yaml(&format!("{exposed}\nallow_unauthenticated: true"))
                .load()
                .config
                .access
                .is_required()
        );
    }
}

#[test]
fn over_stdio_a_missing_token_is_no_error_and_one_that_is_there_is_still_secret() {
    let config =
        Machine::yaml("transport: stdio\nauth_token: ${UNSET}\nclients: [{name: a, token: t}]").load().config;
    assert!(!config.access.is_required());
    assert_eq!(config.secrets.values, ["t"]);
}

#[test]
fn a_secret_that_would_cross_plain_http_beyond_loopback_earns_a_warning() {
    let local = "upstreams: [{name: b, command: b}]\nauth_token: t\n";
    let remote = |settings: &str| format!("upstreams: [{{name: a, {settings}}}]");
    for (text, warnings) in [
        (format!("{local}listen_addr: 0.0.0.0:1"), &["callers' tokens"][..]),
        (format!("{local}listen_addr: 0.0.0.0:1\ntls: {{cert_file: c, key_file: k}}"), &[]),
        (format!("{local}listen_addr: 0.0.0.0:1\npublic_url: https://gw.example.com"), &[]),
        (format!("{local}{}", OAUTH.replace("https://id", "http://id")), &["the issuer's keys"]),
        (remote("url: 'http://a.example.com', headers: {X-Api-Key: k3y}"), &["its credentials"]),
        (remote("url: 'http://ada:pw@a.example.com'"), &["its credentials"]),
        (remote("url: 'http://a.example.com/?api_key=k3y'"), &["its credentials"]),
        (remote("url: 'http://a.example.com', headers: {X-Team: blue}"), &[]),
        (remote("url: 'http://localhost', headers: {X-Api-Key: k3y}"), &[]),
    ] {
        Machine::yaml(&text).warns_of(warnings);
    }
}
