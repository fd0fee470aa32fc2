//! `tls` on an upstream: its own authority, and a certificate for the gateway.

use serde_json::{Value, json};

use crate::{
    commands::printed::Printed,
    fixture::{Authority, Fixture, RelayTarget, Script, Step},
    harness::{Launch, MARKER, Profile, Relay, assert_mentions, text_of, until},
};

const HOST: &str = "127.0.0.1";

fn files() -> Value {
    json!({"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"})
}

fn with_files(launch: Launch, servers: &Authority, clients: &Authority) -> Launch {
    let (certificate, key) = clients.files("gateway");
    launch.file("ca.pem", servers.pem()).file("client.pem", certificate).file("client.key", key)
}

async fn demanding(protocol: &str, servers: &Authority, clients: &Authority) -> Fixture {
    Script { tls: Some(servers.demanding(HOST, protocol, clients)), ..Script::remote("up") }.start().await
}

#[tokio::test]
async fn an_upstream_has_its_own_authority_and_gets_the_certificate_and_no_other_does() {
    for protocol in ["h2", "http/1.1"] {
        let [servers, clients] = [(); 2].map(|()| Authority::new());
        let up = demanding(protocol, &servers, &clients).await;
        let upstreams = [
            up.with(json!({"tls": files()})),
            up.with(json!({"name": "bare"})),
            up.with(json!({"name": "anonymous", "tls": {"ca_file": "ca.pem"}})),
        ];
        let gateway =
            with_files(Launch::new(json!({"upstreams": upstreams})), &servers, &clients).start().await;
        let client = gateway.client(Profile::LEGACY).await;
        assert_eq!(client.tools().await, ["up__run"]);
        gateway
            .reported("upstream_start_failed", "bare cannot be reached: its certificate is not trusted")
            .await;
        gateway.reported("upstream_start_failed", "anonymous ").await;

        let key = gateway.launch.read("client.key");
        assert_mentions(text_of(&client.run("up__run", &[Step::say(&key)]).await.result().await), MARKER);
    }
}

#[tokio::test]
async fn its_own_authority_replaces_the_systems() {
    let [public, private] = [(); 2].map(|()| Authority::new());
    let up = Script { tls: Some(public.acceptor(HOST, "h2")), ..Script::remote("up") }.start().await;
    let launch = Launch::new(json!({"upstreams": [up.with(json!({"tls": {"ca_file": "own.pem"}}))]}));
    let gateway = launch.trusting(&public).file("own.pem", private.pem()).start().await;
    gateway.reported("upstream_start_failed", "its certificate is not trusted").await;
}

#[tokio::test]
async fn renewed_files_are_used_for_the_next_connection_without_a_reload() {
    let [servers, clients, next_servers, next_clients] = [(); 4].map(|()| Authority::new());
    let mut up = demanding("h2", &servers, &clients).await;
    let launch = Launch::new(json!({"upstreams": [up.with(json!({"tls": files()}))]}));
    let gateway = with_files(launch, &servers, &clients).start().await;
    let client = gateway.client(Profile::LEGACY).await;
    let works = async || client.invoke("up__run", json!({})).await["result"].is_object();
    assert!(works().await);

    with_files(gateway.launch.clone(), &next_servers, &next_clients);
    up.script.lock().tls = Some(next_servers.demanding(HOST, "h2", &next_clients));
    up.restart().await;
    until("a call with the new files", works).await;
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_named() {
    let [servers, clients] = [(); 2].map(|()| Authority::new());
    let up = demanding("h2", &servers, &clients).await;
    for (name, contents, expected) in [
        ("ca.pem", "text".into(), "ca.pem holds no PEM certificate"),
        ("client.key", servers.pem(), "client.key holds no unencrypted PEM private key"),
        ("client.key", clients.files("other").1, "client.key does not go with"),
    ] {
        let launch = Launch::new(json!({"upstreams": [up.with(json!({"tls": files()}))]}));
        let launch = with_files(launch, &servers, &clients).file(name, contents);
        assert_mentions(Printed::by(&launch.instead(&["doctor"])).await.stdout, expected);
    }
}

#[tokio::test]
async fn the_relay_uses_them_too() {
    let [servers, clients] = [(); 2].map(|()| Authority::new());
    let target = RelayTarget::start(Some(servers.demanding(HOST, "http/1.1", &clients))).await;
    let launch = |config| with_files(Launch::new(config), &servers, &clients);
    let relay = Relay::to(target, json!({"tls": files()}), launch).await;
    assert_eq!(relay.answered("hello").await.body(), "hello");

    let doctor = relay.gateway.launch.instead(&["doctor"]).file("client.pem", "");
    assert_mentions(Printed::by(&doctor).await.stdout, "the relay of up: ");
}
