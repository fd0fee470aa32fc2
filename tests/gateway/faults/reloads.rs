//! Reloads, each checked against the event that the journal has for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{BufRead, BufReader},
};

use rustix::process::Signal;
use serde_json::Value;

use super::call_log::CallLog;
use crate::harness::{Gateway, until};

/// What a reload does to upstreams, as pairs such as `("restarted", "old-child")`.
type ReloadDiff = BTreeSet<(String, String)>;

pub struct Reloads {
    /// The configuration that the gateway should be running.
    running: Value,
    /// The journal is read as it grows, since a long run's is too large to read again for each reload.
    journal: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl Reloads {
    pub fn new(running: Value) -> Self {
        Self { running, journal: None, line: Vec::new() }
    }

    pub async fn apply(&mut self, gateway: &Gateway, config: Value, call_log: &CallLog) {
        let event = self.reload(gateway, &config.to_string()).await;
        let expected = expected_diff(&self.running, &config);
        if event["event"] != "config_reloaded" || reported_diff(&event) != expected {
            call_log.report_violation(format!("a reload should have done {expected:?}: {event}"));
        }
        self.running = config;
    }

    /// Reloads a broken file. The next good reload's diff shows that the running configuration was kept.
    pub async fn apply_broken(&mut self, gateway: &Gateway, call_log: &CallLog) {
        let event = self.reload(gateway, "upstreams: [{name: ").await;
        if event["event"] != "config_rejected" {
            call_log.report_violation(format!("a broken configuration was not rejected: {event}"));
        }
    }

    /// Checks that no reload had a second event, once the journal is complete.
    pub fn close(&mut self, gateway: &Gateway, call_log: &CallLog) {
        if let Some(event) = self.next_reload_event(gateway) {
            call_log.report_violation(format!("an event is of no reload: {event}"));
        }
    }

    async fn reload(&mut self, gateway: &Gateway, text: &str) -> Value {
        fs::write(gateway.launch.path("next.yaml"), text).unwrap();
        fs::rename(gateway.launch.path("next.yaml"), gateway.launch.path("portico.yaml")).unwrap();
        gateway.signal(Signal::HUP);
        let mut event = None;
        until("a verdict on the configuration", async || {
            event = self.next_reload_event(gateway);
            event.is_some()
        })
        .await;
        event.unwrap()
    }

    fn next_reload_event(&mut self, gateway: &Gateway) -> Option<Value> {
        if self.journal.is_none() {
            self.journal = File::open(gateway.launch.path("state/calls.jsonl")).ok().map(BufReader::new);
        }
        loop {
            self.journal.as_mut()?.read_until(b'\n', &mut self.line).unwrap();
            if !self.line.ends_with(b"\n") {
                return None;
            }
            let line: Value = serde_json::from_slice(&std::mem::take(&mut self.line)).unwrap();
            if line["event"] == "config_reloaded" || line["event"] == "config_rejected" {
                return Some(line);
            }
        }
    }
}

fn expected_diff(before: &Value, after: &Value) -> ReloadDiff {
    let [before, after] = [before, after].map(|config| {
        let upstreams = config["upstreams"].as_array().unwrap().iter();
        let launches = upstreams.map(|upstream| {
            let launch = ["command", "args", "env", "url", "headers"].map(|key| &upstream[key]);
            (upstream["name"].as_str().unwrap(), launch)
        });
        launches.collect::<BTreeMap<_, _>>()
    });
    let changes = before.keys().chain(after.keys()).filter_map(|name| {
        let verb = match (before.get(name), after.get(name)) {
            (None, _) => "started",
            (_, None) => "stopped",
            (old, new) if old != new => "restarted",
            _ => return None,
        };
        Some((verb.to_owned(), name.to_string()))
    });
    changes.collect()
}

/// Reads a detail such as "the configuration is reloaded; started spare; restarted old-sse, new-tls".
fn reported_diff(event: &Value) -> ReloadDiff {
    let parts = event["detail"].as_str().unwrap().split("; ").skip(1);
    let parts = parts.take_while(|part| !part.starts_with("it widens access"));
    let parts = parts.filter_map(|part| part.split_once(' '));
    parts.flat_map(|(verb, names)| names.split(", ").map(|name| (verb.to_owned(), name.to_owned()))).collect()
}
