//! A sandbox's `network` rule. The proxy takes names under `.localhost` for loopback, without asking DNS.

use std::{
    net::{TcpListener, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::{Host, Rig, run, serving, shell, with_program, with_server};
use crate::{
    fixture::Authority,
    harness::{Client, Launch, Profile, Record, assert_has, assert_mentions, binary, entry, merged},
    network::{
        middlebox::{Middlebox, header, read_head},
        proxy::{Proxy, Targets},
    },
};

/// Prints the body, and then the proxy's status for a tunnel and the status of the response.
const CURL: &str = "curl -sS -w '[%{http_connect} %{http_code}]'";
/// Opens descriptor 3 to the proxy.
const OPEN_PROXY: &str = r#"exec 3<>"/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}""#;

fn upstream(hosts: &[&str]) -> Value {
    shell("up", json!({"sandbox": {"network": hosts}}))
}

fn reaching(hosts: &[&str]) -> Launch {
    serving(&[upstream(hosts)])
}

/// Bash can open sockets by itself.
async fn bash(client: &Client, script: &str) -> String {
    run(client, "up", &format!("bash <<'END'\n{script}\nEND")).await
}

async fn curl(client: &Client, arguments: &str) -> String {
    bash(client, &format!("{CURL} {arguments}")).await
}

/// A web server that answers with the length of each request's body.
struct Site {
    port: u16,
    /// The head of each request.
    heads: Record<String>,
    /// An entry for each connection that the other end has closed.
    closed: Record<()>,
    server: Middlebox,
}

impl Site {
    async fn start() -> Self {
        let heads = Record::default();
        let closed = Record::default();
        let records = (heads.clone(), closed.clone());
        let server = Middlebox::start(None, move |mut socket| {
            let (heads, closed) = records.clone();
            async move {
                while let Ok(head) = read_head(&mut socket).await {
                    let length = header(&head, "content-length").map_or(0, |text| text.parse().unwrap());
                    heads.push(head);
                    let body = format!("got {}", socket.read_exact(&mut vec![0; length]).await?);
                    let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
                    socket.write_all(response.as_bytes()).await?;
                }
                closed.push(());
                Ok(())
            }
        });
        let server = server.await;
        Self { port: server.address.port(), heads, closed, server }
    }

    fn at(&self, host: &str) -> String {
        format!("{host}:{}", self.port)
    }

    /// A script that opens a tunnel to the site, and leaves it to a process that lasts as long as the server.
    fn holding_tunnel(&self) -> String {
        let request = format!(r"CONNECT {} HTTP/1.1\r\n\r\n", self.at("127.0.0.1"));
        format!("{OPEN_PROXY}; printf '{request}' >&3; read -r answer <&3; sleep 600 >/dev/null 2>&1 &")
    }
}

#[tokio::test]
async fn a_listed_host_is_reached_by_a_tunnel_and_by_a_plain_request() {
    let site = Site::start().await;
    let host = site.at("localhost");
    let upload = format!("head -c 3000000 /dev/zero | {CURL} -H Expect: --data-binary @- http://{host}/a?b");
    for machine in Host::FULL {
        let Rig { client, gateway: _gateway } = machine.start(reaching(&[&host])).await;
        assert_eq!(bash(&client, &format!("{upload} --proxytunnel")).await, "got 3000000[200 200]");
        assert_eq!(
            bash(&client, &format!("{upload} -H 'Host: other.invalid'")).await,
            "got 3000000[000 200]"
        );
    }

    let head = site.heads.all().pop().unwrap();
    assert!(head.starts_with("POST /a?b HTTP/1.1"), "{head}");
    assert_eq!([header(&head, "host"), header(&head, "proxy-connection")], [Some(&*host), None]);
}

#[tokio::test]
async fn another_host_or_port_gets_a_403_that_says_why() {
    let listed = Site::start().await;
    let other = Site::start().await;
    let (_gateway, client) = reaching(&[&listed.at("127.0.0.1")]).connect(Profile::LEGACY).await;
    for host in ["unlisted.invalid:80".into(), other.at("127.0.0.1"), listed.at("localhost")] {
        let refusal = format!("Portico: {host} is not in the sandbox's `network`\n[000 403]");
        assert_eq!(curl(&client, &format!("http://{host}")).await, refusal);
        assert_mentions(curl(&client, &format!("--proxytunnel http://{host}")).await, "[403 000]");
    }
    // Neither a user's name nor `Host` says where a request goes.
    let disguised = format!("http://{}@{}/", listed.at("127.0.0.1"), other.at("127.0.0.1"));
    let arguments = format!("--request-target {disguised} http://{}", listed.at("127.0.0.1"));
    assert_mentions(curl(&client, &arguments).await, "[000 403]");
    assert_eq!([listed.heads.all(), other.heads.all()].concat(), [""; 0]);
}

#[tokio::test]
async fn a_wildcard_has_the_names_below_it_and_leads_to_loopback_only_if_that_is_listed() {
    let listed = Site::start().await;
    let other = Site::start().await;
    let launch = reaching(&["*.app.localhost", &listed.at("127.0.0.1")]);
    let (_gateway, client) = launch.connect(Profile::LEGACY).await;
    assert_eq!(curl(&client, &listed.at("a.b.APP.localhost")).await, "got 0[000 200]");
    for name in ["app.localhost", "webapp.localhost"] {
        assert_mentions(curl(&client, &listed.at(name)).await, "is not in the sandbox's `network`");
    }
    assert_mentions(curl(&client, &other.at("a.app.localhost")).await, "leads to 127.0.0.1, which");
    assert_eq!(other.heads.all(), [""; 0]);
}

#[tokio::test]
async fn nothing_leaves_but_through_the_proxy() {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let name = format!("portico-test-{}", fastrand::u64(..));
    let unix = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).and(unix.set_nonblocking(true)).unwrap();
    let [tcp_port, udp_port] = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port());
    let script = format!("echo >/dev/tcp/127.0.0.1/{tcp_port}; echo >/dev/udp/127.0.0.1/{udp_port}");
    let arrived = || [tcp.accept().is_ok(), udp.recv(&mut [0; 8]).is_ok()];

    for host in Host::FULL {
        let Rig { client, gateway: _gateway } = host.start(reaching(&["127.0.0.1"])).await;
        assert_mentions(bash(&client, &script).await, "Connection refused");
        assert_mentions(
            curl(&client, &format!("--abstract-unix-socket {name} localhost")).await,
            "curl: (7)",
        );
        assert_eq!((arrived(), unix.accept().is_ok()), ([false; 2], false));
        // With no other interface, a name server is out of reach too.
        assert_eq!(bash(&client, r"grep -o '\S*:' /proc/self/net/dev").await, "lo:");
    }

    // The same script gets through from a sandbox that has no `network`.
    let open = serving(&[shell("up", json!({"sandbox": {}}))]);
    let (_gateway, client) = open.connect(Profile::LEGACY).await;
    assert_eq!(bash(&client, &format!("{script}; echo $HTTP_PROXY")).await, "");
    assert_eq!(arrived(), [true; 2]);
}

#[tokio::test]
async fn the_gateways_own_ports_are_refused_whatever_is_listed() {
    let site = Site::start().await;
    let launch = reaching(&["*", "*.localhost", "localhost", "127.0.0.1", "0.0.0.0", "::"])
        .env("PORTICO_METRICS_LISTEN_ADDR", "127.0.0.1:0");
    let (gateway, client) = launch.connect(Profile::LEGACY).await;
    assert_eq!(curl(&client, &site.at("localhost")).await, "got 0[000 200]");
    for url in [gateway.url("/readyz"), gateway.metrics_endpoint("/metrics").await.url] {
        for host in
            "127.0.0.1 127.0.0.2 0.0.0.0 localhost a.localhost. [::ffff:127.0.0.1] [::ffff:7f00:1]".split(' ')
        {
            assert_mentions(curl(&client, &url.replace("127.0.0.1", host)).await, "is the gateway itself");
        }
    }
}

#[tokio::test]
async fn a_lone_star_opens_no_loopback_service_however_it_is_spelled() {
    let site = Site::start().await;
    let (_gateway, client) = reaching(&["*"]).connect(Profile::LEGACY).await;
    for host in
        "127.0.0.1 127.1 2130706433 0x7f.1 0.0.0.0 [::1] [::] [::ffff:127.0.0.1] LOCALHOST.".split(' ')
    {
        let script =
            format!(r"{OPEN_PROXY}; printf 'CONNECT {} HTTP/1.1\r\n\r\n' >&3; head -n 1 <&3", site.at(host));
        assert_eq!(bash(&client, &script).await, "HTTP/1.1 403 Forbidden", "{host}");
    }
}

#[tokio::test]
async fn the_operators_proxy_is_used_and_its_password_is_not_shown() {
    let authority = Authority::new();
    let site = Site::start().await;
    for (scheme, requests) in [
        ("http", ["GET http://api.invalid/ ", "CONNECT api.invalid:443 "]),
        ("https", ["GET http://api.invalid/ ", "CONNECT api.invalid:443 "]),
        ("socks5", ["SOCKS api.invalid:80", "SOCKS api.invalid:443"]),
    ] {
        let proxy = Proxy::start(scheme, &authority, Targets::all(site.server.address)).await;
        let launch = reaching(&["api.invalid"]).trusting(&authority).env("ALL_PROXY", &proxy.url);
        let launch = launch.env("NPM_CONFIG_HTTPS_PROXY", &proxy.url);
        let (_gateway, client) = launch.connect(Profile::LEGACY).await;
        assert_eq!(curl(&client, "http://api.invalid").await, "got 0[000 200]");
        assert_eq!(curl(&client, "--proxytunnel http://api.invalid:443").await, "got 0[200 200]");
        assert_mentions(curl(&client, "http://other.invalid").await, "[000 403]");
        assert!(requests.iter().all(|request| proxy.saw(request)), "{scheme}");
        assert_eq!(proxy.requests.all().len(), requests.len());
        assert_eq!(bash(&client, "env | grep -c hunter2").await, "0");
    }
}

#[tokio::test]
async fn a_refusal_is_an_event_about_its_caller_whose_repeats_fold() {
    let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
    let launch = Launch::new(json!({"clients": clients, "upstreams": [upstream(&[])]}));
    let mut gateway = with_server(launch).start().await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    curl(&ada, "https://Unlisted.invalid https://unlisted.invalid https://unlisted.invalid.").await;
    gateway.stop().await;

    let events = gateway.launch.events("sandbox_denied");
    assert_eq!(events.len(), 2, "{events:?}");
    let detail = "unlisted.invalid:443 is not in the sandbox's `network`";
    for (event, count) in events.iter().zip([1, 2]) {
        assert_has(event, json!({"upstream": "up", "subject": "ada", "detail": detail, "count": count}));
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_served_is_answered_and_is_no_event() {
    let silent =
        Middlebox::start(None, |mut socket| async move { read_head(&mut socket).await.map(drop) }).await;
    let (mut gateway, client) = reaching(&["127.0.0.1"]).connect(Profile::LEGACY).await;
    assert_mentions(curl(&client, &silent.url("/")).await, "[000 502]");
    let long = format!("CONNECT {}invalid:443", "a.".repeat(200));
    for line in ["GET /", "GET https://unlisted.invalid/", "CONNECT unlisted.invalid", &long, "\\0"] {
        let script = format!(r"{OPEN_PROXY}; printf '{line} HTTP/1.1\r\n\r\n' >&3; head -n 1 <&3");
        assert_eq!(bash(&client, &script).await, "HTTP/1.1 400 Bad Request", "{line}");
    }
    gateway.stop().await;
    assert_eq!(gateway.launch.events("sandbox_denied"), [Value::Null; 0]);
}

#[tokio::test]
async fn a_connection_past_the_cap_waits_until_another_closes() {
    let (_gateway, client) = reaching(&[]).connect(Profile::LEGACY).await;
    let script = format!(
        r"for _ in $(seq 256); do {OPEN_PROXY}; exec {{held}}<&3; done
        {OPEN_PROXY}; printf 'GET / HTTP/1.1\r\n\r\n' >&3
        read -r -t 0.2 <&3 || echo waiting
        exec {{held}}<&-; head -n 1 <&3"
    );
    assert_eq!(bash(&client, &script).await, "waiting\nHTTP/1.1 400 Bad Request");
}

#[tokio::test]
async fn a_changed_rule_restarts_the_child_and_ends_its_connections() {
    let site = Site::start().await;
    let (gateway, client) = reaching(&[&site.at("127.0.0.1")]).connect(Profile::LEGACY).await;
    assert_mentions(bash(&client, &format!("{} echo $answer", site.holding_tunnel())).await, "200 OK");
    let outcome = gateway.reload(json!({"upstreams": [upstream(&[])]})).await;
    assert_mentions(outcome, "restarted up");
    site.closed.nth(0, "the tunnel to close", |()| true).await;
    assert_mentions(curl(&client, &format!("--noproxy '' {}", site.at("127.0.0.1"))).await, "[000 403]");
}

#[tokio::test]
async fn a_registry_is_open_only_until_the_server_has_started() {
    let registry = Site::start().await;
    let url = registry.server.url("/");
    let npx = format!("#!/bin/bash\n{} echo $answer >&2; exec sh server.sh", registry.holding_tunnel());
    let sandbox = json!({"read": ["server.sh"], "network": []});
    let settings = json!({"command": "./npx", "args": ["--registry", url, "server"], "sandbox": sandbox});
    let launch = with_program(serving(&[shell("up", settings)]), "npx", &npx);
    let (gateway, client) = launch.connect(Profile::LEGACY).await;

    gateway.logged("HTTP/1.1 200 OK").await;
    registry.closed.nth(0, "the tunnel to close", |()| true).await;
    assert_mentions(curl(&client, &url).await, "[000 403]");

    // It opens again for the process that follows a crash.
    let pid = bash(&client, "echo $SERVER").await.parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    registry.closed.nth(1, "the next start's tunnel to close", |()| true).await;
}

#[tokio::test]
async fn install_commands_are_not_bound_by_the_rule() {
    let registry = Site::start().await;
    let install =
        json!({"install": {"commands": [format!("mkdir up; {CURL} {}", registry.server.url("/"))]}});
    let config = json!({"upstreams": [merged(upstream(&[]), install)]});
    let launch = Launch::command(&["install", "up"]).file("portico.yaml", config.to_string());
    assert_mentions(launch.success().await, "got 0[000 200]");
}

#[tokio::test]
async fn where_the_rule_cannot_be_enforced_only_its_upstream_stops() {
    let launch = || serving(&[upstream(&[]), shell("other", json!({"sandbox": {}}))]);
    let mut cases: Vec<_> = Host::REDUCED.map(|host| (host.adopt(launch()), "needs namespaces")).into();
    // The limit is that of a user namespace which only this gateway is in.
    let script = r#"echo 0 >/proc/sys/user/max_net_namespaces && exec "$0" "$@""#;
    let binary = binary();
    let wrapper = ["unshare", "--map-root-user", "sh", "-c", script, binary.to_str().unwrap()];
    cases.push((launch().under(&wrapper), "needs a network namespace"));
    for (launch, reason) in cases {
        let (gateway, client) = launch.connect(Profile::LEGACY).await;
        let failure = gateway.reported("upstream_start_failed", &format!("`network` {reason}")).await;
        assert_eq!(failure["upstream"], "up");
        assert_eq!(client.tools().await, ["other__run"]);
    }
}
