//! Every way in for a tool call: a row in [`WAYS`], with a [`Form`] of its own if it words a call differently.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    fixture::{Collector, Fixture, Script, Step},
    harness::{Client, Gateway, Launch, Profile, Transport, entry, token},
};

const BATCHING: Profile = Profile { revision: "2025-03-26", ..Profile::LEGACY };

const WAYS: &[Way] = &[
    Way { path: Some("/mcp"), profile: Profile::LEGACY, form: Form::Prefixed, via: "mcp" },
    Way { path: Some("/mcp"), profile: Profile::MODERN, form: Form::Prefixed, via: "mcp" },
    Way { path: Some("/mcp/up"), profile: Profile::LEGACY, form: Form::Bare, via: "mcp" },
    Way { path: Some("/mcp/up"), profile: Profile::MODERN, form: Form::Bare, via: "mcp" },
    Way { path: Some("/sse"), profile: Profile::LEGACY, form: Form::Prefixed, via: "sse" },
    Way { path: None, profile: Profile::LEGACY, form: Form::Prefixed, via: "stdio" },
    Way { path: None, profile: Profile::MODERN, form: Form::Prefixed, via: "stdio" },
    Way { path: Some("/mcp"), profile: BATCHING, form: Form::Batch, via: "mcp" },
    Way { path: Some("/sse"), profile: BATCHING, form: Form::Batch, via: "sse" },
    Way { path: None, profile: BATCHING, form: Form::Batch, via: "stdio" },
    Way { path: Some("/mcp"), profile: Profile::MODERN, form: Form::GateCall, via: "mcp" },
    Way { path: Some("/mcp"), profile: Profile::LEGACY, form: Form::CallTool, via: "mcp" },
    Way { path: Some("/mcp"), profile: Profile::MODERN, form: Form::Rest, via: "rest" },
];

pub const TRACE_PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[derive(Debug)]
pub struct Way {
    /// `None` is stdio.
    pub path: Option<&'static str>,
    profile: Profile,
    form: Form,
    /// What the journal calls it.
    pub via: &'static str,
}

/// How a call to a tool of the upstream `up` is worded.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Prefixed,
    Bare,
    Batch,
    GateCall,
    CallTool,
    /// A plain POST, beside the client.
    Rest,
}

/// The caller `ada`, come in by one way to a gateway of her own.
pub struct Visit {
    pub way: &'static Way,
    pub up: Fixture,
    pub gateway: Gateway,
    client: Client,
    pub collector: Collector,
    batches: AtomicU64,
}

impl Visit {
    async fn begin(way: &'static Way, script: Script, settings: Value) -> Self {
        let (up, collector) = (script.start().await, Collector::start().await);
        let mode = match way.form {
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
        let launch = Launch::new(config).env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
        let (gateway, client) = match way.path {
            None => launch.connect(way.profile.over(Transport::Stdio)).await,
            Some(path) => {
                let gateway = launch.start().await;
                let transport = if path == "/sse" { Transport::Sse } else { Transport::Http };
                let endpoint = gateway.endpoint(path).bearing(&token("ada"));
                (gateway, Client::over_http(endpoint, way.profile.over(transport)).await)
            }
        };
        Self { way, up, gateway, client, collector, batches: AtomicU64::new(1000) }
    }

    /// The result or the error of a call that takes these steps.
    pub async fn call(&self, tool: &str, steps: &[Step]) -> Result<Value, Value> {
        let (name, arguments) = (format!("up__{tool}"), json!({"steps": steps}));
        let (name, arguments) = match self.way.form {
            Form::Prefixed | Form::Batch => (&*name, arguments),
            Form::Bare => (tool, arguments),
            Form::Rest => {
                let endpoint = self.gateway.endpoint(&format!("/up/tools/{tool}")).bearing(&token("ada"));
                let (status, mut body) = endpoint.with("traceparent", TRACE_PARENT).exchange(arguments).await;
                return if status == 200 { Ok(body) } else { Err(body["error"].take()) };
            }
            Form::GateCall => ("gate_call", json!({"name": name, "arguments": arguments})),
            Form::CallTool => {
                ("call_tool", json!({"route": "/up", "tool_name": tool, "arguments": arguments}))
            }
        };
        let params = json!({"name": name, "arguments": arguments, "_meta": {"traceparent": TRACE_PARENT}});
        let mut response = if self.way.form == Form::Batch {
            let id = self.batches.fetch_add(1, Relaxed);
            self.client.send(json!([self.way.profile.request(id, "tools/call", params)])).await;
            self.client.inbox.take("the batch's reply", |reply| reply[0]["id"] == id).await[0].take()
        } else {
            self.client.begin("tools/call", params).await.response().await
        };
        response.get("result").cloned().ok_or_else(|| response["error"].take())
    }
}

/// Runs a check on every way in, with the upstream and the settings for it.
pub async fn on_every_way(script: fn() -> Script, settings: Value, check: impl AsyncFn(&mut Visit)) {
    join_all(WAYS.iter().map(async |way| {
        let mut visit = Visit::begin(way, script(), settings.clone()).await;
        check(&mut visit).await;
        // A failure shows this, so the rows that are missing from it are the suspects.
        eprintln!("passed: {way:?}");
    }))
    .await;
}
