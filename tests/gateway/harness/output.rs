//! What a gateway records: its journal, its log and its metrics.

use std::fs;

use http::Method;
use serde_json::Value;

use super::{Endpoint, Gateway, Launch, token, until};

impl Launch {
    /// The finished lines of a JSON Lines file, if it is there yet.
    pub fn records(&self, name: &str) -> Vec<Value> {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        let lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        lines.map(|line| serde_json::from_slice(line).expect("a line is JSON")).collect()
    }

    pub fn journal(&self) -> Vec<Value> {
        self.records("state/calls.jsonl")
    }

    /// The journal's lines for calls.
    pub fn calls(&self) -> Vec<Value> {
        self.journal().into_iter().filter(|line| line["kind"].is_null()).collect()
    }

    pub fn events(&self, event: &str) -> Vec<Value> {
        self.journal().into_iter().filter(|line| line["event"] == event).collect()
    }
}

impl Gateway {
    /// Waits for an event whose detail holds `text`.
    pub async fn reported(&self, event: &str, text: &str) -> Value {
        let says = |line: &Value| line["detail"].as_str().unwrap().contains(text);
        let find = || self.launch.events(event).into_iter().find(says);
        until(&format!("{event} with {text:?}"), async || find().is_some()).await;
        find().unwrap()
    }

    /// Waits until the journal has this many calls, and returns the last of them.
    pub async fn journaled(&self, count: usize) -> Value {
        until("a journal line", async || self.launch.calls().len() >= count).await;
        self.launch.calls().swap_remove(count - 1)
    }

    /// Stops the gateway, so that no further line can come, and returns the journal's calls.
    pub async fn final_calls(&mut self) -> Vec<Value> {
        self.stop().await;
        self.launch.calls()
    }

    /// `/metrics`, as this caller reads it.
    pub async fn metrics(&self, caller: &str) -> String {
        self.endpoint("/metrics").with_bearer(&token(caller)).page().await
    }

    /// Waits until `/metrics`, read as this caller, shows `count` calls in flight.
    pub async fn has_in_flight(&self, caller: &str, count: u32) {
        let in_flight = async || sample(&self.metrics(caller).await, "portico_calls_in_flight");
        until("the calls in flight", async || in_flight().await == f64::from(count)).await;
    }

    /// The endpoint for a path on the listener at `metrics.listen_addr`.
    pub async fn metrics_endpoint(&self, path: &str) -> Endpoint {
        let line = self.logged("metrics are at").await;
        Endpoint::new(format!("http://{}{path}", line.split('/').nth(2).unwrap()))
    }
}

impl Endpoint {
    /// The body of a successful GET.
    pub async fn page(&self) -> String {
        self.send(Method::GET).await.error_for_status().unwrap().text().await.unwrap()
    }
}

/// The value of one series in Prometheus text.
#[track_caller]
pub fn sample(metrics: &str, series: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in {metrics}")).parse().unwrap()
}
