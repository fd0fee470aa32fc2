//! An upstream's errors as the gateway's own.
//!
//! Some codes describe the connection on which they arrive. Passed on, they would tell a client that the gateway
//! lacks a method that it has, or that the client's own request was malformed.

use portico_protocol::{Call, CallError, Era, Json, ListKind, Method, RpcError, code, meta};

use crate::mcp::link::Server;

/// The codes that the modern era keeps for its specification. A legacy server may mean anything by them.
const RESERVED: std::ops::RangeInclusive<i64> = -32099..=-32020;

/// The error with the code that means the same coming from the gateway.
pub fn translate(error: RpcError, server: &Server, call: &Call) -> CallError {
    let is_modern_server = server.revision.era() == Era::Modern;
    let is_modern_client = call.client.revision.era() == Era::Modern;
    let code = match (call.method, error.code()) {
        (Method::ReadResource, code::METHOD_NOT_FOUND) => return unknown_resource(call),
        (Method::Subscribe, code::METHOD_NOT_FOUND) if !server.declares("resources", None) => {
            return unknown_resource(call);
        }
        (Method::ReadResource, code::INVALID_PARAMS) if is_modern_server => code::RESOURCE_NOT_FOUND,
        (_, unchanged) if !is_modern_client => unchanged,
        // Many servers say this of a tool or a prompt that they do not have.
        (_, code::METHOD_NOT_FOUND) => code::INVALID_PARAMS,
        (_, code::MISSING_CAPABILITY) if is_modern_server || names_capabilities(&error) => {
            code::MISSING_CAPABILITY
        }
        // The client edge turns this into questions.
        (_, code::URL_ELICITATION_REQUIRED) => code::URL_ELICITATION_REQUIRED,
        (_, code::UNSUPPORTED_REVISION) => code::INTERNAL_ERROR,
        (_, reserved) if !is_modern_server && RESERVED.contains(&reserved) => code::INTERNAL_ERROR,
        (_, unchanged) => unchanged,
    };
    CallError::Upstream(error.with_code(code))
}

/// Whether a modern upstream has refused a call because the client did not declare that it takes tasks.
pub fn wants_tasks(error: &RpcError) -> bool {
    let path = ["data", "requiredCapabilities", "extensions", meta::TASKS_EXTENSION];
    error.code() == code::MISSING_CAPABILITY
        && path.iter().try_fold(error.members().clone(), |object, key| object.object(key)).is_some()
}

/// Names an error in the debug log, without any of the upstream's own words.
pub fn label(error: &CallError) -> String {
    match error {
        CallError::Failed(failure) => failure.reason.name().into(),
        CallError::Upstream(error) => format!("code {}", error.code()),
        _ => "other".into(),
    }
}

fn unknown_resource(call: &Call) -> CallError {
    let uri = call.asked_for.as_ref().and_then(Json::string).unwrap_or_default();
    CallError::unknown(ListKind::Resources, &uri)
}

/// Servers that have both eras send the modern error in either.
fn names_capabilities(error: &RpcError) -> bool {
    error.members().object("data").is_some_and(|data| data.object("requiredCapabilities").is_some())
}
