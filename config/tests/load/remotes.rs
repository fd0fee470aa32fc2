//! `urls`, `tls`, `openapi`, and a relay alone.

use portico_config::{Balance, Launch};

use super::{Machine, remote};

fn upstream(keys: &str) -> Machine {
    Machine::yaml(&format!("upstreams: [{{name: a, {keys}}}]"))
}

#[test]
fn several_urls_and_tls_files_are_read_and_the_key_is_kept_from_children() {
    let keys =
        "urls: [https://a.test, $SECOND], balance: round_robin, tls: {cert_file: c.pem, key_file: c.key}";
    let machine = upstream(keys).var("SECOND", "https://b.test");
    let config = machine.load().config;
    let remote = remote(&config.upstreams[0]);
    assert!(remote.urls().map(|url| url.as_str()).eq(["https://a.test/", "https://b.test/"]));
    assert_eq!(remote.balance, Balance::RoundRobin);
    assert!(config.files.secret.contains(&machine.path("etc/c.key")));
}

#[test]
fn a_relay_needs_no_server_beside_it() {
    let machine = upstream("relay_url: https://a.test, tls: {ca_file: ca.pem}");
    machine.warns_of(&[]);
    assert_eq!(machine.load().config.upstreams[0].launch, Launch::RelayOnly);
}

#[test]
fn mistakes_in_these_keys_are_explained() {
    for (keys, expected) in [
        ("urls: []", "`urls` must have 1 to 32 URLs"),
        ("url: https://a.test, urls: [https://b.test]", "`urls` cannot go with `url`"),
        ("urls: [https://a.test, https://a.test/]", "`urls` has one URL twice"),
        ("urls: ['https://me:secret@a.test', https://b.test]", "cannot hold a user or a password"),
        ("urls: [https://a.test, http://b.test], oauth: {}", "needs an https `url`"),
        ("url: https://a.test, balance: failover", "`balance` is only for an upstream with `urls`"),
        ("url: https://a.test, tls: {cert_file: c.pem}", "needs both of `cert_file` and `key_file`"),
        ("url: http://a.test, tls: {ca_file: ca.pem}", "`tls` needs an https `url` or `relay_url`"),
        ("command: x, tls: {ca_file: ca.pem}", "`tls` needs an https `url` or `relay_url`"),
        ("openapi: a.yaml, kind: http", "`kind` cannot go with `openapi`"),
        ("openapi: a.yaml, command: x", "exactly one of `command` and `url`"),
        ("openapi: 'https://me:secret@a.test/a.json'", "cannot hold a user or a password"),
        ("openapi: a.yaml, oauth: {}", "`openapi` needs a `url` too"),
        ("openapi: a.yaml, headers: {X-User: '${caller.name}'}", "`openapi` needs a `url` too"),
        ("relay_url: https://a.test, args: [x]", "`args` is only for an upstream with a `command`"),
    ] {
        upstream(keys).fails_with(expected);
    }
    let by_tag = "clients: [{name: c, token: 0123456789abcdef0123, deny: ['a/tag:admin']}]";
    Machine::yaml(by_tag).fails_with("`tag:` works only under an upstream's `tools`");
    for list in ["allow: ['a:push']", "deny: ['a:fetch']"] {
        let machine = Machine::yaml(&format!("clients: [{{name: c, token: 0123456789abcdef0123, {list}}}]"));
        machine.fails_with("`upstream:fetch` is for `allow`, and `upstream:push` for `deny`");
    }
}
