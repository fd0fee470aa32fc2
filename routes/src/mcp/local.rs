//! The requests that the gateway answers without an upstream.

use portico_protocol::{Era, Json, ListKind, LogLevel, Object, RpcError, server::ClientRequest};
use portico_upstream::list_page;

use super::{shared::SharedSession, tasks};
use crate::context::RequestContext;

pub async fn answer(context: &RequestContext, request: &ClientRequest) -> Result<Object, RpcError> {
    let RequestContext { gateway, session, .. } = context;
    if let Some(kind) = ListKind::ALL.into_iter().find(|kind| request.method == kind.method()) {
        let lookup = context.lookup(request.era());
        return list_page(&lookup, kind, request.params.get("cursor"), &request.client).await;
    }
    match (request.era(), &*request.method) {
        (Era::Legacy, "initialize") | (Era::Modern, "server/discover") => {
            let catalog = context.lookup(request.era()).catalog_soon().await;
            let mut result =
                request.introduction(tasks::declared_in(catalog.capabilities(), request.client.revision));
            if let Some(instructions) = catalog.instructions() {
                // A profile's instructions come from the config, where a variable may have put a secret in them.
                let mut redacted = Object::new().with("instructions", instructions);
                gateway.redactor.content(&mut redacted);
                result.set("instructions", redacted.take("instructions").unwrap_or(Json::NULL));
            }
            return Ok(result);
        }
        (Era::Legacy, "ping") => {}
        (Era::Legacy, "logging/setLevel") => {
            let level = log_level(request.params.get("level"))?;
            if let Some(session) = session {
                gateway.sessions.set_log_level(session, level).await;
                let view = context.view();
                gateway.subscriptions.lower_log_level(&view, context.caller(), Era::Legacy, level).await;
            }
        }
        (Era::Legacy, "resources/unsubscribe") => {
            let uri = request.params.string("uri").ok_or_else(|| {
                RpcError::invalid_params("resources/unsubscribe needs the string parameter \"uri\"")
            })?;
            session.iter().for_each(|session| session.listener.unsubscribe(&uri));
            if let Some(shared) = SharedSession::of(context) {
                Box::pin(shared.unsubscribed(&uri)).await;
            }
        }
        (_, method) => return Err(RpcError::method_not_found(method)),
    }
    Ok(Object::new())
}

pub fn log_level(value: Option<&Json>) -> Result<LogLevel, RpcError> {
    let why = "The log level must be debug, info, notice, warning, error, critical, alert or emergency";
    value.and_then(LogLevel::parse).ok_or_else(|| RpcError::invalid_params(why))
}
