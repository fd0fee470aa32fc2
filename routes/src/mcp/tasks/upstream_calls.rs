//! The calls that the gateway makes about an upstream's task. They pass through the stack, as their caller's.

use std::sync::Arc;

use portico_protocol::{Capabilities, Client, Era, Method, Object, Revision, Target};

use super::handle::TaskHandle;
use crate::{
    mcp::client_call::{ClientCall, own_request},
    running::RunningCall,
    task_store::record::TaskRecord,
};

/// Starts such a call, unless the task has none at an upstream that is still there.
pub fn start(task: &TaskHandle, record: &TaskRecord, method: Method) -> Option<(ClientCall, RunningCall)> {
    let (tool, upstream_task) = record.tool.as_ref().zip(record.upstream_task.as_ref())?;
    let settings = Arc::clone(&task.context.gateway.config().upstream(&tool.upstream)?.calls);
    let target = Target {
        wraps_output: tool.wraps_output,
        ..Target::new(tool.upstream.as_str().into(), &tool.name, settings)
    };
    let mut call = unsent(task, record, method);
    call.request.params = upstream_task.to_params();
    let running = call.start_at(Ok(Arc::new(target)));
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

/// The client's task is cancelled whatever comes of this, which the journal shows.
pub async fn cancel(task: &TaskHandle, record: &TaskRecord) {
    if let Some((_, running)) = start(task, record, Method::CancelTask) {
        drop(running.outcome().await);
    }
}
