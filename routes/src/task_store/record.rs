//! What is stored of a client's task. Releases run side by side, so the serialised names must not change.

use std::time::{Duration, SystemTime};

use portico_protocol::{Answer, Era, Json, Object, QuestionKind, RpcError, TaskReport, UpstreamTask};
use serde::{Deserialize, Serialize};

/// The longest that a task may run, and the longest that it is kept afterwards.
pub const MAX_TTL: Duration = Duration::from_hours(7 * 24);
/// A task is kept for this long after its end even if its upstream keeps its own for less, so that it can be fetched.
const MIN_RETENTION: Duration = Duration::from_mins(5);
const MAX_MESSAGE_CHARS: usize = 1000;

/// A task, without its outcome.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    /// The era and the capabilities of the client that made the call.
    pub era: Era,
    pub capabilities: u32,
    /// The session that made the call, if its caller is not known.
    pub session: Option<String>,
    /// This is `None` if the call went to no upstream.
    pub tool: Option<Tool>,
    /// This is `None` unless the upstream has made a task of the call too.
    pub upstream_task: Option<UpstreamTask>,
    /// Names the runner that was the last to take the task up, and its replica.
    pub runner: String,
    /// How many runners in a row have been unable to ask the upstream about it.
    pub pauses: u32,
    pub status: Status,
    pub message: Option<String>,
    pub created: SystemTime,
    pub updated: SystemTime,
    pub ttl: Duration,
    pub poll_interval: Duration,
    pub questions: Vec<StoredQuestion>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub upstream: String,
    pub name: String,
    pub wraps_output: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Running,
    /// Its outcome is a result.
    Succeeded,
    /// Its outcome is a result with `isError`.
    ToolFailed,
    /// Its outcome is an error.
    Failed,
    Cancelled,
}

/// A question that the runner has yet to pass an answer on for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredQuestion {
    pub key: String,
    pub kind: QuestionKind,
    /// A JSON object, as text.
    pub params: String,
    pub answer: Option<StoredAnswer>,
}

/// A result or an error, as the text of a JSON object.
pub type StoredAnswer = Result<String, String>;

impl TaskRecord {
    pub fn is_running(&self) -> bool {
        self.status == Status::Running
    }

    pub fn open_questions(&self) -> impl Iterator<Item = &StoredQuestion> {
        self.questions.iter().filter(|question| question.answer.is_none())
    }

    /// Copies in what the upstream has said of its own task.
    pub fn take_report(&mut self, TaskReport { task, state, .. }: &TaskReport) {
        self.upstream_task = Some(task.clone());
        self.pauses = 0;
        self.message = state.string("statusMessage").map(|message| shortened(&message));
        self.ttl = duration_in(state, "ttlMs").unwrap_or(MAX_TTL);
        self.poll_interval = duration_in(state, "pollIntervalMs").unwrap_or(self.poll_interval);
    }

    pub fn end(&mut self, status: Status, message: Option<String>) {
        self.status = status;
        self.message = message;
        self.questions.clear();
    }

    /// When the store may forget the task.
    pub fn expiry(&self) -> SystemTime {
        match self.status {
            Status::Running => self.created + MAX_TTL,
            _ => SystemTime::now() + self.ttl.max(MIN_RETENTION),
        }
    }
}

/// A member that is a number of milliseconds.
pub fn duration_in(object: &Object, key: &str) -> Option<Duration> {
    let millis: f64 = object.get(key).and_then(Json::read)?;
    Duration::try_from_secs_f64(millis / 1e3).ok().map(|duration| duration.min(MAX_TTL))
}

/// As much of a text as a task's message may have.
pub fn shortened(message: &str) -> String {
    message.chars().take(MAX_MESSAGE_CHARS).collect()
}

pub fn to_stored(answer: &Answer) -> StoredAnswer {
    let text = |object: &Object| object.to_json().text().to_owned();
    answer.as_ref().map(text).map_err(|error| text(error.members()))
}

pub fn from_stored(answer: &StoredAnswer) -> Answer {
    answer.as_deref().map(object_in).map_err(|error| RpcError::from_members(object_in(error)))
}

/// The object that was stored as this text.
pub fn object_in(text: &str) -> Object {
    Json::parse(text).and_then(|json| json.object()).unwrap_or_default()
}
