//! `subscriptions/listen`: a modern client's stream of changes.

use std::{future::ready, sync::Arc};

use async_stream::stream;
use futures_util::{Stream, StreamExt, stream};
use portico_protocol::{Era, Json, ListKind, Message, Object, RpcError, code, server::ClientRequest};
use portico_upstream::{Listener, Notice};

use super::{PARALLEL_SUBSCRIPTIONS, call, new_listener, respond, tasks};
use crate::{admission::admit_stream, context::RequestContext};

pub fn listen(context: RequestContext, request: ClientRequest) -> impl Stream<Item = Message> {
    stream! {
        let (listener, honoured, tasks) = match subscribe(&context, &request).await {
            Ok(subscribed) => subscribed,
            Err(error) => return yield respond(&context, &request, Err(error)),
        };
        yield request.acknowledgement(honoured.clone());
        let notices = listener.notices().filter_map(|notice| ready(notification(&request, &honoured, notice)));
        let tasks = tasks.changes.map(|task| Message::notification("notifications/tasks", request.tag(task)));
        for await message in stream::select(notices, tasks).take_until(context.stream_end()) {
            yield message;
        }
        yield respond(&context, &request, Ok(request.tag(Object::new())));
    }
}

/// Subscribes to what the request's filter asks for, and returns the part of it that will be delivered.
async fn subscribe(
    context: &RequestContext,
    request: &ClientRequest,
) -> Result<(Arc<Listener>, Object, tasks::Followed), RpcError> {
    admit_stream(context).map_err(|why| RpcError::new(code::INTERNAL_ERROR, why))?;
    let listener = new_listener(context, Era::Modern, request.client.clone());
    if !context.takes_streams {
        let why = "subscriptions/listen needs a client that accepts text/event-stream";
        return Err(RpcError::invalid_request(why));
    }
    let filter = request.listen_filter()?;
    let uris = filter.get("resourceSubscriptions");
    Listener::admit_subscriptions(uris.and_then(Json::count).unwrap_or(0))?;
    let lists = ListKind::ALL.into_iter().map(ListKind::filter).filter(|key| filter.flag(key));
    let mut honoured = lists.fold(Object::new(), |honoured, key| honoured.with(key, true));
    let id = listener.id();
    let attempts = stream::iter(uris.and_then(Json::items).unwrap_or_default())
        .map(|uri| async move { call::subscribe(context, request, id, uri.clone()).await.ok().map(|_| uri) });
    let subscribed: Vec<_> = attempts.buffered(PARALLEL_SUBSCRIPTIONS).filter_map(ready).collect().await;
    if !subscribed.is_empty() {
        honoured.set("resourceSubscriptions", Json::array(subscribed));
    }
    let mut tasks = tasks::Followed::default();
    if let Some(ids) = filter.get("taskIds").filter(|ids| **ids != Json::NULL) {
        tasks = tasks::follow(context, request, ids).await?;
        honoured.set("taskIds", Json::array(tasks.ids.clone()));
    }
    Ok((listener, honoured, tasks))
}

fn notification(request: &ClientRequest, honoured: &Object, notice: Notice) -> Option<Message> {
    let (method, params) = match notice {
        Notice::ListChanged(kind) if honoured.flag(kind.filter()) => (kind.changed(), Object::new()),
        Notice::ResourceUpdated(params) => ("notifications/resources/updated", params),
        _ => return None,
    };
    Some(Message::notification(method, request.tag(params)))
}
