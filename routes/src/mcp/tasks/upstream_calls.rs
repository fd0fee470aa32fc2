//! The calls that the gateway makes about an upstream's task. They pass through the stack, as their caller's.

use std::sync::Arc;

use portico_protocol::{Capabilities, Client, Era, Method, Object, Revision, Target};

use super::handle::TaskHandle;
use crate::{
    mcp::client_call::{ClientCall, own_request},
    running::RunningCall,
    task_store::record::TaskRecord,
};

/// Goes on following a task, unless it has none at an upstream that is still there.
pub fn resume(task: &TaskHandle, record: &TaskRecord) -> Option<(ClientCall, RunningCall)> {
    let tool = record.tool.as_ref()?;
    let settings = Arc::clone(&task.context.gateway.config().upstream(&tool.upstream)?.calls);
    let target = Target {
        wraps_output: tool.wraps_output,
        ..Target::new(tool.upstream.as_str().into(), &tool.name, settings)
    };
    start(task, record, Method::ResumeTask, Arc::new(target))
}

/// The client's task is cancelled whatever comes of this, which the journal shows.
pub async fn cancel(task: &TaskHandle, record: &TaskRecord, target: Option<Arc<Target>>) {
    if let Some((_, running)) = target.and_then(|target| start(task, record, Method::CancelTask, target)) {
        drop(running.outcome().await);
    }
}

fn start(
    task: &TaskHandle,
    record: &TaskRecord,
    method: Method,
    target: Arc<Target>,
) -> Option<(ClientCall, RunningCall)> {
    let mut call = unsent(task, record, method);
    call.request.params = record.upstream_task.as_ref()?.to_params();
    let running = call.start_at(Ok(target));
    call.record.iter().for_each(|journal| journal.note("task", task.key.as_str()));
    Some((call, running))
}

/// A call from the client that made the task, as far as that is known.
pub fn unsent(task: &TaskHandle, record: &TaskRecord, method: Method) -> ClientCall {
    let revision = if record.era == Era::Modern { Revision::MODERN } else { Revision::LAST_LEGACY };
    let client = Client {
        capabilities: Capabilities::from_bits_truncate(record.capabilities),
        ..Client::bare(revision)
    };
    ClientCall::unnamed(task.context.clone(), own_request(method, Object::new(), client), method)
}
