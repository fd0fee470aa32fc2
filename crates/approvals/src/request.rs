//! A call that needs a person, and the request that it leaves.

use std::time::{Duration, SystemTime};

use portico_protocol::{Caller, Json, Via};
use serde::{Deserialize, Serialize};

/// Whose consent a call needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// That of the caller's own person.
    Confirmation,
    /// That of another person.
    Approval,
}

impl Kind {
    /// Its name, as a noun.
    pub fn name(self) -> &'static str {
        match self {
            Self::Confirmation => "confirmation",
            Self::Approval => "approval",
        }
    }

    /// What has become of a call that has this answer, in the journal's word for it.
    pub fn decision(self, is_yes: bool) -> &'static str {
        match self {
            _ if !is_yes => "declined",
            Self::Confirmation => "confirmed",
            Self::Approval => "approved",
        }
    }
}

/// A call that a rule holds back until a person has agreed.
#[derive(Clone)]
pub struct ProposedCall {
    /// Who makes it.
    pub caller: Caller,
    /// The way that it came in.
    pub via: Via,
    /// The upstream that it is for.
    pub upstream: String,
    /// The upstream's own name for the tool.
    pub tool: String,
    /// An object in which no member is repeated.
    pub arguments: Json,
    /// The rule's name.
    pub rule: String,
    /// The rule's `message`.
    pub message: Option<String>,
    /// Who has to agree.
    pub kind: Kind,
    /// How long the request waits, and then how long its answer holds.
    pub lifetime: Duration,
}

impl ProposedCall {
    /// A call of `files/write` under the rule `writes`, for examples and tests.
    pub fn example(caller: &Caller, kind: Kind, arguments: Json) -> Self {
        Self {
            caller: caller.clone(),
            via: Via::Mcp,
            upstream: "files".into(),
            tool: "write".into(),
            arguments,
            rule: "writes".into(),
            message: None,
            kind,
            lifetime: Duration::from_secs(60),
        }
    }
}

/// A stored request for consent to one call. Its arguments are stored apart, since they may be large.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Names it in links and commands. Knowing it grants nothing.
    pub id: String,
    /// Who has to agree.
    pub kind: Kind,
    /// The caller's name, as the journal has it.
    pub caller: String,
    /// The upstream that the call is for.
    pub upstream: String,
    /// The upstream's own name for the tool.
    pub tool: String,
    /// The rule's name.
    pub rule: String,
    /// The rule's `message`.
    pub message: Option<String>,
    /// When the call was first made.
    pub created: SystemTime,
    /// When the request lapses, or its answer if it has one.
    pub expires: SystemTime,
    /// The answer, until the call is made again.
    pub answer: Option<Answer>,
    /// The caller's lasting name, which a change to a list of tokens cannot pass to another.
    pub(crate) owner: String,
    pub(crate) via: Via,
    /// The digest of all that must be the same in the call that takes the answer.
    pub(crate) digest: String,
    pub(crate) lifetime: Duration,
}

/// What a person has said.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// Whether the call may run.
    pub is_yes: bool,
    /// Their name, as the journal has it.
    pub by: String,
}

impl Request {
    /// The tool, as rules name it.
    pub fn tool_path(&self) -> String {
        portico_protocol::printable(&format!("{}/{}", self.upstream, self.tool), usize::MAX).to_string()
    }

    /// `waiting`, or the journal's word for its answer.
    pub fn state(&self) -> &'static str {
        self.answer.as_ref().map_or("waiting", |answer| self.kind.decision(answer.is_yes))
    }

    pub(crate) fn has_lapsed(&self) -> bool {
        self.expires <= SystemTime::now()
    }
}
