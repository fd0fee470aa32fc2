//! Every entry point for a tool call: a row in [`ENTRY_POINTS`], with a [`Form`] of its own if its
//! requests differ.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    fixture::{Collector, Fixture, Script, Step},
    harness::{Client, Gateway, Launch, Profile, Transport, entry, token},
};

const BATCHING: Profile = Profile { revision: "2025-03-26", ..Profile::LEGACY };

const ENTRY_POINTS: &[EntryPoint] = &[
    EntryPoint { path: Some("/mcp"), profile: Profile::LEGACY, form: Form::Prefixed, via: "mcp" },
    EntryPoint { path: Some("/mcp"), profile: Profile::MODERN, form: Form::Prefixed, via: "mcp" },
    EntryPoint { path: Some("/mcp/up"), profile: Profile::LEGACY, form: Form::Bare, via: "mcp" },
    EntryPoint { path: Some("/mcp/up"), profile: Profile::MODERN, form: Form::Bare, via: "mcp" },
    EntryPoint { path: Some("/sse"), profile: Profile::LEGACY, form: Form::Prefixed, via: "sse" },
    EntryPoint { path: None, profile: Profile::LEGACY, form: Form::Prefixed, via: "stdio" },
    EntryPoint { path: None, profile: Profile::MODERN, form: Form::Prefixed, via: "stdio" },
    EntryPoint { path: Some("/mcp"), profile: BATCHING, form: Form::Batch, via: "mcp" },
    EntryPoint { path: Some("/sse"), profile: BATCHING, form: Form::Batch, via: "sse" },
    EntryPoint { path: None, profile: BATCHING, form: Form::Batch, via: "stdio" },
    EntryPoint { path: Some("/mcp"), profile: Profile::MODERN, form: Form::GateCall, via: "mcp" },
    EntryPoint { path: Some("/mcp"), profile: Profile::LEGACY, form: Form::CallTool, via: "mcp" },
    EntryPoint { path: Some("/mcp"), profile: Profile::MODERN, form: Form::Rest, via: "rest" },
];

pub const TRACE_PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[derive(Debug)]
pub struct EntryPoint {
    /// The endpoint's path, or `None` for stdio.
    pub path: Option<&'static str>,
    profile: Profile,
    form: Form,
    /// The journal's `via` field for this entry point.
    pub via: &'static str,
}

/// How a request names a tool of the upstream `up`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Prefixed,
    Bare,
    Batch,
    GateCall,
    CallTool,
    /// A POST to the REST route, which does not use the MCP client.
    Rest,
}

/// A gateway of its own, to which the caller `ada` has connected through one entry point.
pub struct Scenario {
    pub entry_point: &'static EntryPoint,
    pub up: Fixture,
    pub gateway: Gateway,
    config: Value,
    client: Client,
    pub collector: Collector,
    batches: AtomicU64,
}

impl Scenario {
    async fn begin(entry_point: &'static EntryPoint, script: Script, settings: Value) -> Self {
        let up = script.start().await;
        let collector = Collector::start().await;
        let mode = match entry_point.form {
            Form::GateCall => "lazy",
            Form::CallTool => "discovery",
            _ => "normal",
        };
        let config = json!({
            "catalog_mode": mode,
            "clients": [entry("ada", json!({"deny": ["up/forbidden"]}))],
            "metrics": {"listen_addr": "127.0.0.1:0"},
            "debug_payload_log": "payloads.jsonl",
            "queue_timeout": "0s",
            "upstreams": [up.with(settings)],
        });
        let launch = Launch::new(config.clone()).env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
        let (gateway, client) = match entry_point.path {
            None => launch.connect(entry_point.profile.over(Transport::Stdio)).await,
            Some(path) => {
                let gateway = launch.start().await;
                let transport = if path == "/sse" { Transport::Sse } else { Transport::Http };
                let endpoint = gateway.endpoint(path).with_bearer(&token("ada"));
                (gateway, Client::over_http(endpoint, entry_point.profile.over(transport)).await)
            }
        };
        Self { entry_point, up, gateway, config, client, collector, batches: AtomicU64::new(1000) }
    }

    /// Reloads the gateway with a second caller, `bob`.
    pub async fn admit_bob(&mut self) {
        self.config["clients"].as_array_mut().unwrap().push(entry("bob", json!({})));
        self.gateway.reload(self.config.clone()).await;
    }

    /// Reloads the gateway with these `rules`.
    pub async fn apply_rules(&mut self, rules: Value) {
        self.config["rules"] = rules;
        self.gateway.reload(self.config.clone()).await;
    }

    /// The result or the error of a call that takes these steps.
    pub async fn call(&self, tool: &str, steps: &[Step]) -> Result<Value, Value> {
        let name = format!("up__{tool}");
        let arguments = json!({"steps": steps});
        let (name, arguments) = match self.entry_point.form {
            Form::Prefixed | Form::Batch => (&*name, arguments),
            Form::Bare => (tool, arguments),
            Form::Rest => {
                let endpoint = self.gateway.endpoint(&format!("/up/tools/{tool}")).with_bearer(&token("ada"));
                let (status, mut body) = endpoint.with("traceparent", TRACE_PARENT).exchange(arguments).await;
                return if status == 200 { Ok(body) } else { Err(body["error"].take()) };
            }
            Form::GateCall => ("gate_call", json!({"name": name, "arguments": arguments})),
            Form::CallTool => {
                ("call_tool", json!({"route": "/up", "tool_name": tool, "arguments": arguments}))
            }
        };
        let params = json!({"name": name, "arguments": arguments, "_meta": {"traceparent": TRACE_PARENT}});
        let mut response = if self.entry_point.form == Form::Batch {
            let id = self.batches.fetch_add(1, Relaxed);
            self.client.send(json!([self.entry_point.profile.request(id, "tools/call", params)])).await;
            self.client.inbox.take("the batch's reply", |reply| reply[0]["id"] == id).await[0].take()
        } else {
            self.client.begin("tools/call", params).await.response().await
        };
        response.get("result").cloned().ok_or_else(|| response["error"].take())
    }
}

/// Runs a check on every entry point, with this upstream and these settings for it.
pub async fn on_every_entry_point(
    script: fn() -> Script,
    settings: Value,
    check: impl AsyncFn(&mut Scenario),
) {
    join_all(ENTRY_POINTS.iter().map(async |entry_point| {
        let mut scenario = Scenario::begin(entry_point, script(), settings.clone()).await;
        check(&mut scenario).await;
        // A failing test prints these lines, and the entry points missing from them may be the ones
        // that failed.
        eprintln!("passed: {entry_point:?}");
    }))
    .await;
}
