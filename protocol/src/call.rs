//! The request that the layers see.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use tower::util::BoxCloneSyncService;

use crate::{CallError, Caller, Client, Json, Object, Reply, Revision, headers::Mirror};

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
    /// Whether the client asked for progress.
    pub wants_progress: bool,
    /// Where the updates of a [`Method::Subscribe`] go.
    pub listener: Option<ListenerId>,
    /// `Mcp-Param-*` headers that the tool's schema does not explain, which an intermediary must pass on.
    pub param_headers: Vec<(HeaderName, HeaderValue)>,
}

impl Call {
    /// An anonymous call of a tool with no arguments, for examples and for tests of a layer.
    pub fn example(upstream: &str, tool: &str) -> Self {
        Self {
            method: Method::CallTool,
            target: Ok(Arc::new(Target::new(upstream.into(), tool))),
            params: Object::new().with("name", tool),
            meta: Object::new(),
            caller: Caller::anonymous(),
            client: Client::bare(Revision::MODERN),
            via: Via::Mcp,
            wants_progress: false,
            listener: None,
            param_headers: Vec::new(),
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
}

impl Method {
    /// The method with this name.
    pub fn parse(name: &str) -> Option<Self> {
        [Self::CallTool, Self::GetPrompt, Self::ReadResource, Self::Complete, Self::Subscribe]
            .into_iter()
            .find(|method| method.name() == name)
    }

    /// The name used on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::CallTool => "tools/call",
            Self::GetPrompt => "prompts/get",
            Self::ReadResource => "resources/read",
            Self::Complete => "completion/complete",
            Self::Subscribe => "resources/subscribe",
        }
    }

    /// The parameter that says what the request is about.
    pub fn subject(self) -> &'static str {
        match self {
            Self::CallTool | Self::GetPrompt => "name",
            Self::ReadResource | Self::Subscribe => "uri",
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
}

impl Target {
    /// A target with nothing special to it.
    pub fn new(upstream: Arc<str>, name: &str) -> Self {
        Self {
            upstream,
            name: name.to_owned(),
            name_json: name.into(),
            mirrors: Vec::new(),
            wraps_output: false,
        }
    }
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
}

/// Names a client's channel for messages that belong to no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenerId(pub u64);

/// The four lists that a server has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListKind {
    /// Tools.
    Tools,
    /// Prompts.
    Prompts,
    /// Resources.
    Resources,
    /// Resource templates.
    Templates,
}

impl ListKind {
    /// Every kind, each at the index that `as usize` gives it.
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    /// The request that lists it.
    pub fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The member of the result that holds the entries.
    pub fn member(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The member that identifies an entry.
    pub fn key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    /// The server capability that covers it.
    pub fn capability(self) -> &'static str {
        self.announced_as().member()
    }

    /// The kind under which its changes are announced: templates have no notification of their own.
    #[must_use]
    pub fn announced_as(self) -> Self {
        if self == Self::Templates { Self::Resources } else { self }
    }

    /// The notification that it changed.
    pub fn changed(self) -> &'static str {
        [
            "notifications/tools/list_changed",
            "notifications/prompts/list_changed",
            "notifications/resources/list_changed",
        ][self.announced_as() as usize]
    }

    /// The member of a `subscriptions/listen` filter that asks for that notification.
    pub fn filter(self) -> &'static str {
        ["toolsListChanged", "promptsListChanged", "resourcesListChanged"][self.announced_as() as usize]
    }
}
