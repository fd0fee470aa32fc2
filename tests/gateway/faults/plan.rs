//! What one call asks its upstream to do.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use serde_json::{Value, json};

use super::UPSTREAMS;
use crate::{
    fixture::Step,
    harness::{Era, merged},
};

/// Is appended to a call's tag: in the note after its question, and in its request id once for each retry.
pub const RETRY_SUFFIX: &str = ".again";

/// Invalid output that an upstream writes among its replies.
const GARBAGE: &[&str] = &[
    "Listening on stdio...",
    "\u{1b}[31m\0\u{fffd}",
    r#"{"jsonrpc":"2.0","id":"#,
    r#"{"jsonrpc":"2.0","id":$ID,"result":{"text":NaN}}"#,
    r#"{"jsonrpc":"2.0","id":987654321,"result":{"content":[{"type":"text","text":"nobody's"}]}}"#,
    r#"{"level":"warn","id":$ID,"error":"a log line"}"#,
    "[]",
];

pub struct Plan {
    /// Identifies the call, as its request id, progress token, note at the upstream and first word of
    /// its result.
    pub tag: String,
    pub caller: &'static str,
    pub upstream: &'static str,
    /// `read` may be tried again, and `write` may not.
    pub tool: &'static str,
    pub arguments: Value,
}

impl Plan {
    /// A call that does nothing but take these steps and answer.
    pub fn of(caller: &'static str, upstream: &'static str, steps: impl FnOnce(&str) -> Vec<Step>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let tag = format!("{caller}-{}", COUNT.fetch_add(1, Relaxed));
        let steps = [vec![Step::Note(tag.clone())], steps(&tag), vec![Step::say(&tag)]].concat();
        Self { tag, caller, upstream, tool: "write", arguments: json!({"steps": steps}) }
    }

    pub fn random(caller: &'static str, rng: &mut Rng) -> Self {
        let upstream = rng.choice(UPSTREAMS).unwrap().0;
        let tool = rng.choice(["write", "write", "read"]).unwrap();
        let steps = |tag: &str| {
            let misbehaviour = match rng.u32(..1000) {
                0..2 => vec![Step::Crash, Step::Sleep(100)],
                2..5 => vec![Step::hang()],
                5..50 => vec![Step::Raw(rng.choice(GARBAGE).unwrap().to_string())],
                50..70 => vec![Step::send(
                    json!({"id": "$ID", "result": {"content": [{"type": "text", "text": tag}]}}),
                )],
                70..100 => vec![Step::Fail(json!({"code": 7, "message": tag}))],
                100..200 => vec![progress(tag, 1), Step::log("info"), progress(tag, 2)],
                200..260 => question(caller, tag),
                260..280 => vec![large(tag, rng)],
                _ => Vec::new(),
            };
            [vec![Step::Sleep(rng.u64(..40))], misbehaviour].concat()
        };
        Self { tool, ..Self::of(caller, upstream, steps) }
    }

    pub fn upstream_era(&self) -> Era {
        UPSTREAMS.iter().find(|(name, ..)| *name == self.upstream).unwrap().2
    }

    pub fn asks(&self) -> bool {
        self.arguments["steps"].as_array().unwrap().iter().any(|step| step.get("Ask").is_some())
    }

    pub fn params(&self) -> Value {
        let name = format!("{}__{}", self.upstream, self.tool);
        json!({"name": name, "arguments": self.arguments, "_meta": {"progressToken": self.tag}})
    }
}

/// A result, and so also a request, that is large enough to be counted against `buffer_limit`.
pub fn large(tag: &str, rng: &mut Rng) -> Step {
    Step::say(&format!("{tag} {}", "x".repeat(rng.usize(20_000..400_000))))
}

/// Progress whose message names its call. The token cannot, since the gateway rewrites that.
fn progress(tag: &str, progress: u64) -> Step {
    Step::ProgressSaying(progress, tag.into())
}

/// A question that names its caller, and a note that shows that the call went on after the answer.
pub fn question(caller: &str, tag: &str) -> Vec<Step> {
    let Step::Ask(mut form) = Step::form() else { unreachable!() };
    form["params"] = merged(form["params"].take(), json!({"message": caller}));
    vec![Step::Ask(form), Step::Note(format!("{tag}{RETRY_SUFFIX}"))]
}
