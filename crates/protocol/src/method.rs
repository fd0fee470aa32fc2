//! The kinds of call, and what holds for each.

use crate::ListKind;

/// The requests that reach an upstream. Lists are answered from the catalog, except that of skills.
///
/// Code that treats some methods differently asks for a property, so a new method is described here alone.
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
    /// `skills/list`, at one upstream.
    ListSkills,
    /// `skills/get`.
    GetSkill,
    /// `resources/directory/read`.
    ReadDirectory,
    /// Goes on following the task that a tool call made earlier, and ends as that call would have.
    ResumeTask,
    /// Cancels such a task.
    CancelTask,
    /// A raw HTTP exchange. It is no MCP method, and no client can name it.
    Relay,
}

impl Method {
    /// Every method, each at the index that `as usize` gives it.
    pub const ALL: [Self; 11] = [
        Self::CallTool,
        Self::GetPrompt,
        Self::ReadResource,
        Self::Complete,
        Self::Subscribe,
        Self::ListSkills,
        Self::GetSkill,
        Self::ReadDirectory,
        Self::ResumeTask,
        Self::CancelTask,
        Self::Relay,
    ];

    /// The MCP method with this name.
    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|method| method.name() == name && !method.is_relayed())
    }

    /// The name used in messages, metrics and the journal.
    pub fn name(self) -> &'static str {
        match self {
            Self::CallTool => "tools/call",
            Self::GetPrompt => "prompts/get",
            Self::ReadResource => "resources/read",
            Self::Complete => "completion/complete",
            Self::Subscribe => "resources/subscribe",
            Self::ListSkills => "skills/list",
            Self::GetSkill => "skills/get",
            Self::ReadDirectory => "resources/directory/read",
            Self::ResumeTask => "tasks/result",
            Self::CancelTask => "tasks/cancel",
            Self::Relay => "relay",
        }
    }

    /// The parameter that says what the request is about.
    pub fn subject(self) -> &'static str {
        match self {
            Self::CallTool | Self::GetPrompt | Self::ResumeTask | Self::CancelTask => "name",
            Self::ReadResource | Self::Subscribe | Self::GetSkill | Self::ReadDirectory | Self::Relay => {
                "uri"
            }
            Self::ListSkills => "cursor",
            Self::Complete => "ref",
        }
    }

    /// The list in which the subject is looked up, if the subject is the name of a tool or a prompt.
    pub fn listed_kind(self) -> Option<ListKind> {
        match self {
            Self::CallTool | Self::ResumeTask | Self::CancelTask => Some(ListKind::Tools),
            Self::GetPrompt => Some(ListKind::Prompts),
            _ => None,
        }
    }

    /// Whether the subject is a resource's URI.
    pub fn names_resource(self) -> bool {
        matches!(self, Self::ReadResource | Self::Subscribe | Self::GetSkill | Self::ReadDirectory)
    }

    /// Whether it belongs to the Skills extension.
    pub fn is_about_skills(self) -> bool {
        matches!(self, Self::ListSkills | Self::GetSkill | Self::ReadDirectory)
    }

    /// Whether the modern era lets it answer with questions. The same methods carry `Mcp-Name`.
    pub fn takes_input(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }

    /// Whether its result is a tool's, with `content` and `isError`.
    pub fn has_tool_result(self) -> bool {
        matches!(self, Self::CallTool | Self::ResumeTask)
    }

    /// Whether it sets a tool to work.
    pub fn runs_tool(self) -> bool {
        self == Self::CallTool
    }

    /// Whether it is about the task of an earlier call, whose tool is its target. Only the gateway makes such a call.
    pub fn is_about_task(self) -> bool {
        matches!(self, Self::ResumeTask | Self::CancelTask)
    }

    /// Whether it only ends work that was admitted earlier, so that no limit or policy should refuse it.
    pub fn ends_work(self) -> bool {
        self == Self::CancelTask
    }

    /// Whether the modern era has its result say how long it may be cached.
    pub fn is_cacheable(self) -> bool {
        self == Self::ReadResource || self.is_about_skills()
    }

    /// Whether sending it twice is harmless, whatever its target is.
    pub fn is_repeatable(self) -> bool {
        !matches!(self, Self::CallTool | Self::Relay)
    }

    /// Whether it is an HTTP exchange for the relay, rather than an MCP request.
    pub fn is_relayed(self) -> bool {
        self == Self::Relay
    }
}
