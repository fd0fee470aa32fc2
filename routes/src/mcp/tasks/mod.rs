//! Tasks that clients hold, in both eras.
//!
//! A task is a call that a [`runner`] follows in its client's place. So the layers see one call with one outcome, whichever
//! era the upstream has and whether or not that makes a task too. Requests about a task only read and change its record.

mod handle;
mod lifecycle;
mod questions;
mod runner;
mod upstream_calls;
mod waiting;
mod wire;

use std::collections::HashSet;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use portico_protocol::{
    Answer, Capabilities, Era, Json, Object, Revision, RpcError,
    server::{ClientRequest, Outbound},
};

use self::{
    handle::{TaskHandle, anonymous_session, unavailable},
    lifecycle::{read_afresh, read_and_resume},
    waiting::{ResultWait, Step},
};
pub use self::{lifecycle::create, wire::declared_in};
use super::respond;
use crate::{
    admission::within_budget,
    context::RequestContext,
    session::{Replies, one_reply},
    task_store::{MAX_TASKS, record::Status},
};

/// Answers any request whose method begins with `tasks/`.
pub fn answer(context: RequestContext, request: ClientRequest) -> Replies {
    if request.method == "tasks/result" && request.client.revision == Revision::V2025_11_25 {
        return result(context, request);
    }
    Box::pin(stream::once(async move {
        let outcome = within_budget(&context, request.era(), answer_at_once(&context, &request)).await;
        Outbound::One(respond(&context, &request, outcome))
    }))
}

async fn answer_at_once(context: &RequestContext, request: &ClientRequest) -> Answer {
    match (request.client.revision, &*request.method) {
        (Revision::V2025_11_25, "tasks/get") => {
            let task = named_by(context, request)?;
            Ok(wire::summary(&task.id, &read_afresh(&task).await?))
        }
        (Revision::V2025_11_25, "tasks/cancel") => {
            let cancelled = cancel(&named_by(context, request)?).await?;
            cancelled.ok_or_else(|| RpcError::invalid_params("The task has ended already"))
        }
        (Revision::V2025_11_25, "tasks/list") => list(context, request).await,
        (Revision::MODERN, "tasks/get") => {
            let task = named_by(context, request)?;
            let record = read_afresh(&task).await?;
            Ok(wire::detailed(&task.id, &record, task.outcome(&record).await?))
        }
        (Revision::MODERN, "tasks/update") => {
            let task = named_by(context, request)?;
            let missing = || RpcError::invalid_params("tasks/update needs the object \"inputResponses\"");
            let responses = request.params.object("inputResponses").ok_or_else(missing)?;
            read_and_resume(&task).await?;
            task.answer(|key| responses.object(key).map(Ok)).await.map(|_| Object::new())
        }
        (Revision::MODERN, "tasks/cancel") => {
            cancel(&named_by(context, request)?).await.map(|_| Object::new())
        }
        (_, method) => Err(RpcError::method_not_found(method)),
    }
}

fn require_extension(request: &ClientRequest) -> Result<(), RpcError> {
    let is_declared =
        request.era() == Era::Legacy || request.client.capabilities.contains(Capabilities::TASKS);
    is_declared.then_some(()).ok_or_else(|| Capabilities::TASKS.missing())
}

fn named_by(context: &RequestContext, request: &ClientRequest) -> Result<TaskHandle, RpcError> {
    require_extension(request)?;
    let missing =
        || RpcError::invalid_params(format!("{} needs the string parameter \"taskId\"", request.method));
    TaskHandle::of_id(context, request.era(), &request.params.string("taskId").ok_or_else(missing)?)
}

/// Returns the cancelled task, unless it had ended already. Its runner tells the upstream.
async fn cancel(task: &TaskHandle) -> Result<Option<Object>, RpcError> {
    let was_running = read_and_resume(task).await?.is_running();
    let record = task.change(|record| record.end(Status::Cancelled, None)).await?;
    Ok((was_running && record.status == Status::Cancelled).then(|| wire::summary(&task.id, &record)))
}

async fn list(context: &RequestContext, request: &ClientRequest) -> Answer {
    if request.params.get("cursor").is_some_and(|cursor| *cursor != Json::NULL) {
        return Err(RpcError::invalid_params("Invalid cursor: all tasks are on one page"));
    }
    let session = anonymous_session(context);
    let mut tasks = Vec::new();
    if session.is_some() || context.gateway.config().access.is_required() {
        for key in context.gateway.tasks.keys_of(context.caller()).await.map_err(unavailable)? {
            let task = TaskHandle::new(context, Era::Legacy, key);
            let record = task.find().await?.filter(|record| record.session == session);
            tasks.extend(record.map(|record| wire::summary(&task.id, &record).into()));
        }
    }
    Ok(Object::new().with("tasks", Json::array(tasks)))
}

fn result(context: RequestContext, request: ClientRequest) -> Replies {
    let wait = match named_by(&context, &request).and_then(ResultWait::new) {
        Ok(wait) => wait,
        Err(error) => return one_reply(respond(&context, &request, Err(error))),
    };
    let replies = stream::unfold(Some((wait, context, request)), |state| async move {
        let (mut wait, context, request) = state?;
        Some(match wait.next().await {
            Step::Send(message) => (message, Some((wait, context, request))),
            Step::Respond(answer) => (respond(&context, &request, answer), None),
        })
    });
    replies.map(Outbound::One).boxed()
}

/// The tasks that a `subscriptions/listen` follows.
#[derive(Default)]
pub struct Followed {
    pub ids: Vec<Json>,
    /// The parameters of each `notifications/tasks`.
    pub changes: SelectAll<BoxStream<'static, Object>>,
}

/// Follows those of a filter's `taskIds` that are the caller's, as far as `max_calls` has room.
pub async fn follow(
    context: &RequestContext,
    request: &ClientRequest,
    ids: &Json,
) -> Result<Followed, RpcError> {
    require_extension(request)?;
    let ids = ids.count().filter(|count| *count <= MAX_TASKS).and_then(|_| ids.read::<HashSet<String>>());
    let ids = ids.ok_or_else(|| {
        RpcError::invalid_params(format!("taskIds must be a list of at most {MAX_TASKS} ids"))
    })?;
    let mut followed = Followed::default();
    for task in ids.iter().filter_map(|id| TaskHandle::of_id(context, Era::Modern, id).ok()) {
        let id = Json::from(task.id.as_str());
        if task.find().await?.is_some()
            && let Ok(changes) = waiting::notifications(task)
        {
            followed.ids.push(id);
            followed.changes.push(changes.boxed());
        }
    }
    Ok(followed)
}
