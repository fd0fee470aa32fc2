//! `subscriptions/listen`: a modern client's stream of changes.

use async_stream::stream;
use futures_util::{Stream, StreamExt};
use portico_protocol::{Era, Json, ListKind, Message, Object, RpcError, code, meta};
use portico_upstream::{Listener, Notice};

use super::{Inbound, Outbound, PARALLEL_SUBSCRIPTIONS, Peer, call};

pub fn listen(peer: Peer, request: Inbound) -> impl Stream<Item = Outbound> {
    stream! {
        if let Err(why) = peer.admit_stream() {
            return yield Outbound::One(request.response(Err(RpcError::new(code::INTERNAL_ERROR, why))));
        }
        let listener = peer.listen(Era::Modern, request.client.clone());
        let honoured = match honour(&peer, &request, &listener).await {
            Ok(honoured) => honoured,
            Err(error) => return yield Outbound::One(request.response(Err(error))),
        };
        let tagged = |mut params: Object| {
            let own = params.take_object("_meta").with(meta::SUBSCRIPTION_ID, request.id.clone());
            params.with("_meta", own)
        };
        let notification = |method, params| Outbound::One(Message::notification(method, tagged(params)));
        yield notification("notifications/subscriptions/acknowledged", Object::new().with("notifications", honoured.clone()));

        let mut notices = std::pin::pin!(listener.notices().take_until(peer.ending()));
        while let Some(notice) = notices.next().await {
            match notice {
                Notice::ListChanged(kind) if honoured.flag(kind.filter()) => yield notification(kind.changed(), Object::new()),
                Notice::ResourceUpdated(params) => yield notification("notifications/resources/updated", params),
                _ => {}
            }
        }
        yield Outbound::One(request.response(Ok(tagged(Object::new()))));
    }
}

/// Subscribes to what the filter asks for, and returns the part of it that will be delivered.
async fn honour(peer: &Peer, request: &Inbound, listener: &Listener) -> Result<Object, RpcError> {
    if !peer.takes_streams {
        return Err(RpcError::invalid_request(
            "subscriptions/listen needs a client that accepts text/event-stream",
        ));
    }
    let filter = request
        .params
        .object("notifications")
        .ok_or_else(|| RpcError::invalid_params("subscriptions/listen needs \"notifications\""))?;
    let uris = filter.get("resourceSubscriptions");
    Listener::admit_subscriptions(uris.and_then(Json::count).unwrap_or(0))?;
    let lists = ListKind::ALL.into_iter().map(ListKind::filter).filter(|key| filter.flag(key));
    let mut honoured = lists.fold(Object::new(), |honoured, key| honoured.with(key, true));
    let attempts =
        futures_util::stream::iter(uris.and_then(Json::items).unwrap_or_default()).map(|uri| async move {
            call::subscribe(peer, request, listener.id(), uri.clone()).await.ok().map(|_| uri)
        });
    let subscribed: Vec<_> =
        attempts.buffered(PARALLEL_SUBSCRIPTIONS).filter_map(std::future::ready).collect().await;
    if !subscribed.is_empty() {
        honoured.set("resourceSubscriptions", Json::array(subscribed));
    }
    Ok(honoured)
}
