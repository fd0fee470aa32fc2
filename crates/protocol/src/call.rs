//! The request that the layers see.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Version};
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;

use crate::{
    CallError, Caller, Client, Id, Json, Object, Relayed, Reply, RequestId, Revision, SentRequests,
    headers::Mirror,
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
    /// What the client called the tool, prompt or resource. An error must not use any other name for it.
    /// Where the upstream is down, and so there is no target to tell, it is that upstream's own name.
    pub asked_for: Option<Json>,
    /// The parameters, under the upstream's own names and without `_meta`.
    pub params: Object,
    /// The members of `_meta` that mean nothing to the protocol itself.
    pub meta: Object,
    /// Who asks.
    pub caller: Caller,
    /// With what software.
    pub client: Client,
    /// By which way in.
    pub via: Via,
    /// In which request.
    pub origin: RequestOrigin,
    /// What names it in the journal.
    pub request_id: RequestId,
    /// When the gateway took it in.
    pub received: Instant,
    /// When it began to wait for a limit, if it has had to.
    pub queued_since: Option<Instant>,
    /// Its requests that the upstream may have acted on.
    pub sent: SentRequests,
    /// Whether the client asked for progress.
    pub wants_progress: bool,
    /// Where the updates of a [`Method::Subscribe`] go.
    pub listener: Option<ListenerId>,
    /// `Mcp-Param-*` headers that the tool's schema does not explain, which an intermediary must pass on.
    pub param_headers: Vec<(HeaderName, HeaderValue)>,
    /// The request of a [`Method::Relay`].
    pub relayed: Option<Box<Relayed>>,
}

impl Call {
    /// What there is to say of the call, without its parameters.
    #[must_use]
    pub fn without_payload(&self) -> Self {
        Self {
            target: self.target.clone(),
            asked_for: self.asked_for.clone(),
            params: Object::new(),
            meta: Object::new(),
            caller: self.caller.clone(),
            client: self.client.clone(),
            origin: self.origin.clone(),
            request_id: self.request_id.clone(),
            sent: self.sent.clone(),
            param_headers: Vec::new(),
            relayed: None,
            ..*self
        }
    }

    /// The upstream that it is for, even if that one is down.
    pub fn upstream(&self) -> Option<&Arc<str>> {
        match &self.target {
            Ok(target) => Some(&target.upstream),
            Err(CallError::Failed(failure)) => Some(&failure.upstream),
            Err(_) => None,
        }
    }

    /// The upstream's own name for the tool or prompt, which the catalog vouches for.
    pub fn listed_name(&self) -> Option<&str> {
        let target = self
            .target
            .as_ref()
            .ok()
            .filter(|_| matches!(self.method, Method::CallTool | Method::GetPrompt))?;
        Some(&target.name)
    }

    /// A call with no parameters, from a client that has said nothing of itself.
    pub fn new(
        method: Method,
        target: Result<Arc<Target>, CallError>,
        caller: Caller,
        via: Via,
        request_id: RequestId,
    ) -> Self {
        Self {
            method,
            target,
            asked_for: None,
            params: Object::new(),
            meta: Object::new(),
            caller,
            client: Client::bare(Revision::LAST_LEGACY),
            via,
            origin: RequestOrigin::default(),
            request_id,
            received: Instant::now(),
            queued_since: None,
            sent: SentRequests::default(),
            wants_progress: false,
            listener: None,
            param_headers: Vec::new(),
            relayed: None,
        }
    }

    /// A modern, anonymous call of a tool with no arguments, for examples and for tests of a layer.
    pub fn example(upstream: &str, tool: &str) -> Self {
        let target = Ok(Arc::new(Target::new(upstream.into(), tool)));
        Self {
            asked_for: Some(tool.into()),
            params: Object::new().with("name", tool),
            client: Client::bare(Revision::MODERN),
            ..Self::new(Method::CallTool, target, Caller::anonymous(), Via::Mcp, RequestId::generate())
        }
    }
}

/// The requests that reach an upstream. Lists are answered from the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// `tools/call`.
    CallTool,
    /// `prompts/get`.
    GetPrompt,
    /// `resources/read`.
    ReadResource,
    /// `completion/complete`.
    Complete,
    /// `resources/subscribe`, or one URI of a `subscriptions/listen`.
    Subscribe,
    /// A raw HTTP exchange. It is no MCP method, and no client can name it.
    Relay,
}

impl Method {
    /// Every method, each at the index that `as usize` gives it.
    pub const ALL: [Self; 6] =
        [Self::CallTool, Self::GetPrompt, Self::ReadResource, Self::Complete, Self::Subscribe, Self::Relay];

    /// The method with this name.
    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|method| method.name() == name && *method != Self::Relay)
    }

    /// The name used on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::CallTool => "tools/call",
            Self::GetPrompt => "prompts/get",
            Self::ReadResource => "resources/read",
            Self::Complete => "completion/complete",
            Self::Subscribe => "resources/subscribe",
            Self::Relay => "relay",
        }
    }

    /// The parameter that says what the request is about.
    pub fn subject(self) -> &'static str {
        match self {
            Self::CallTool | Self::GetPrompt => "name",
            Self::ReadResource | Self::Subscribe | Self::Relay => "uri",
            Self::Complete => "ref",
        }
    }

    /// Whether the modern era lets it answer with questions. The same methods carry `Mcp-Name`.
    pub fn takes_input(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }
}

/// The tool, prompt or resource that a call resolved to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The upstream that has it.
    pub upstream: Arc<str>,
    /// The upstream's own name for it, or its URI.
    pub name: String,
    /// The same, as the upstream wrote it.
    pub name_json: Json,
    /// The arguments of a tool that also travel as HTTP headers.
    pub mirrors: Vec<Mirror>,
    /// Whether the tool's `outputSchema` is one that legacy clients only accept inside an object.
    pub wraps_output: bool,
    /// Whether the tool says that running it twice does no more than running it once.
    pub is_idempotent: bool,
}

impl Target {
    /// Stands as the upstream of the gateway's own tools. No real one can have this name.
    pub const GATEWAY: &str = "(gateway)";
    /// The gateway's tool for the rest of a truncated result.
    pub const READ_RESULT: &str = "gate_read_result";

    /// Whether it is one of the gateway's own tools.
    pub fn is_gateways(&self) -> bool {
        &*self.upstream == Self::GATEWAY
    }

    /// A target with nothing special to it.
    pub fn new(upstream: Arc<str>, name: &str) -> Self {
        Self {
            upstream,
            name: name.to_owned(),
            name_json: name.into(),
            mirrors: Vec::new(),
            wraps_output: false,
            is_idempotent: false,
        }
    }
}

/// What the client knows a call's request by. Only a span has a use for it.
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        }
    }
}

/// Names a client's channel for messages that belong to no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenerId(pub u64);
