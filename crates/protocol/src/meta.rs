//! The `_meta` keys that the protocol reserves, and the gateway's own identity.

use crate::Json;

/// A modern request's revision.
pub const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
/// What a modern request's client can do.
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
/// A modern request's client.
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
/// The least severe log message that a modern request wants.
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
/// A modern result's server.
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
/// The `subscriptions/listen` request that a message belongs to.
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
/// Asks for progress, and tags it.
pub const PROGRESS_TOKEN: &str = "progressToken";
/// The members of `_meta` that carry W3C trace context, which are also the names of its HTTP headers.
pub const TRACE_CONTEXT: [&str; 2] = ["traceparent", "tracestate"];
/// Marks a result that was cut to `max_result_bytes`.
pub const TRUNCATED: &str = "portico/truncated";
/// Marks a result that could not be.
pub const OVER_LIMIT: &str = "portico/result-over-limit";
/// Marks a result in which secrets were replaced.
pub const REDACTED: &str = "portico/redacted";
/// Marks a result that stands for a call which the gateway did not pass on, and gives the `reason`.
pub const REFUSAL: &str = "portico/refusal";
/// The MCP Apps extension.
pub const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";

/// The gateway, as `serverInfo` to clients and `clientInfo` to upstreams.
pub const IDENTITY: Json =
    Json::literal(concat!(r#"{"name":"portico","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#));

/// A `_meta` that holds the gateway's identity alone.
pub(crate) const IDENTITY_ALONE: Json = Json::literal(concat!(
    r#"{"io.modelcontextprotocol/serverInfo":{"name":"portico","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""}}"#
));
/// The extension by which a modern server may answer a tool call with a task.
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// The extension by which a server offers skills.
pub const SKILLS_EXTENSION: &str = "io.modelcontextprotocol/skills";
/// Names the legacy task to which a message belongs.
pub const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
/// The tags of a tool that stands for an operation of a REST API.
pub const TAGS: &str = "portico/tags";
