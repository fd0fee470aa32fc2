//! What is known about a request apart from its message: who sent it, and by which way in.

use std::{sync::Arc, time::SystemTime};

use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, HeaderValue, Version, request::Parts};
use portico_protocol::{
    Call, CallError, Caller, CallerDetails, Credential, Era, Json, LimitExceeded, Method, Object, RequestId,
    Revision, Target, Via, View, headers, meta,
};
use portico_runtime::Charge;
use portico_upstream::Lookup;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{base_url, error::Rejection, gateway::Gateway, session::Session};

/// The listener's cap on connections, which it puts in each request's extensions as an `Arc<dyn ConnectionPermit>`.
/// The routes apply it, because only they know whose a request is.
pub trait ConnectionPermit: Send + Sync {
    /// Counts the request's connection as this caller's, unless the caller has too many.
    fn take(&self, caller: &Caller) -> Result<(), LimitExceeded>;
}

/// A transport makes this and fills it in, and handlers read it.
#[derive(Clone)]
pub struct RequestContext {
    pub gateway: Arc<Gateway>,
    pub credential: Arc<Credential>,
    pub request_id: RequestId,
    /// The trace context from the HTTP headers, as members of `_meta`.
    pub trace_context: Object,
    /// The upstream that the URL names, unless it is for all of them.
    pub scope: Option<Arc<str>>,
    /// The gateway's URL as the request has it, for links while there is no `public_url`.
    pub requested_url: Option<Arc<str>>,
    pub via: Via,
    pub http_version: Option<Version>,
    pub session: Option<Arc<Session>>,
    /// The revision of a request that names none and has no session.
    pub assumed_revision: Revision,
    /// Whether the client accepts other messages before the response.
    pub takes_streams: bool,
    /// The `Mcp-Param-*` headers of a modern HTTP request, which must agree with its arguments.
    pub param_headers: Option<HeaderMap>,
    /// What the request's body holds of `buffer_limit`.
    pub body_charge: Option<Arc<Charge>>,
}

impl RequestContext {
    pub fn new(gateway: Arc<Gateway>, credential: Arc<Credential>, via: Via, id: Option<RequestId>) -> Self {
        Self {
            gateway,
            credential,
            request_id: id.unwrap_or_else(RequestId::generate),
            trace_context: Object::new(),
            scope: None,
            requested_url: None,
            via,
            http_version: None,
            session: None,
            assumed_revision: Revision::V2025_03_26,
            takes_streams: true,
            param_headers: None,
            body_charge: None,
        }
    }

    /// The context of whoever started this process, who needs no credential.
    pub fn of_stdio(gateway: &Arc<Gateway>) -> Self {
        Self::new(Arc::clone(gateway), Arc::clone(&gateway.current().anonymous), Via::Stdio, None)
    }

    pub fn of_http(gateway: Arc<Gateway>, head: &Parts, via: Via) -> Result<Self, Rejection> {
        let credential = gateway.credential(&head.extensions)?;
        if let Some(permit) = head.extensions.get::<Arc<dyn ConnectionPermit>>() {
            permit.take(&credential.caller).map_err(|limit| Rejection::limited(limit, &head.headers))?;
        }
        let id = head.headers.get(headers::REQUEST_ID).and_then(RequestId::given);
        let mut context = Self::new(gateway, credential, via, id);
        context.http_version = Some(head.version);
        context.requested_url = context.gateway.requested_url(head);
        for key in meta::TRACE_CONTEXT {
            if let Some(value) = head.headers.get(key).and_then(|value| value.to_str().ok()) {
                context.trace_context.set(key, value);
            }
        }
        Ok(context)
    }

    /// The gateway's URL, for a link that this request's person is to open.
    pub fn base_url(&self) -> Option<String> {
        base_url::configured(&self.gateway.config()).or(self.requested_url.as_deref()).map(String::from)
    }

    /// A copy for one message. On stdio each has its own id, and over HTTP each has that of the HTTP request.
    pub fn for_message(&self) -> Self {
        let mut context = self.clone();
        if self.via == Via::Stdio {
            context.request_id = RequestId::generate();
        }
        context
    }

    pub fn caller(&self) -> &Caller {
        &self.credential.caller
    }

    /// What the caller can see and use at this endpoint, under the current configuration.
    pub fn view(&self) -> Arc<View> {
        self.gateway.catalogs.view(self.caller(), self.scope.as_deref())
    }

    pub fn lookup(&self, era: Era) -> Lookup<'_> {
        let mut lookup = self.gateway.catalogs.lookup(self.caller(), self.scope.as_deref(), era);
        lookup.request_id = Some(&self.request_id);
        lookup
    }

    /// A call in this context, with no parameters yet.
    pub fn new_call(&self, view: Arc<View>, method: Method, target: Result<Arc<Target>, CallError>) -> Call {
        let mut call =
            Call::new(method, target, self.caller().clone(), view, self.via, self.request_id.clone());
        call.origin.http_version = self.http_version;
        call
    }

    /// Cancelled once the client can send nothing more.
    pub fn ended(&self) -> CancellationToken {
        self.session.as_ref().map_or(&self.gateway.drain.closing, |session| &session.ended).clone()
    }

    /// Resolves when open streams must end: the client can send nothing more, or its credential expires or is revoked.
    pub fn stream_end(&self) -> impl Future<Output = ()> + Send + use<> {
        self.ended().run_until_cancelled_owned(Arc::clone(&self.credential).invalidated()).map(drop)
    }
}

/// A [`RequestContext`] as the replica that authenticated the request sends it to another.
#[derive(Serialize, Deserialize)]
pub struct ForwardedContext {
    caller: String,
    entry: Option<String>,
    #[serde(default, skip_serializing_if = "CallerDetails::is_empty")]
    details: CallerDetails,
    expires: Option<SystemTime>,
    request_id: Option<String>,
    /// A JSON object, as text.
    trace_context: String,
    scope: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    requested_url: Option<String>,
    assumed_revision: String,
    takes_streams: bool,
    param_headers: Option<Vec<(String, Vec<u8>)>>,
}

impl ForwardedContext {
    pub fn of(context: &RequestContext) -> Self {
        let pairs = |headers: &HeaderMap| {
            headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect()
        };
        Self {
            caller: context.caller().name().into(),
            entry: context.caller().entry().map(String::from),
            details: context.caller().details().clone(),
            expires: context.credential.expires,
            request_id: Some(context.request_id.as_str().into()),
            trace_context: context.trace_context.to_json().text().into(),
            scope: context.scope.as_deref().map(String::from),
            requested_url: context.requested_url.as_deref().map(String::from),
            assumed_revision: context.assumed_revision.name().into(),
            takes_streams: context.takes_streams,
            param_headers: context.param_headers.as_ref().map(pairs),
        }
    }

    /// The context at this replica, whose own policy then applies to the request.
    pub fn restore(self, gateway: Arc<Gateway>, via: Via) -> RequestContext {
        let caller = Caller::with_entry(&self.caller, self.entry.as_deref()).with_details(self.details);
        let credential = Credential { expires: self.expires, ..Credential::without_expiry(caller) };
        let id = self.request_id.and_then(|id| RequestId::given(&id.try_into().ok()?));
        let trace_context = Json::parse(&self.trace_context).and_then(|json| json.object());
        let header = |(name, value): (String, Vec<u8>)| {
            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
        };
        RequestContext {
            trace_context: trace_context.unwrap_or_default(),
            scope: self.scope.map(Arc::from),
            requested_url: self.requested_url.map(Arc::from),
            assumed_revision: Revision::parse(&self.assumed_revision).unwrap_or(Revision::MODERN),
            takes_streams: self.takes_streams,
            param_headers: self.param_headers.map(|pairs| pairs.into_iter().filter_map(header).collect()),
            ..RequestContext::new(gateway, Arc::new(credential), via, id)
        }
    }
}
