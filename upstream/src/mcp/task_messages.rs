//! How the two eras write a task.

use portico_protocol::{Event, Json, Object, meta, translate};

/// The notification that a task has changed.
pub const STATUS_CHANGED: &str = "notifications/tasks/status";

/// The task that a tool call's result announces, if it does. A legacy one is nested, and a modern one is the result.
pub fn announced_task(result: &Object) -> Option<Object> {
    let mut task = match result.string("resultType") {
        Some(kind) if kind == "task" => result.clone(),
        Some(kind) if kind != "complete" => return None,
        _ => result.object("task")?,
    };
    task.set_unless_empty("_meta", result.object("_meta").unwrap_or_default());
    task.string("taskId").is_some().then_some(task)
}

/// The members of a task that a client may be told, under their modern names.
pub fn state_of(task: &Object) -> Object {
    let mut state = Object::new();
    for (modern, legacy) in [
        ("status", "status"),
        ("statusMessage", "statusMessage"),
        ("ttlMs", "ttl"),
        ("pollIntervalMs", "pollInterval"),
        ("_meta", "_meta"),
    ] {
        if let Some(value) = task.get(modern).or(task.get(legacy)).filter(|value| **value != Json::NULL) {
            state.set(modern, value.clone());
        }
    }
    translate::remove_meta(&mut state, meta::RELATED_TASK);
    translate::remove_meta(&mut state, meta::SERVER_INFO);
    state
}

/// Takes the upstream's id for a task out of what a client gets, to which it would mean nothing.
pub fn hide_id_in(event: &mut Event) {
    match event {
        Event::Progress(params) | Event::Log(params) | Event::Other(_, params) | Event::Done(Ok(params)) => {
            translate::remove_meta(params, meta::RELATED_TASK);
        }
        Event::Question(question) => drop(translate::remove_meta(&mut question.params, meta::RELATED_TASK)),
        Event::Task(_) | Event::Relayed(_) | Event::Done(Err(_)) => {}
    }
}
