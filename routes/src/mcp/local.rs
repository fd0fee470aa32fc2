//! The requests that the gateway answers without an upstream.

use portico_protocol::{Era, Json, ListKind, Object, Revision, RpcError, meta, translate};

use super::{Inbound, Peer, inbound::log_level};

pub async fn answer(peer: &Peer, request: &Inbound) -> Result<Object, RpcError> {
    let params = &request.params;
    if let Some(kind) = ListKind::ALL.into_iter().find(|kind| request.method == kind.method()) {
        let catalog = peer.lookup(request.era()).catalog(Some(kind)).await;
        return catalog.page(kind, params.get("cursor"), request.client.capabilities).await;
    }
    match (request.era(), &*request.method) {
        (Era::Legacy, "initialize") => {
            let result = Object::new()
                .with("protocolVersion", request.client.revision.name())
                .with("serverInfo", meta::IDENTITY);
            Ok(introduction(peer, Era::Legacy, result).await)
        }
        (Era::Modern, "server/discover") => {
            let mut result =
                Object::new().with("supportedVersions", Json::array([Revision::MODERN.name().into()]));
            translate::fill_cache_fields(&mut result);
            Ok(introduction(peer, Era::Modern, result).await)
        }
        (Era::Legacy, "ping") => Ok(Object::new()),
        (Era::Legacy, "logging/setLevel") => {
            let level = log_level(params.get("level"))?;
            if let Some(session) = &peer.session {
                peer.gateway.sessions.set_log_level(session, level).await;
                peer.gateway
                    .subscriptions
                    .lower_log_level(&peer.view(), peer.caller(), Era::Legacy, level)
                    .await;
            }
            Ok(Object::new())
        }
        (Era::Legacy, "resources/unsubscribe") => {
            let uri = params.string("uri").ok_or_else(|| {
                RpcError::invalid_params("resources/unsubscribe needs the string parameter \"uri\"")
            })?;
            peer.session.iter().for_each(|session| session.listener.unsubscribe(&uri));
            if let Some(shared) = peer.shared_session() {
                Box::pin(shared.unsubscribed(&uri)).await;
            }
            Ok(Object::new())
        }
        (_, method) => Err(RpcError::method_not_found(method)),
    }
}

async fn introduction(peer: &Peer, era: Era, mut result: Object) -> Object {
    let catalog = peer.lookup(era).catalog(None).await;
    result.set("capabilities", catalog.capabilities());
    if let Some(instructions) = catalog.instructions() {
        result.set("instructions", instructions);
    }
    result
}
