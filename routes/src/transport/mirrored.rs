//! The headers that repeat a modern request. A proxy in front may have acted on them, so they must agree
//! with the body.

use http::{HeaderMap, HeaderName, HeaderValue};
use portico_protocol::{Json, Method, Revision, RpcError, code, headers, meta, server::ClientRequest};

fn require_header(
    received: &HeaderMap,
    name: &HeaderName,
    agrees: impl FnOnce(&HeaderValue) -> bool,
) -> Result<(), RpcError> {
    let mut values = received.get_all(name).iter();
    let problem = match (values.next().map(agrees), values.next()) {
        (Some(true), None) => return Ok(()),
        (None, _) => "is missing",
        _ => "does not match the body",
    };
    Err(RpcError::new(code::HEADER_MISMATCH, format_args!("The header {name} {problem}")))
}

/// Compares the revision in a request's `_meta`, if it has one, with the header's.
pub fn check_revision(received: &HeaderMap, meta: Option<Json>) -> Result<(), RpcError> {
    let own = meta.as_ref().and_then(Json::object).unwrap_or_default();
    let Some(declared) = own.string(meta::REVISION) else { return Ok(()) };
    let is_legacy = Revision::parse(&declared).is_some_and(|revision| revision != Revision::MODERN);
    if is_legacy && !received.contains_key(headers::REVISION) {
        return Ok(());
    }
    require_header(received, &headers::REVISION, |header| header == &*declared)
}

/// Checks the method and the name, and returns the `Mcp-Param-*` headers, which need the tool's schema.
pub fn check(received: &HeaderMap, request: &ClientRequest) -> Result<HeaderMap, RpcError> {
    require_header(received, &headers::REVISION, |header| header == Revision::MODERN.name())?;
    require_header(received, &headers::METHOD, |header| header == &*request.method)?;
    let method = Method::parse(&request.method).filter(|method| method.takes_input());
    let is_about_task = matches!(&*request.method, "tasks/get" | "tasks/update" | "tasks/cancel");
    let subject = method.map(Method::subject).or(is_about_task.then_some("taskId"));
    if let Some(name) = subject.and_then(|subject| request.params.string(subject)) {
        require_header(received, &headers::NAME, |header| {
            headers::decode(header).is_some_and(|header| header == name)
        })?;
    }
    let params = received.iter().filter(|(name, _)| name.as_str().starts_with(headers::PARAM_PREFIX));
    Ok(params.map(|(name, value)| (name.clone(), value.clone())).collect())
}
