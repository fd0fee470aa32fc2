//! Giving a task its runner: when a call becomes one, and again whenever the last runner has gone.

use std::time::{Duration, SystemTime};

use futures_util::{FutureExt, StreamExt};
use portico_protocol::{
    CallError, Era, Event, FailureReason, Message, Method, Object, RpcError, UpstreamFailure, random_id,
};

use super::{
    handle::{TaskHandle, anonymous_session},
    runner::Runner,
    upstream_calls, wire,
};
use crate::{
    mcp::client_call::ClientCall,
    running::RunningCall,
    task_store::record::{Status, TaskRecord, Tool, duration_in},
};

/// These apply until the upstream, if it has a task of its own, says otherwise.
const DEFAULT_TTL: Duration = Duration::from_hours(1);
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Makes a task of a call, and returns the response that announces it. If it cannot be stored, the call comes back.
pub async fn create(
    call: ClientCall,
    mut running: RunningCall,
) -> Result<Message, Box<(ClientCall, RunningCall)>> {
    let task = TaskHandle::new(&call.context, call.request.era(), random_id());
    let mut record = new_record(&call);
    let mut own_meta = Object::new();
    if let Some(event) = running.next().now_or_never().flatten() {
        if let Event::Task(report) = &event {
            record.take_report(report);
            own_meta = report.state.object("_meta").unwrap_or_default();
        }
        running.put_back(event);
    }
    let watch = task.store().watchers.watch_as_runner(&task.key);
    let added = task.store().add(call.context.caller(), &task.key, &record).await;
    let Some(watch) = watch.filter(|_| matches!(added, Ok(true))) else {
        let why =
            added.map_or_else(|error| error.to_string(), |_| "too many of its tasks are running".into());
        tracing::warn!(caller = %call.context.caller(), "a client gets a result in place of a task: {why}");
        return Err(Box::new((call, running)));
    };
    call.record.iter().for_each(|journal| journal.note("task", task.key.as_str()));
    let mut result = wire::creation(&task.id, &record);
    result.set_unless_empty("_meta", own_meta);
    let response = call.respond(Ok(result));
    Runner::new(task, watch, record, call, running).spawn();
    Ok(response)
}

fn new_record(call: &ClientCall) -> TaskRecord {
    let target = call.target.as_ref().filter(|target| !target.is_gateways());
    let now = SystemTime::now();
    TaskRecord {
        era: call.request.era(),
        capabilities: call.request.client.capabilities.bits(),
        session: anonymous_session(&call.context),
        tool: target.map(|target| Tool {
            upstream: target.upstream.to_string(),
            name: target.name.clone(),
            wraps_output: target.wraps_output,
        }),
        upstream_task: None,
        runner: call.context.gateway.store.label(random_id()),
        pauses: 0,
        status: Status::Running,
        message: None,
        created: now,
        updated: now,
        ttl: call.requested_task.as_ref().and_then(|task| duration_in(task, "ttl")).unwrap_or(DEFAULT_TTL),
        poll_interval: DEFAULT_POLL_INTERVAL,
        questions: Vec::new(),
    }
}

/// Reads a task, and takes it up if it has no runner. Only its owner's request has the credentials for that.
pub async fn read_and_resume(task: &TaskHandle) -> Result<TaskRecord, RpcError> {
    let record = task.read().await?;
    let gateway = &task.context.gateway;
    if !record.is_running()
        || gateway.drain.closing.is_cancelled()
        || task.store().has_runner(&task.key, &record).await
    {
        return Ok(record);
    }
    let Some(watch) = task.store().watchers.watch_as_runner(&task.key) else { return Ok(record) };
    let runner = gateway.store.label(random_id());
    let take_over = |stored: &mut TaskRecord| {
        if stored.runner == record.runner {
            stored.runner.clone_from(&runner);
        }
    };
    let record = task.change(take_over).await?;
    if record.runner == runner {
        tracing::debug!(request_id = %task.context.request_id, "resuming a task that has no runner");
        let (call, running) = upstream_calls::resume(task, &record).unwrap_or_else(|| lost(task, &record));
        Runner::new(task.clone(), watch, record.clone(), call, running).spawn();
    }
    Ok(record)
}

/// Like [`read_and_resume`], but as fresh as if the client had asked the upstream itself.
pub async fn read_afresh(task: &TaskHandle) -> Result<TaskRecord, RpcError> {
    let record = read_and_resume(task).await?;
    // A legacy upstream sends a task's questions and outcome unasked.
    if !record.is_running() || record.upstream_task.as_ref().is_none_or(|task| task.era == Era::Legacy) {
        return Ok(record);
    }
    task.store().refresh(&task.key, &record).await;
    task.read().await
}

/// Stands for a call that ended with the gateway that made it, since the upstream had no task to ask about.
fn lost(task: &TaskHandle, record: &TaskRecord) -> (ClientCall, RunningCall) {
    let upstream = record.tool.as_ref().map_or("", |tool| &tool.upstream);
    let detail = "had not answered when the gateway stopped";
    let failure = UpstreamFailure::new(&upstream.into(), FailureReason::TaskLost, detail, true);
    (
        upstream_calls::unsent(task, record, Method::ResumeTask),
        RunningCall::ended(Err(CallError::Failed(failure))),
    )
}
