//! What a call resolved to, with all that the layers need to know of it.

use std::{sync::Arc, time::Duration};

use crate::{Json, Object, TaskSupport, headers::Mirror};

/// The tool, prompt or resource that a call resolved to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The upstream that has it.
    pub upstream: Arc<str>,
    /// That upstream's settings when the call was resolved. A reload does not change them under a call.
    pub settings: Arc<CallSettings>,
    /// The upstream's own name for it, or its URI.
    pub name: String,
    /// The name as the upstream wrote it in JSON.
    pub name_json: Json,
    /// The arguments of a tool that also travel as HTTP headers.
    pub mirrors: Vec<Mirror>,
    /// Whether the tool's `outputSchema` is one that legacy clients only accept inside an object.
    pub wraps_output: bool,
    /// Whether the tool says that it runs as a task.
    pub task_support: TaskSupport,
    /// Whether it is a skill's file. A client checks that against a digest, so it must arrive unchanged or not at all.
    pub is_skill_file: bool,
    /// What the tool says of its effects.
    pub hints: ToolHints,
    /// For one of the gateway's `connect` tools, the upstream whose tools it stands for.
    pub stands_for: Option<Arc<str>>,
}

impl Target {
    /// Stands as the upstream of the gateway's own tools. No real one can have this name.
    pub const GATEWAY: &str = "(gateway)";
    /// The gateway's tool for the rest of a truncated result.
    pub const READ_RESULT: &str = "gate_read_result";

    /// A target with no hints, and nothing special in its schemas.
    pub fn new(upstream: Arc<str>, name: &str, settings: Arc<CallSettings>) -> Self {
        Self {
            upstream,
            settings,
            name: name.to_owned(),
            name_json: name.into(),
            mirrors: Vec::new(),
            wraps_output: false,
            task_support: TaskSupport::Forbidden,
            is_skill_file: false,
            hints: ToolHints::of(&Object::new()),
            stands_for: None,
        }
    }

    /// Whether it is one of the gateway's own tools.
    pub fn is_gateways(&self) -> bool {
        &*self.upstream == Self::GATEWAY
    }
}

/// What a tool's `annotations` say of its effects. They are the upstream's word, and nothing checks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ToolHints {
    /// It changes nothing.
    pub is_read_only: bool,
    /// It may delete or overwrite. MCP assumes so of a tool that is not read-only and does not deny it.
    pub is_destructive: bool,
    /// Running it twice does no more than running it once, which a read-only tool need not say.
    pub is_idempotent: bool,
}

impl ToolHints {
    /// The hints in a tool's `annotations`.
    pub fn of(annotations: &Object) -> Self {
        let is_read_only = annotations.flag("readOnlyHint");
        let destructive = annotations.get("destructiveHint").and_then(Json::read);
        Self {
            is_read_only,
            is_destructive: !is_read_only && destructive.unwrap_or(true),
            is_idempotent: is_read_only || annotations.flag("idempotentHint"),
        }
    }
}

/// The settings of an upstream that the layers apply to each of its calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallSettings {
    /// How long a call may go without progress.
    pub call_timeout: Duration,
    /// How long a call may wait for limits, in all.
    pub queue_timeout: Duration,
    /// How much all callers together may ask of the upstream.
    pub limits: Limits,
    /// The largest tool result that clients get whole.
    pub max_result_bytes: Option<usize>,
    /// How failed calls are repeated.
    pub retry: Retry,
}

impl Default for CallSettings {
    fn default() -> Self {
        Self {
            call_timeout: Duration::from_secs(120),
            queue_timeout: Duration::from_secs(1),
            limits: Limits::default(),
            max_result_bytes: None,
            retry: Retry::default(),
        }
    }
}

/// The limits of one upstream, or of one caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// How often calls may begin.
    pub rate: Option<Rate>,
    /// How many may be in flight.
    pub max_concurrent: Option<usize>,
}

/// A token bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    /// The time in which one token comes back. Never zero.
    pub interval: Duration,
    /// How many tokens it holds. Never zero.
    pub burst: u32,
}

/// The faster of two rates is the greater, and then the one with the larger burst.
impl Ord for Rate {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        other.interval.cmp(&self.interval).then(self.burst.cmp(&other.burst))
    }
}

impl PartialOrd for Rate {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// How a call that is safe to repeat is repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Attempts after the first.
    pub max_retries: u32,
    /// The first wait, doubled each time.
    pub base_delay: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { max_retries: 2, base_delay: Duration::from_millis(300) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_is_destructive_unless_it_says_otherwise() {
        for (annotations, expected) in [
            ("{}", [false, true, false]),
            (r#"{"destructiveHint":"no"}"#, [false, true, false]),
            (r#"{"destructiveHint":false}"#, [false, false, false]),
            (r#"{"idempotentHint":true}"#, [false, true, true]),
            (r#"{"readOnlyHint":true,"destructiveHint":true}"#, [true, false, true]),
        ] {
            let hints = ToolHints::of(&Json::parse(annotations).unwrap().object().unwrap());
            assert_eq!(
                [hints.is_read_only, hints.is_destructive, hints.is_idempotent],
                expected,
                "{annotations}"
            );
        }
    }
}
