//! A client's task as each era writes it.

use std::time::Duration;

use portico_protocol::{Answer, Era, Json, Object, Revision, meta, translate};
use portico_telemetry::journal::Time;

use crate::{
    mcp::input::input_request,
    task_store::record::{Status, TaskRecord, object_in},
};

/// Adds tasks to the gateway's capabilities, as a client of this revision knows them.
pub fn declared_in(mut capabilities: Object, revision: Revision) -> Object {
    if revision == Revision::V2025_11_25 {
        capabilities
            .set("tasks", Json::literal(r#"{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}}"#));
    } else if revision.era() == Era::Modern {
        let extensions = capabilities.take_object("extensions");
        capabilities.set("extensions", extensions.with(meta::TASKS_EXTENSION, Json::EMPTY));
    }
    capabilities
}

fn status_name(record: &TaskRecord) -> &'static str {
    match (record.status, record.era) {
        (Status::Running, _) if record.open_questions().next().is_some() => "input_required",
        (Status::Running, _) => "working",
        (Status::Succeeded, _) | (Status::ToolFailed, Era::Modern) => "completed",
        (Status::Failed, _) | (Status::ToolFailed, Era::Legacy) => "failed",
        (Status::Cancelled, _) => "cancelled",
    }
}

/// The task without its questions or its outcome.
pub fn summary(id: &str, record: &TaskRecord) -> Object {
    let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX).max(1);
    let (ttl, poll_interval) = match record.era {
        Era::Legacy => ("ttl", "pollInterval"),
        Era::Modern => ("ttlMs", "pollIntervalMs"),
    };
    let mut task = Object::new().with("taskId", id).with("status", status_name(record));
    record.message.iter().for_each(|message| task.set("statusMessage", message.as_str()));
    task.with("createdAt", Json::of(&Time(record.created)))
        .with("lastUpdatedAt", Json::of(&Time(record.updated)))
        .with(ttl, millis(record.ttl))
        .with(poll_interval, millis(record.poll_interval))
}

/// The result of the call that has become a task.
pub fn creation(id: &str, record: &TaskRecord) -> Object {
    match record.era {
        Era::Legacy => Object::new().with("task", summary(id, record)),
        Era::Modern => summary(id, record).with("resultType", "task"),
    }
}

/// A modern task, with its questions or its outcome.
pub fn detailed(id: &str, record: &TaskRecord, outcome: Option<Answer>) -> Object {
    let mut task = summary(id, record);
    let mut requests = Object::new();
    for question in record.open_questions() {
        requests.push(&question.key, input_request(question.kind, object_in(&question.params)));
    }
    task.set_unless_empty("inputRequests", requests);
    match outcome {
        Some(Ok(result)) => task.with("result", result.with("resultType", "complete")),
        Some(Err(error)) => task.with("error", error.members().clone()),
        None => task,
    }
}

/// Marks a legacy message as belonging to a task.
pub fn relate(message: &mut Object, id: &str) {
    translate::set_meta(message, meta::RELATED_TASK, Object::new().with("taskId", id));
}
