//! Tool calls that an upstream answers at once, and is asked about later.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::{Era, Json, Object};

/// Whether a legacy upstream runs a tool as a task. A modern one decides that for each call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskSupport {
    /// Never.
    #[default]
    Forbidden,
    /// If the call asks for that.
    Optional,
    /// Always.
    Required,
}

/// All that it takes to find a task at its upstream again. No client is shown this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamTask {
    /// The upstream's own id for it.
    pub id: String,
    /// The era in which it was made.
    pub era: Era,
    /// Its `createdAt`, which tells it from a later task that has the same id.
    pub created_at: Option<String>,
    /// Which of its upstream's URLs has it, if there are several.
    pub url_position: Option<usize>,
    /// Whether it was made in a session or in a child, which end with the gateway.
    pub has_session: bool,
}

impl UpstreamTask {
    /// The parameters of a call [about](crate::Method::is_about_task) this task.
    pub fn to_params(&self) -> Object {
        Object::new().with("task", Json::of(self))
    }

    /// The reverse of [`Self::to_params`].
    pub fn from_params(params: &Object) -> Option<Self> {
        params.get("task")?.read()
    }
}

/// What an upstream has just said of its task.
#[derive(Debug)]
pub struct TaskReport {
    /// Which task it is.
    pub task: UpstreamTask,
    /// Its `status`, `statusMessage`, `ttlMs`, `pollIntervalMs` and `_meta`, under those names in either era.
    pub state: Object,
    /// Has the upstream asked for another report, without waiting for its poll interval.
    pub poll_now: Arc<Notify>,
}
