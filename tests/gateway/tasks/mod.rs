//! Tasks, at upstreams and at clients of both eras.

mod held_by_client;
mod lasting;
mod owners;
mod run_for_client;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::response::IntoResponse;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, ServerTransport, Step, tool},
    harness::{
        Client, Era, Gateway, Launch, MARKER, Profile, Transport, assert_has, assert_mentions, assert_omits,
        entry, merged, text_of, until,
    },
};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";
const RELATED: &str = "io.modelcontextprotocol/related-task";
const SECRET: &str = "a-secret-of-the-config-0123";

/// A modern client that declares the extension.
const WITH_TASKS: Profile = Profile {
    capabilities: r#"{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}"#,
    ..Profile::MODERN
};
const BOTH: [Profile; 2] = [Profile::LEGACY, WITH_TASKS];

fn said(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// A server of 2025-11-25 whose `tasks/result` takes these steps.
async fn legacy(transport: ServerTransport, steps: &[Step]) -> Fixture {
    let task = json!({"taskId": "t1", "status": "working", "pollInterval": 1});
    let mut script = Script::new("up", transport, &[Era::Legacy])
        .before("tools/call", &[Step::Return(json!({"task": task}))])
        .before("tasks/get", &[Step::Return(merged(task, json!({"statusMessage": "Reading"})))])
        .before("tasks/result", steps);
    script.tools = vec![merged(tool("run"), json!({"execution": {"taskSupport": "required"}}))];
    script.capabilities["tasks"] = json!({"requests": {"tools": {"call": {}}}});
    script.with_hint("idempotentHint").start().await
}

/// A server of 2026-07-28 whose task is as the test sets it.
async fn modern(state: Value) -> (Fixture, Arc<Mutex<Value>>) {
    let state = Arc::new(Mutex::new(state));
    let shown = Arc::clone(&state);
    let mut script = Script::new("up", ServerTransport::Json, &[Era::Modern]).intercepting(move |_, received| {
        let Value::Object(message) = &received.message else { return None };
        let capabilities = &message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"];
        let task = json!({"taskId": "t1", "status": "working", "ttlMs": null, "pollIntervalMs": 1, "createdAt": "2030-01-01T00:00:00Z"});
        let method =
            message["method"].as_str().filter(|it| *it == "tools/call" || it.starts_with("tasks/"))?;
        let body = match method {
            _ if capabilities["extensions"][EXTENSION].is_null() => {
                let data = json!({"requiredCapabilities": {"extensions": {EXTENSION: {}}}});
                json!({"error": {"code": -32021, "message": "Needs tasks", "data": data}})
            }
            "tools/call" => json!({"result": merged(task, json!({"resultType": "task"}))}),
            _ if received.headers["mcp-name"] != "t1" => {
                return Some(StatusCode::BAD_REQUEST.into_response());
            }
            "tasks/get" => json!({"result": merged(task, shown.lock().clone())}),
            _ => json!({"result": {}}),
        };
        Some(axum::Json(merged(json!({"jsonrpc": "2.0", "id": message["id"]}), body)).into_response())
    });
    script.capabilities["extensions"] = json!({EXTENSION: {}});
    (script.with_hint("idempotentHint").start().await, state)
}

async fn start(up: &Fixture) -> Gateway {
    Gateway::start(json!({"redact": {"values": [SECRET]}, "upstreams": [up.upstream()]})).await
}

/// Has a modern server answer these requests with an error of its own, so many times.
fn refuse(up: &Fixture, method: &'static str, times: usize) {
    let usual = up.script.lock().intercept.clone().unwrap();
    let count = AtomicUsize::new(0);
    up.script.lock().intercept = Some(Arc::new(move |uri, received| {
        if received.message["method"] != method || count.fetch_add(1, Relaxed) >= times {
            return usual(uri, received);
        }
        let error = json!({"code": -32603, "message": "Busy"});
        Some(
            axum::Json(json!({"jsonrpc": "2.0", "id": received.message["id"], "error": error}))
                .into_response(),
        )
    }));
}

fn form(message: &str) -> Value {
    let schema = json!({"type": "object", "properties": {}});
    json!({"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}})
}

fn accepted(name: &str) -> Value {
    json!({"action": "accept", "content": {"name": name}})
}

/// A client's task.
struct Task<'a> {
    client: &'a Client,
    id: Value,
}

impl Client {
    /// Calls `up__run` as a task. A modern client's `task` counts for nothing.
    async fn task(&self, steps: &[Step]) -> Task<'_> {
        let params = merged(Step::call("up__run", steps), json!({"task": {"ttl": 60_000}}));
        let result = self.result("tools/call", params).await;
        let task = match self.profile.era() {
            Era::Legacy => &result["task"],
            Era::Modern => Some(&result).filter(|result| result["resultType"] == "task").expect("a task"),
        };
        assert_eq!(task["status"], "working", "{result}");
        assert_omits(&result, "\"t1\"");
        Task { client: self, id: task["taskId"].clone() }
    }
}

impl Task<'_> {
    /// The same id, in the hands of another client.
    fn at<'a>(&self, client: &'a Client) -> Task<'a> {
        Task { client, id: self.id.clone() }
    }

    async fn send(&self, method: &str, params: Value) -> Value {
        self.client.begin(method, merged(json!({"taskId": self.id}), params)).await.response().await
    }

    async fn get(&self) -> Value {
        self.send("tasks/get", json!({})).await["result"].take()
    }

    async fn until(&self, status: &str) -> Value {
        until(status, async || self.get().await["status"] == status).await;
        self.get().await
    }

    /// Waits for the end, and returns an object with its `result` or its `error`.
    async fn outcome(&self) -> Value {
        if self.client.profile.era() == Era::Legacy {
            return self.send("tasks/result", json!({})).await;
        }
        until("the end", async || {
            matches!(self.get().await["status"].as_str(), Some("completed" | "failed"))
        })
        .await;
        self.get().await
    }

    /// Answers the one question that the task asks, and returns the outcome.
    async fn answer(&self, answer: &Value) -> Value {
        if self.client.profile.era() == Era::Modern {
            let asking = self.until("input_required").await;
            let key = asking["inputRequests"].as_object().unwrap().keys().next().unwrap();
            self.send("tasks/update", json!({"inputResponses": {key: answer}})).await;
            return self.outcome().await;
        }
        let mut wait = self.client.begin("tasks/result", json!({"taskId": self.id})).await;
        let question = wait.question().await;
        assert_eq!(question["params"]["_meta"][RELATED]["taskId"], self.id);
        wait.answer(&question, answer).await;
        wait.response().await
    }
}
