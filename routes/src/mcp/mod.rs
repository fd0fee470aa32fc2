//! The gateway as an MCP server, apart from any transport.

pub mod batch;
mod call;
mod client_call;
mod confirm_elicitation;
mod connect_elicitation;
mod follower;
mod input;
mod listen;
mod local;
pub mod session_id;
pub mod shared;
mod skills;
mod tasks;

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use portico_protocol::{
    Answer, Capabilities, Client, Era, Id, Json, Message, Method, Object, ParseError, Request, Revision,
    RpcError, meta, printable,
    server::{ClientRequest, Outbound, cancelled_id},
};
use portico_upstream::Listener;
use tracing::debug;

pub use self::{
    call::{call_tool, call_tool_as_operator},
    input::lost_call,
};
use crate::{
    admission,
    context::RequestContext,
    session::{Replies, Session, one_reply},
};

/// How many subscriptions are made at once for a client that needs many.
const PARALLEL_SUBSCRIPTIONS: usize = 16;
const ROOTS_CHANGED: &str = "notifications/roots/list_changed";

fn new_listener(context: &RequestContext, era: Era, client: Client) -> Arc<Listener> {
    context.gateway.subscriptions.listen(context.caller().clone(), context.scope.clone(), era, client)
}

pub fn new_session(context: &RequestContext, client: Client, key: Option<Arc<str>>) -> Arc<Session> {
    let ended = context.gateway.drain.closing.child_token();
    Session::new(new_listener(context, Era::Legacy, client), key, ended)
}

/// Takes any message. Only a request has replies.
pub fn accept(context: &RequestContext, message: Message) -> Option<Replies> {
    let RequestContext { gateway, request_id, session, .. } = context;
    match message {
        Message::Request(request) => return Some(read_then(context.for_message(), request, answer)),
        Message::Response { id, outcome } => take_answer(context, id.as_ref(), outcome),
        Message::Notification { ref method, .. } => {
            debug!(%request_id, method = %printable(method, 100), via = context.via.name(), "a notification arrived");
            if method == ROOTS_CHANGED {
                gateway.subscriptions.roots_changed(&context.view(), context.caller());
            } else if let Some((session, id)) = session.as_ref().zip(cancelled_id(&message)) {
                session.cancel(&id);
            }
        }
    }
    None
}

/// The error response for input that is no message. If it was meant as an answer, its question fails too.
pub fn reject(context: &RequestContext, malformed: ParseError) -> Message {
    debug!(request_id = %context.request_id, code = malformed.error.code(), "the input is no JSON-RPC message");
    take_answer(context, malformed.summary.response_id(), Err(malformed.error.clone()));
    malformed.into_response()
}

fn take_answer(context: &RequestContext, id: Option<&Id>, answer: Answer) {
    if let Some(question) = id.and_then(|id| context.session.as_ref()?.take_question(id)) {
        debug!(request_id = %context.request_id, "the client answered a question");
        drop(question.send(answer));
    }
}

/// Reads a request, and adds what the session knows of its client. An error is the response to the request.
pub fn read(context: &RequestContext, request: Request) -> Result<ClientRequest, Box<Message>> {
    let RequestContext { request_id, via, session, .. } = context;
    let mut request = ClientRequest::read(request, context.assumed_revision, missing_member).inspect_err(
        |_| debug!(%request_id, via = via.name(), "refused a request with no valid revision or capabilities"),
    )?;
    debug!(%request_id, method = %printable(&request.method, 100), era = ?request.era(), via = via.name(), "read an MCP request");
    let level = request.meta.take(meta::LOG_LEVEL).filter(|level| *level != Json::NULL);
    if request.era() == Era::Modern {
        let level = level.map(|level| local::log_level(Some(&level))).transpose();
        request.client.log_level = level.map_err(|error| respond(context, &request, Err(error)))?;
    } else if !request.is_initialize() {
        if let Some(session) = session {
            request.client = session.listener.client();
        }
        if !context.takes_streams {
            // There is no way to put a question to this client.
            request.client.capabilities &= Capabilities::APPS;
        }
    }
    Ok(request)
}

fn missing_member(_method: &str, key: &str) -> RpcError {
    RpcError::invalid_params(match key {
        "protocolVersion" => "initialize needs a protocolVersion".into(),
        key => format!("A {} request needs params._meta[\"{key}\"]", Revision::MODERN),
    })
}

/// Reads a request, and has `then` answer it if it is valid.
pub fn read_then(
    context: RequestContext,
    request: Request,
    then: impl FnOnce(RequestContext, ClientRequest) -> Replies,
) -> Replies {
    read(&context, request).map_or_else(|response| one_reply(*response), |request| then(context, request))
}

/// Starts to answer a request: through the call stack if it is for an upstream, and otherwise here.
pub fn answer(context: RequestContext, request: ClientRequest) -> Replies {
    let tracked = context.session.clone().map(|session| (session, request.id.clone()));
    let replies = match (Method::parse(&request.method), request.era()) {
        _ if request.method.starts_with("tasks/") => tasks::answer(context, request),
        (Some(Method::Subscribe), Era::Modern) => {
            one_reply(respond(&context, &request, Err(RpcError::method_not_found(&request.method))))
        }
        (Some(Method::Subscribe), _) if shared::SharedSession::of(&context).is_some() => {
            shared::subscribe(context, request).boxed()
        }
        (Some(method), _) if method.is_about_skills() => skills::answer(context, request, method),
        (Some(method), _) => call::forward(context, request, method),
        (None, Era::Modern) if request.method == "subscriptions/listen" => {
            listen::listen(context, request).map(Outbound::One).boxed()
        }
        (None, era) => Box::pin(stream::once(async move {
            let outcome = admission::within_budget(&context, era, local::answer(&context, &request)).await;
            Outbound::One(respond(&context, &request, outcome))
        })),
    };
    match tracked {
        Some((session, id)) => session.track(id, replies),
        None => replies,
    }
}

fn respond(context: &RequestContext, request: &ClientRequest, outcome: Result<Object, RpcError>) -> Message {
    debug!(request_id = %context.request_id, error_code = outcome.as_ref().err().map(RpcError::code), "replying to the client");
    request.response(outcome)
}

#[cfg(test)]
pub mod tests {
    use portico_config::{Process, Sources};
    use portico_protocol::{CallError, CallService, Caller, Credential, Via};
    use portico_runtime::Budget;
    use portico_upstream::{Catalogs, Subscriptions};

    use super::*;
    use crate::{
        admission::admit_stream,
        gateway::{Gateway, GatewayParts},
        signer::Signer,
    };

    /// An anonymous caller's context, at a gateway whose upstream is never started.
    pub fn context() -> RequestContext {
        let sources = Sources::new(Process { state_dir: Some("/unused".into()), ..Process::default() });
        let loaded = portico_config::load_single(&sources, "up", "unused".into(), Vec::new()).unwrap();
        RequestContext::of_stdio(&gateway(loaded.config))
    }

    pub fn gateway(config: portico_config::Config) -> Arc<Gateway> {
        let config = Arc::new(config);
        let catalogs = Catalogs::new(Arc::clone(&config));
        let budget = Budget::new(config.max_calls, config.buffer_limit);
        let store = portico_store::Store::of(&config);
        let parts = GatewayParts {
            accounts: Arc::new(portico_upstream::credentials::Accounts::new(store.clone(), Arc::default())),
            subscriptions: Subscriptions::new(Arc::clone(&catalogs), &budget),
            catalogs,
            budget,
            redactor: Arc::default(),
            store,
        };
        let stack = CallService::new(tower::service_fn(|_| async { Err(CallError::Cancelled) }));
        Gateway::new(config, parts, Signer::new(b"key"), stack, String::new)
    }

    /// Another caller's context at the same gateway.
    pub fn context_of(caller: Caller, other: &RequestContext) -> RequestContext {
        RequestContext::new(
            Arc::clone(&other.gateway),
            Arc::new(Credential::without_expiry(caller)),
            Via::Mcp,
            None,
        )
    }

    #[tokio::test]
    async fn a_callers_sessions_and_streams_share_one_cap_and_free_it_when_dropped() {
        let context = context();
        let client = Client::bare(Revision::LAST_LEGACY);
        let listen = || new_listener(&context, Era::Modern, client.clone());
        let mut streams: Vec<_> = (1..49_152).map(|_| listen()).collect();
        assert!(admit_stream(&context).is_ok());
        let session = new_session(&context, client.clone(), None);
        assert!(admit_stream(&context).is_err());
        drop(session);
        assert!(admit_stream(&context).is_ok());
        streams.push(listen());
        assert!(admit_stream(&context).is_err());
        assert!(admit_stream(&context_of(Caller::new("other"), &context)).is_ok());
        streams.pop();
        assert!(admit_stream(&context).is_ok());
    }
}
