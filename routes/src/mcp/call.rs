//! The ways in which a request goes through the call stack, from the first dialog to the response.

use std::sync::Arc;

use async_stream::stream;
use futures_util::{StreamExt, stream::once};
use portico_protocol::{
    Call, CallError, Client, Era, Json, ListenerId, Method, Object, Outcome, Reply, Revision, Via,
    server::{ClientRequest, Outbound},
    translate,
};
use tokio::time::Instant;
use tracing::debug;

use super::{
    client_call::{ClientCall, new_call, own_request},
    confirm_elicitation::{self, Asked, Dialog},
    connect_elicitation::Retry,
    follower::Follower,
    input::Started,
    respond, tasks,
};
use crate::{
    admission::resolve_and_admit,
    connect_link::with_link,
    context::RequestContext,
    error::reason,
    gateway::Gateway,
    running::RunningCall,
    session::{Replies, one_reply},
};

/// Sends a request through the stack, and yields all that its client is to be sent.
pub fn forward(context: RequestContext, mut request: ClientRequest, method: Method) -> Replies {
    if let Some(asked) = Asked::of(&context, &request) {
        let replies = async move {
            match asked.record(&context, &mut request.params).await {
                Ok(()) => send(ClientCall::new(context, request, method)),
                Err(error) => one_reply(respond(&context, &request, Err(error))),
            }
        };
        return once(replies).flatten().boxed();
    }
    let Some(retry) = Retry::of(&context, &request) else {
        return send(ClientCall::new(context, request, method));
    };
    let replies = async move {
        if let Some(result) = retry.wait(&context, &mut request.params).await {
            return one_reply(respond(&context, &request, Ok(result)));
        }
        let mut call = ClientCall::new(context, request, method);
        call.was_asked_to_connect = true;
        send(call)
    };
    once(replies).flatten().boxed()
}

fn send(mut call: ClientCall) -> Replies {
    let in_flight = call.context.gateway.drain.count_call();
    let params = call.params_to_repeat();
    Box::pin(stream! {
        let rest = match call.start(in_flight).await {
            Started::Done(outcome) if confirm_elicitation::pending_in(&outcome).is_some() => confirm(call, params, outcome),
            Started::Done(outcome) if call.requests_task() => end(call, outcome),
            Started::Done(outcome) => return yield Outbound::One(call.conclude(outcome)),
            Started::Answered(result) => return yield Outbound::One(call.respond(Ok(result))),
            Started::Running(running) if call.takes_task => follow_until_task(call, running),
            Started::Running(running) => follow(call, running),
        };
        for await reply in rest {
            yield reply;
        }
    })
}

fn follow(call: ClientCall, running: RunningCall) -> Replies {
    Box::pin(stream! {
        let mut follower = Follower::new(&call, running);
        while let Some(message) = follower.next().await {
            yield Outbound::One(message);
        }
    })
}

/// Gives the client a task: at once if it has asked for one, and otherwise if the upstream makes one. If no task can be
/// stored, the call goes on as an ordinary one, so that its result is not lost.
fn follow_until_task(call: ClientCall, running: RunningCall) -> Replies {
    Box::pin(stream! {
        let mut follower = Follower::new(&call, running);
        while !call.requests_task() && let Some(message) = follower.next().await {
            yield Outbound::One(message);
        }
        let Some(running) = follower.into_running() else { return };
        match tasks::create(call, running).await {
            Ok(response) => yield Outbound::One(response),
            Err(unstored) => {
                let (mut call, running) = *unstored;
                call.takes_task = false;
                for await reply in follow(call, running) {
                    yield reply;
                }
            }
        }
    })
}

/// Ends a call whose outcome has come. A client that has asked for a task gets one in place of any result.
fn end(call: ClientCall, outcome: Outcome) -> Replies {
    if !call.requests_task() {
        return one_reply(call.conclude(outcome));
    }
    match call.answer(outcome.clone()) {
        Ok(_) => follow_until_task(call, RunningCall::ended(outcome)),
        error => one_reply(call.respond(error)),
    }
}

/// Asks for the confirmation that a call was refused for, if its client can be asked. A modern one then repeats the call
/// itself. For a legacy one, the gateway does so with `params`.
fn confirm(mut call: ClientCall, params: Option<Object>, refused: Outcome) -> Replies {
    let can_ask = confirm_elicitation::can_ask(&call.context, &call.request, call.method);
    let pending = confirm_elicitation::pending_in(&refused).filter(|_| can_ask);
    if let Some(pending) = pending.filter(|_| call.request.era() == Era::Modern) {
        return one_reply(call.respond(Ok(Asked::input_required(&call.context, pending))));
    }
    let open = |(params, pending)| Some((params, Dialog::open(&call.context, pending)?));
    let Some((params, mut dialog)) = params.zip(pending).and_then(open) else {
        return end(call, refused);
    };
    call.request.params = params;
    Box::pin(stream! {
        while let Some(message) = dialog.next_message().await {
            yield Outbound::One(message);
        }
        let rest = match dialog.record(&call.context).await {
            Ok(true) => send(call.again()),
            Ok(false) => end(call, refused),
            Err(error) => one_reply(call.respond(Err(error))),
        };
        for await reply in rest {
            yield reply;
        }
    })
}

/// Calls a tool for a client that takes nothing but the result. Dropping the future cancels the call.
pub async fn call_tool(context: RequestContext, name: &str, arguments: Json) -> Outcome {
    debug!(request_id = %context.request_id, via = context.via.name(), "a tool call arrived");
    let in_flight = context.gateway.drain.count_call();
    let params = Object::new().with("name", name).with("arguments", arguments);
    let request = own_request(Method::CallTool, params, Client::bare(Revision::LAST_LEGACY));
    let mut call = ClientCall::new(context, request, Method::CallTool);
    let mut outcome = match call.start(in_flight).await {
        Started::Done(outcome) => outcome,
        Started::Answered(result) => Ok(result),
        Started::Running(running) => running.outcome().await,
    };
    if let (Ok(result), Some(target)) = (&mut outcome, &call.target) {
        translate::to_legacy(result, Method::CallTool, target, Revision::LAST_LEGACY);
    }
    debug!(request_id = %call.context.request_id, error = outcome.as_ref().err().map(reason), "replying to the client");
    outcome.or_else(|error| call.in_words(with_link(&call.context, error)))
}

/// Calls a tool with full access, for the gateway's own command line. Dropping the future cancels the call.
pub async fn call_tool_as_operator(gateway: &Arc<Gateway>, name: &str, arguments: Json) -> Outcome {
    call_tool(RequestContext { via: Via::Command, ..RequestContext::of_stdio(gateway) }, name, arguments)
        .await
}

/// Subscribes a listener to a resource. This is a call like any other, so that the layers see it.
pub async fn subscribe(
    context: &RequestContext,
    request: &ClientRequest,
    listener: ListenerId,
    uri: Json,
) -> Result<Reply, CallError> {
    let received = Instant::now();
    let mut params = Object::new().with("uri", uri);
    let (admission, view, mut resolved) =
        resolve_and_admit(context, request.era(), Method::Subscribe, &mut params).await;
    if let Err(exceeded) = &admission {
        resolved.target = Err(exceeded.clone().into());
    }
    let call = new_call(context, request, Method::Subscribe, view, resolved, received);
    context.gateway.call(Call { params, listener: Some(listener), ..call }).await
}
