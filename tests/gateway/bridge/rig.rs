//! A gateway with one scripted upstream, and an agent's machine on which to run bridges to it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use axum::{Router, response::IntoResponse};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    net::TcpListener,
    process::{Child, ChildStdin, ChildStdout, Command},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    fixture::{Fixture, Script, serve},
    harness::{Client, Gateway, Pending, Profile, Record, Transport, assert_mentions, merged, within},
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

    pub fn machine(&self) -> Machine {
        Machine::new(&self.gateway.url(""))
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

/// Serves HTTP on loopback for as long as the handle is kept, and returns its URL.
pub async fn mock(router: Router) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (url, AbortOnDropHandle::new(tokio::spawn(serve(listener.into(), router, None))))
}

/// A folder and an environment. Clones share the folder.
#[derive(Clone)]
pub struct Machine {
    home: Arc<TempDir>,
    variables: BTreeMap<&'static str, OsString>,
}

impl Machine {
    pub fn new(url: &str) -> Self {
        let machine = Self { home: TempDir::new().unwrap().into(), variables: BTreeMap::new() };
        let home = machine.path("");
        machine
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", home)
            .env("GATEWAY_URL", url)
            .env("GATEWAY_TOKEN", TOKEN)
    }

    pub fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.insert(name, value.into());
        self
    }

    pub fn unset(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().canonicalize().unwrap().join(name)
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn link(self, name: &str, target: &str) -> Self {
        std::os::unix::fs::symlink(self.path(target), self.path(name)).unwrap();
        self
    }

    pub fn fifo(self, name: &str) -> Self {
        assert!(std::process::Command::new("mkfifo").arg(self.path(name)).status().unwrap().success());
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> Running {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.path(""))
            .env_clear()
            .envs(&self.variables)
            .kill_on_drop(true);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Running { log: lines_of(child.stderr.take().unwrap()), child, _home: Arc::clone(&self.home) }
    }

    pub fn portico(&self, arguments: &[&str]) -> Running {
        self.run(env!("CARGO_BIN_EXE_portico"), arguments)
    }

    pub async fn bridge(&self) -> Bridge {
        self.portico(&["bridge"]).connect(Profile::LEGACY).await
    }
}

fn lines_of(stream: impl AsyncRead + Send + Unpin + 'static) -> Record<String> {
    let (mut lines, record) = (BufReader::new(stream).lines(), Record::default());
    let kept = record.clone();
    tokio::spawn(async move {
        while let Some(line) = lines.next_line().await.unwrap() {
            kept.push(line);
        }
    });
    record
}

pub struct Running {
    pub child: Child,
    pub log: Record<String>,
    _home: Arc<TempDir>,
}

impl Running {
    pub async fn connect(mut self, profile: Profile) -> Bridge {
        Bridge {
            client: Client::over_pipes(self.pipes(), profile.over(Transport::Stdio)).await,
            process: self,
        }
    }

    pub fn pipes(&mut self) -> (ChildStdout, ChildStdin) {
        (self.child.stdout.take().unwrap(), self.child.stdin.take().unwrap())
    }

    pub fn printed(&mut self) -> Record<String> {
        lines_of(self.child.stdout.take().unwrap())
    }

    pub async fn logged(&self, text: &str) -> String {
        self.log.nth(0, text, |line| line.contains(text)).await
    }

    pub async fn exited(&mut self) -> ExitStatus {
        within("the process to exit", self.child.wait()).await.unwrap()
    }

    pub async fn end(&mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
        self.exited().await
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
            serde_json::from_str(text(&self.tool("list_tools", json!({"route": "/up"})).await)).unwrap();
        let exposed = self.client.result("tools/list", json!({})).await["tools"][3].take();
        assert_eq!(merged(exposed, json!({"name": "run"})), listed["tools"][0]);
        listed["tools"][0].clone()
    }
}

pub fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

#[track_caller]
pub fn assert_fails(result: &Value, why: &str) {
    assert_eq!(result["isError"], true, "{result}");
    assert_mentions(text(result), why);
}
