//! Arrays of messages, which only revision 2025-03-26 allows.

use std::task::{Poll, ready};

use futures_util::{StreamExt, stream};
use portico_protocol::{
    Era, Message, ParseError, RpcError,
    server::{ClientRequest, Outbound},
};

use crate::{
    context::RequestContext,
    session::{Replies, one_reply},
};

/// Checks that the client's revision has batches.
pub fn check(context: &RequestContext) -> Result<(), RpcError> {
    let negotiated = context.session.as_ref().map(|session| session.listener.client().revision);
    match negotiated.unwrap_or(context.assumed_revision) {
        revision if revision.allows_batches() => Ok(()),
        other => {
            Err(RpcError::invalid_request(format!("MCP {other} has no batches; send one message at a time")))
        }
    }
}

/// Runs the requests of a [checked](check) batch concurrently. Their responses leave together, as one array.
pub fn accept(context: &RequestContext, messages: Vec<Result<Message, ParseError>>) -> Option<Replies> {
    let mut replies = stream::select_all(messages.into_iter().filter_map(|message| match message {
        Ok(Message::Request(request)) => Some(super::read_then(context.for_message(), request, answer)),
        Ok(message) => super::accept(context, message),
        Err(malformed) => Some(one_reply(super::reject(context, malformed))),
    }));
    if replies.is_empty() {
        return None;
    }
    let mut responses = Vec::new();
    Some(Box::pin(stream::poll_fn(move |cx| {
        loop {
            match ready!(replies.poll_next_unpin(cx)) {
                Some(Outbound::One(response @ Message::Response { .. })) => responses.push(response),
                None if !responses.is_empty() => {
                    return Poll::Ready(Some(Outbound::Batch(std::mem::take(&mut responses))));
                }
                other => return Poll::Ready(other),
            }
        }
    })))
}

fn answer(context: RequestContext, request: ClientRequest) -> Replies {
    if request.is_initialize() || request.era() == Era::Modern {
        let error = RpcError::invalid_request("This request cannot be part of a batch");
        return one_reply(super::respond(&context, &request, Err(error)));
    }
    super::answer(context, request)
}
