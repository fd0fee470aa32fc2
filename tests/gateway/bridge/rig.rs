//! A gateway with one scripted upstream, and an agent's machine on which to run bridges to it.

use std::fs;

use axum::response::IntoResponse;
use serde_json::{Map, Value, json};

use crate::{
    fixture::{Fixture, Script},
    harness::{
        Client, Gateway, Launch, Pending, Profile, Running, Transport, assert_mentions, merged, text_of,
    },
};

pub const TOKEN: &str = "bridge-token-7f3a9c2e51d8";

/// The tool `run`, with these parameters.
pub fn declaring(parameters: &[&str], required: &[&str]) -> Value {
    let properties: Map<_, _> = parameters.iter().map(|name| (name.to_string(), json!({}))).collect();
    json!({"name": "run", "inputSchema": {"type": "object", "properties": properties, "required": required}})
}

pub fn saying(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// An upstream with one tool. A call that `answer` has no result for takes its steps, as usual.
pub fn upstream(tool: Value, answer: impl Fn(&Value) -> Option<Value> + Send + Sync + 'static) -> Script {
    Script { tools: vec![tool], ..Script::remote("up") }.intercepting(move |_, received| {
        let request = Some(&received.message).filter(|message| message["method"] == "tools/call")?;
        let result = answer(&request["params"]["arguments"])?;
        let response = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        Some(([("content-type", "application/json")], response.to_string()).into_response())
    })
}

pub struct Rig {
    pub upstream: Fixture,
    pub gateway: Gateway,
}

impl Rig {
    pub async fn of(tool: Value) -> Self {
        Self::start(upstream(tool, |_| None), json!({})).await
    }

    /// The upstream is exposed, so its tool can be called both ways.
    pub async fn start(script: Script, settings: Value) -> Self {
        let upstream = script.start().await;
        let entry = upstream.with(merged(json!({"expose": true}), settings));
        Self { gateway: Gateway::start(json!({"auth_token": TOKEN, "upstreams": [entry]})).await, upstream }
    }

    pub fn machine(&self) -> Launch {
        Launch::agent(&self.gateway.url(""))
    }

    /// The arguments of every call that has reached the upstream.
    pub fn sent(&self) -> Vec<Value> {
        self.upstream
            .got("tools/call")
            .iter()
            .map(|call| call.message["params"]["arguments"].clone())
            .collect()
    }
}

impl Launch {
    /// An agent's machine, set up for the gateway at this URL.
    pub fn agent(url: &str) -> Self {
        Self::command(&[]).env("GATEWAY_URL", url).env("GATEWAY_TOKEN", TOKEN)
    }

    pub fn link(self, name: &str, target: &str) -> Self {
        std::os::unix::fs::symlink(self.path(target), self.path(name)).unwrap();
        self
    }

    pub fn fifo(self, name: &str) -> Self {
        assert!(std::process::Command::new("mkfifo").arg(self.path(name)).status().unwrap().success());
        self
    }

    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub async fn bridge(&self) -> Bridge {
        self.portico(&["bridge"]).connect(Profile::LEGACY).await
    }
}

impl Running {
    pub async fn connect(mut self, profile: Profile) -> Bridge {
        Bridge {
            client: Client::over_pipes(self.pipes(), profile.over(Transport::Stdio)).await,
            process: self,
        }
    }
}

pub struct Bridge {
    pub client: Client,
    pub process: Running,
}

impl Bridge {
    pub async fn tool(&self, name: &str, arguments: Value) -> Value {
        self.client.result("tools/call", json!({"name": name, "arguments": arguments})).await
    }

    /// Begins a call of the upstream's tool through `call_tool`.
    pub async fn begin(&self, arguments: Value) -> Pending<'_> {
        let arguments = json!({"route": "/up", "tool_name": "run", "arguments": arguments});
        self.client.begin("tools/call", json!({"name": "call_tool", "arguments": arguments})).await
    }

    pub async fn call(&self, arguments: Value) -> Value {
        self.begin(arguments).await.result().await
    }

    /// The results of the same call through `call_tool`, and then directly.
    pub async fn call_both_ways(&self, arguments: Value) -> [Value; 2] {
        [self.call(arguments.clone()).await, self.tool("up__run", arguments).await]
    }

    /// The upstream's tool as the agent sees it, which must be the same in both lists.
    pub async fn shown(&self) -> Value {
        let listed: Value =
            serde_json::from_str(text_of(&self.tool("list_tools", json!({"route": "/up"})).await)).unwrap();
        let exposed = self.client.result("tools/list", json!({})).await["tools"][3].take();
        assert_eq!(merged(exposed, json!({"name": "run"})), listed["tools"][0]);
        listed["tools"][0].clone()
    }
}

#[track_caller]
pub fn assert_fails(result: &Value, why: &str) {
    assert_eq!(result["isError"], true, "{result}");
    assert_mentions(text_of(result), why);
}
