//! With no descriptors or no disk left, the gateway does what it still can, and all of it again afterwards.

use std::fs;

use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::json;
use tokio::net::TcpStream;

use crate::{
    fixture::{Script, Step},
    harness::{Gateway, Launch, Profile, Transport, http_client, sample, until},
    sign_in::flow::{self, App},
};

/// Sets the running gateway's soft limit, and returns what it was.
fn limit(gateway: &Gateway, resource: Resource, current: Option<u64>) -> Option<u64> {
    prlimit(Some(gateway.pid()), resource, Rlimit { current, ..getrlimit(resource) }).unwrap().current
}

#[tokio::test]
async fn without_descriptors_open_connections_are_served_and_all_else_comes_back() {
    let child = Script::child("child").start().await;
    let remote = Script::remote("remote").start().await;
    let restart = json!({"initial_backoff": "20ms", "max_backoff": "100ms"});
    let mut gateway =
        Gateway::start(json!({"restart": restart, "upstreams": [child.upstream(), remote.upstream()]})).await;
    let client = gateway.client(Profile::LEGACY.over(Transport::Sse)).await;
    client.call("child__run").await;
    gateway.journaled(1).await;

    let usual = limit(&gateway, Resource::Nofile, Some(3));
    let waiting = join_all((0..20).map(|_| TcpStream::connect(&gateway.address))).await;
    gateway.logged("cannot accept a connection").await;
    client.call("child__run").await;
    // The journal cannot be opened, so its line goes to standard error.
    gateway.logged(r#""upstream":"child","method":"tools/call""#).await;
    client.run("child__run", &[Step::Crash]).await.error().await;
    gateway.logged("could not run").await;
    gateway.signal(Signal::HUP);
    gateway.logged("the running configuration stays").await;

    limit(&gateway, Resource::Nofile, usual);
    drop(waiting);
    let newcomer = gateway.client(Profile::MODERN).await;
    until("the child", async || newcomer.invoke("child__run", json!({})).await["result"].is_object()).await;
    newcomer.call("remote__run").await;
    assert_eq!(gateway.final_calls().await.last().unwrap()["upstream"], "remote");
}

/// A limit on the size of files stands in for the disk: it needs no privileges, and can be lifted.
#[tokio::test]
async fn with_a_full_disk_under_the_journal_the_state_and_the_log_calls_go_on_and_writing_resumes() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(flow::config(json!({"upstreams": [up.upstream()]})));
    let mut gateway = launch.start_logging_to("log").await;
    let app = App::new(&gateway).await;
    let tokens = app.sign_in("ada").await;
    let client = gateway.client_with_token(&tokens.access, Profile::LEGACY).await;
    client.call("up__run").await;
    gateway.journaled(1).await;

    let usual = limit(&gateway, Resource::Fsize, Some(0));
    client.call("up__run").await;
    let metrics = gateway.endpoint("/metrics").with_bearer(&tokens.access);
    until("a failed write", async || {
        sample(&metrics.page().await, "portico_journal_write_errors_total") > 0.0
    })
    .await;
    assert_eq!(app.refresh(&tokens.refresh, json!({})).await.0, 503);
    assert_eq!(http_client().get(gateway.url("/readyz")).send().await.unwrap().status(), 200);
    client.call("up__run").await;

    limit(&gateway, Resource::Fsize, usual);
    assert_eq!(app.refresh(&tokens.refresh, json!({})).await.0, 200);
    client.result("prompts/get", json!({"name": "up__greet"})).await;
    assert_eq!(gateway.final_calls().await.last().unwrap()["method"], "prompts/get");
    assert!(fs::read_to_string(launch.path("log")).unwrap().contains("stopping"));
}
