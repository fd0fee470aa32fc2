//! The means to run the gateway and talk to it. Nothing here uses Portico's own crates.

mod callers;
mod client;
mod curl;
mod gateway;
mod http;
mod launch;
mod output;
mod profile;
mod record;
mod relay;
mod running;
mod socket;

use std::time::Duration;

use rustix::process::{Pid, test_kill_process};
use serde_json::Value;

pub use self::{
    callers::{entry, token},
    client::{Client, Pending},
    curl::curl,
    gateway::Gateway,
    http::{Endpoint, http_client, lines, messages},
    launch::{Launch, binary},
    output::sample,
    profile::{Era, Profile, Transport},
    record::Record,
    relay::{Relay, VERSIONS, piece, whole},
    running::Running,
    socket::response_on,
};

/// What a client is sent in the place of a secret.
pub const MARKER: &str = "[SECRET_REDACTED_BY_PORTICO]";

/// Only a failing test waits this long, so the value can allow for a very busy machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Fails the test, instead of hanging it, if `future` never ends.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Polls a condition until it holds.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    within(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub fn is_running(pid: i32) -> bool {
    // An orphan stays a zombie in a container whose first process does not reap.
    let is_zombie =
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z"));
    !is_zombie && test_kill_process(Pid::from_raw(pid).unwrap()).is_ok()
}

/// One object with the members of both.
pub fn merged(mut base: Value, mut more: Value) -> Value {
    base.as_object_mut().unwrap().extend(std::mem::take(more.as_object_mut().unwrap()));
    base
}

/// One string member of each object in an array.
pub fn column(rows: &Value, key: &str) -> Vec<String> {
    let rows = rows.as_array().unwrap_or_else(|| panic!("{rows} is not an array"));
    rows.iter().map(|row| row[key].as_str().unwrap().to_owned()).collect()
}

/// The text of a tool result's first block.
#[track_caller]
pub fn text_of(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

#[track_caller]
pub fn assert_omits(text: impl ToString, part: &str) {
    let text = text.to_string();
    if let Some((before, _)) = text.split_once(part) {
        panic!("{part:?} is there, after {:?}", before.rsplit('\n').next().unwrap());
    }
}

/// Checks the members that `expected` has, and ignores any others.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(actual[key], *value, "{key} of {actual}");
    }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!part.is_empty(), "an empty part is in every text");
    assert!(text.contains(part), "{part:?} is not in {text}");
}
