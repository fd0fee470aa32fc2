//! A peer as one replica describes it to another, having authenticated it.

use std::{sync::Arc, time::SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue};
use portico_protocol::{Caller, Credential, Json, RequestId, Revision, Via};
use serde::{Deserialize, Serialize};

use super::Peer;
use crate::Gateway;

#[derive(Serialize, Deserialize)]
pub struct Visitor {
    caller: String,
    entry: Option<String>,
    expires: Option<SystemTime>,
    request_id: Option<String>,
    /// As JSON text.
    trace_context: String,
    scope: Option<String>,
    assumed_revision: String,
    takes_streams: bool,
    param_headers: Option<Vec<(String, Vec<u8>)>>,
}

impl Visitor {
    pub fn of(peer: &Peer) -> Self {
        let pairs = |headers: &HeaderMap| {
            headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect()
        };
        Self {
            caller: peer.caller().name().into(),
            entry: peer.caller().entry().map(String::from),
            expires: peer.credential.expires,
            request_id: peer.request_id.as_ref().map(|id| id.as_str().into()),
            trace_context: peer.trace_context.to_json().text().into(),
            scope: peer.scope.as_deref().map(String::from),
            assumed_revision: peer.assumed_revision.name().into(),
            takes_streams: peer.takes_streams,
            param_headers: peer.param_headers.as_ref().map(pairs),
        }
    }

    /// The peer at this replica, whose own policy then applies to it.
    pub fn arrive(self, gateway: Arc<Gateway>, via: Via) -> Peer {
        let caller = Caller::with_entry(&self.caller, self.entry.as_deref());
        let credential = Credential { expires: self.expires, ..Credential::without_expiry(caller) };
        let header = |(name, value): (String, Vec<u8>)| {
            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
        };
        Peer {
            request_id: self.request_id.and_then(|id| RequestId::given(&id.try_into().ok()?)),
            trace_context: Json::parse(&self.trace_context)
                .and_then(|json| json.object())
                .unwrap_or_default(),
            scope: self.scope.map(Arc::from),
            assumed_revision: Revision::parse(&self.assumed_revision).unwrap_or(Revision::MODERN),
            takes_streams: self.takes_streams,
            param_headers: self.param_headers.map(|pairs| pairs.into_iter().filter_map(header).collect()),
            ..Peer::new(gateway, Arc::new(credential), via)
        }
    }
}
