//! The request that the layers see.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Version};
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;

use crate::{
    CallError, CallRecord, CallSettings, Caller, Client, Id, Json, Method, Object, Relayed, Reply, RequestId,
    Revision, Target, View,
};

/// The whole call stack, as the client edge holds it.
pub type CallService = BoxCloneSyncService<Call, Reply, CallError>;

/// One request on its way to an upstream, in the same form whichever era and transport it came by.
#[derive(Clone, Debug)]
pub struct Call {
    /// What is asked.
    pub method: Method,
    /// Where it goes, or why it goes nowhere. Such a call still passes through the layers, so that they
    /// see every call.
    pub target: Result<Arc<Target>, CallError>,
    /// What the name would have resolved to, if only the caller's policy keeps it from doing so. This is for the journal
    /// alone, since the caller must not be able to tell such a call from one of an unknown name.
    pub forbidden: Option<Arc<Target>>,
    /// What the client called the tool, prompt or resource. An error must not use any other name for it.
    /// If the upstream is down there is no target, and this holds the upstream's own name for the thing instead.
    pub asked_for: Option<Json>,
    /// The parameters, under the upstream's own names and without `_meta`.
    pub params: Object,
    /// The members of `_meta` that mean nothing to the protocol itself.
    pub meta: Object,
    /// Who makes the call.
    pub caller: Caller,
    /// What the caller can see and use at the endpoint that it called. The target was resolved in this.
    pub view: Arc<View>,
    /// The caller's software, and what it declared.
    pub client: Client,
    /// The way that the call came in.
    pub via: Via,
    /// The request that carried the call.
    pub origin: RequestOrigin,
    /// Names the call in the log and the journal.
    pub request_id: RequestId,
    /// When the gateway took it in.
    pub received: Instant,
    /// When it began to wait for a limit, if it has had to.
    pub queued_since: Option<Instant>,
    /// Whether it has been sent, and the layers' notes for the journal.
    pub record: CallRecord,
    /// Whether the client asked for progress.
    pub wants_progress: bool,
    /// Whether a person has allowed it once. The client cannot send it a second time, so if the upstream needs more
    /// input, the gateway repeats the request in the client's place.
    pub is_single_use: bool,
    /// Whether the client can be given a task in place of the result. An upstream's task then lasts when the reply is
    /// dropped, until a [`Method::CancelTask`].
    pub takes_task: bool,
    /// Where the updates of a [`Method::Subscribe`] go.
    pub listener: Option<ListenerId>,
    /// `Mcp-Param-*` headers that the tool's schema does not explain, which an intermediary must pass on.
    pub param_headers: Vec<(HeaderName, HeaderValue)>,
    /// The request of a [`Method::Relay`].
    pub relayed: Option<Box<Relayed>>,
}

impl Call {
    /// A copy without the parameters, for a layer that reports on the call after it has gone in.
    #[must_use]
    pub fn without_payload(&self) -> Self {
        Self {
            target: self.target.clone(),
            forbidden: self.forbidden.clone(),
            asked_for: self.asked_for.clone(),
            params: Object::new(),
            meta: Object::new(),
            caller: self.caller.clone(),
            view: Arc::clone(&self.view),
            client: self.client.clone(),
            origin: self.origin.clone(),
            request_id: self.request_id.clone(),
            record: self.record.clone(),
            param_headers: Vec::new(),
            relayed: None,
            ..*self
        }
    }

    /// Like [`Self::without_payload`], for a holder that outlasts the request. It shares no bytes with the request,
    /// since any of those would keep the whole of its connection's buffer in memory.
    #[must_use]
    pub fn detached(&self) -> Self {
        let mut call = self.without_payload();
        call.asked_for = self.asked_for.as_ref().map(Json::detached);
        call.client.info = self.client.info.as_ref().map(Json::detached);
        call.request_id = self.request_id.detached();
        call
    }

    /// The upstream that it is for, even if that one is down.
    pub fn upstream(&self) -> Option<&Arc<str>> {
        match &self.target {
            Ok(target) => Some(&target.upstream),
            Err(CallError::Failed(failure)) => Some(&failure.upstream),
            Err(CallError::Refused(refusal)) => Some(&refusal.upstream),
            Err(_) => None,
        }
    }

    /// The upstream's name for logs, metrics and the journal, which is `(unrouted)` if there is none.
    pub fn upstream_label(&self) -> &str {
        self.upstream().map_or("(unrouted)", |upstream| upstream)
    }

    /// The upstream's own name for the tool or prompt. It comes from the catalog, so no client chose it.
    pub fn listed_name(&self) -> Option<&str> {
        self.method.listed_kind().and(self.target.as_deref().ok()).map(|target| &*target.name)
    }

    /// A call with no parameters, from a client that has said nothing of itself.
    pub fn new(
        method: Method,
        target: Result<Arc<Target>, CallError>,
        caller: Caller,
        view: Arc<View>,
        via: Via,
        request_id: RequestId,
    ) -> Self {
        Self {
            method,
            target,
            forbidden: None,
            asked_for: None,
            params: Object::new(),
            meta: Object::new(),
            caller,
            view,
            client: Client::bare(Revision::LAST_LEGACY),
            via,
            origin: RequestOrigin::default(),
            request_id,
            received: Instant::now(),
            queued_since: None,
            record: CallRecord::default(),
            wants_progress: false,
            is_single_use: false,
            takes_task: false,
            listener: None,
            param_headers: Vec::new(),
            relayed: None,
        }
    }

    /// A modern, anonymous call of a tool with no arguments, for examples and for tests of a layer.
    pub fn example(upstream: &str, tool: &str) -> Self {
        Self::example_with(upstream, tool, CallSettings::default())
    }

    /// An [example](Self::example) whose upstream has these settings.
    pub fn example_with(upstream: &str, tool: &str, settings: CallSettings) -> Self {
        let target = Ok(Arc::new(Target::new(upstream.into(), tool, Arc::new(settings))));
        let id = RequestId::generate();
        Self {
            asked_for: Some(tool.into()),
            params: Object::new().with("name", tool),
            client: Client::bare(Revision::MODERN),
            ..Self::new(Method::CallTool, target, Caller::anonymous(), Arc::default(), Via::Mcp, id)
        }
    }
}

/// How the client identifies a call's request. Only traces use it.
#[derive(Clone, Debug, Default)]
pub struct RequestOrigin {
    /// Its JSON-RPC id, if it came as MCP.
    pub id: Option<Id>,
    /// The key of its Streamable HTTP session, if it has one.
    pub session: Option<Arc<str>>,
    /// The version of HTTP by which it came.
    pub http_version: Option<Version>,
}

/// The way that a call came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Via {
    /// Streamable HTTP.
    Mcp,
    /// HTTP+SSE.
    Sse,
    /// Standard input.
    Stdio,
    /// The REST API.
    Rest,
    /// The HTTP relay.
    Relay,
    /// The web UI.
    Admin,
    /// `portico call`.
    Command,
}

impl Via {
    /// The name used in the journal.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mcp => "mcp",
            Self::Sse => "sse",
            Self::Stdio => "stdio",
            Self::Rest => "rest",
            Self::Admin => "admin",
            Self::Relay => "relay",
            Self::Command => "command",
        }
    }
}

/// Names a client's channel for messages that belong to no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenerId(pub u64);
