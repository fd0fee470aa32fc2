//! What `doctor` checks besides the upstreams.

use std::fs;

use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{one_shot::configured, printed::Printed};
use crate::{
    fixture::{Authority, Health, Issuer, Script},
    harness::{Gateway, Launch, assert_mentions, binary, column, merged},
    sign_in::flow::{self, App},
};

fn doctor(settings: Value) -> Launch {
    let demo = json!({"name": "demo", "command": binary(), "args": ["demo-upstream"]});
    configured(&["doctor"], merged(json!({"upstreams": [demo]}), settings))
}

async fn assert_fails(launch: &Launch, check: &str, cause: &str) {
    let printed = Printed::by(&launch.clone().args(&["--json"])).await;
    let report: Value = serde_json::from_str(&printed.stdout).unwrap();
    assert_eq!(printed.code, 1, "{printed}");
    assert_eq!(column(&report["failures"], "check"), [check], "{printed}");
    assert_mentions(&report["failures"][0]["message"], cause);
}

#[tokio::test]
async fn a_damaged_store_or_key_fails() {
    let mut gateway = flow::start(json!({})).await;
    App::new(&gateway).await.sign_in("ada").await;
    gateway.stop().await;
    let sound = fs::read(gateway.launch.path("state/state.db")).unwrap();
    let with = |database: &[u8]| doctor(json!({})).file("state/state.db", database);
    with(&sound).success().await;

    let garbage = with(b"this is not a database, though it is long enough to be");
    assert_mentions(garbage.failure().await, "FAIL cannot use ");
    assert_fails(&garbage, "store_unavailable", "not a database").await;
    // SQLite's header has the schema's version at byte 60, and its pages are 4 KiB.
    let mut later = sound.clone();
    let mut torn = sound.clone();
    later[63] = 99;
    torn[4096..4196].fill(0xff);
    assert_fails(&with(&later), "store_unavailable", "a later Portico").await;
    assert_fails(&with(&torn), "store_unavailable", "state.db").await;
    assert_fails(&with(&sound).file("state/secret_key", "short"), "store_unavailable", "too short").await;
}

#[tokio::test]
async fn a_folder_that_cannot_be_written_fails_if_something_has_to_be_kept_there() {
    let blocked = |settings| doctor(merged(json!({"log_file": "-"}), settings)).file("state", "not a folder");
    assert_mentions(blocked(json!({})).success().await, "WARN cannot ");
    assert_fails(&blocked(flow::config(json!({}))), "store_unavailable", "Not a directory").await;
    for setting in ["log_file", "debug_payload_log"] {
        let launch = doctor(json!({setting: "portico.yaml/lines"}));
        assert_fails(&launch, "journal_unwritable", setting).await;
    }

    let fresh = doctor(flow::config(json!({})));
    fresh.success().await;
    assert!(!fresh.path("state").exists());
}

#[tokio::test]
async fn tls_files_that_are_missing_or_do_not_match_fail() {
    let launch = doctor(json!({"tls": {"cert_file": "tls.crt", "key_file": "tls.key"}}));
    assert_fails(&launch, "cannot_serve", "cannot read").await;
    let [(certificate, key), (_, other)] = [0; 2].map(|_| Authority::new().files("localhost"));
    let launch = launch.file("tls.crt", certificate).file("tls.key", other);
    assert_fails(&launch, "cannot_serve", "does not go with").await;
    launch.file("tls.key", key).success().await;
}

#[tokio::test]
async fn an_address_may_be_in_use_by_a_gateway_and_by_nothing_else() {
    let gateway = Gateway::of(&[&Script::remote("up").start().await]).await;
    let beside = doctor(json!({})).env("PORTICO_LISTEN_ADDR", &gateway.address);
    assert_mentions(beside.success().await, "is in use");
    let twice = doctor(json!({"metrics": {"listen_addr": gateway.address}}));
    assert_fails(&twice.env("PORTICO_LISTEN_ADDR", &gateway.address), "cannot_serve", "a port of its own")
        .await;

    let other = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = other.local_addr().unwrap().to_string();
    let _hanging_up = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        while other.accept().await.is_ok() {}
    }));
    assert_fails(&doctor(json!({})).env("PORTICO_LISTEN_ADDR", &address), "cannot_serve", "cannot listen")
        .await;
    assert_fails(&doctor(json!({"metrics": {"listen_addr": address}})), "cannot_serve", "cannot listen")
        .await;
}

#[tokio::test]
async fn an_issuer_whose_keys_cannot_be_had_fails() {
    let issuer = Issuer::start().await;
    let trusting = |name: &str| doctor(json!({"public_url": flow::BASE, "oauth": {"issuer": name}}));
    trusting(&issuer.url).success().await;
    assert_fails(&trusting(&format!("{}/", issuer.url)), "issuer_unavailable", "calls it").await;
    issuer.published.lock().keys.clear();
    assert_fails(&trusting(&issuer.url), "issuer_unavailable", "no key").await;
    issuer.published.lock().health = Health::Down;
    assert_fails(&trusting(&issuer.url), "issuer_unavailable", "502").await;

    let oidc = json!({"issuer": issuer.url, "client_id": "portico", "allow": {"domains": ["example.com"]}});
    let launch = doctor(json!({"public_url": flow::BASE, "login": {"oidc": oidc}}));
    assert_fails(&launch, "issuer_unavailable", "authorization_endpoint").await;
}
