//! One task, as a request of its owner reaches it.

use portico_protocol::{Answer, Era, Object, RpcError, code};

use crate::{
    context::RequestContext,
    task_store::{
        TaskStore,
        record::{Status, TaskRecord, Tool, from_stored, to_stored},
    },
};

#[derive(Clone)]
pub struct TaskHandle {
    pub context: RequestContext,
    /// The id that the client holds, which is the key signed for its caller.
    pub id: String,
    pub key: String,
    era: Era,
}

fn signed_for(context: &RequestContext) -> [&str; 2] {
    ["task", context.caller().lasting_name()]
}

impl TaskHandle {
    pub fn new(context: &RequestContext, era: Era, key: String) -> Self {
        let id = context.gateway.signer.sign(&signed_for(context), &key);
        Self { context: context.clone(), id, key, era }
    }

    pub fn of_id(context: &RequestContext, era: Era, id: &str) -> Result<Self, RpcError> {
        let key = context.gateway.signer.verify(&signed_for(context), id).ok_or_else(unknown)?;
        Ok(Self { context: context.clone(), id: id.into(), key, era })
    }

    pub fn store(&self) -> &TaskStore {
        &self.context.gateway.tasks
    }

    /// The task, if the caller could make its call at this endpoint now.
    pub async fn read(&self) -> Result<TaskRecord, RpcError> {
        self.find().await?.ok_or_else(unknown)
    }

    pub async fn find(&self) -> Result<Option<TaskRecord>, RpcError> {
        Ok(self.store().get(&self.key).await.map_err(unavailable)?.filter(|record| self.can_reach(record)))
    }

    pub fn can_reach(&self, record: &TaskRecord) -> bool {
        let view = self.context.view();
        let is_allowed = |tool: &Tool| {
            view.upstreams.iter().any(|upstream| **upstream == tool.upstream)
                && view.allows(&tool.upstream, Some(&tool.name))
        };
        record.era == self.era && record.tool.iter().all(is_allowed)
    }

    /// Changes the task if it is still running, and returns it as it then stands.
    pub async fn change(&self, edit: impl FnMut(&mut TaskRecord)) -> Result<TaskRecord, RpcError> {
        self.store().change(&self.key, edit).await.map_err(unavailable)?.ok_or_else(unknown)
    }

    /// The outcome of a task, unless it is running or was cancelled.
    pub async fn outcome(&self, record: &TaskRecord) -> Result<Option<Answer>, RpcError> {
        if matches!(record.status, Status::Running | Status::Cancelled) {
            return Ok(None);
        }
        let outcome = self.store().outcome(&self.key).await.map_err(unavailable)?.ok_or_else(unknown)?;
        Ok(Some(from_stored(&outcome)))
    }

    /// Stores the answer that `answer_for` has for each open question's key.
    pub async fn answer(&self, answer_for: impl Fn(&str) -> Option<Answer>) -> Result<TaskRecord, RpcError> {
        self.change(|record| {
            for question in record.questions.iter_mut().filter(|question| question.answer.is_none()) {
                question.answer = answer_for(&question.key).as_ref().map(to_stored);
            }
        })
        .await
    }
}

/// Another caller's task must look like one that does not exist.
fn unknown() -> RpcError {
    RpcError::invalid_params("Task not found; it may have expired")
}

/// The client is told nothing about the store.
pub fn unavailable(error: portico_store::Error) -> RpcError {
    tracing::warn!("cannot reach a task in the store: {error}");
    let data = Object::new().with("reason", "store_unavailable").with("retryable", true);
    RpcError::new(code::INTERNAL_ERROR, "Tasks cannot be reached at the moment; try again later")
        .with_data(data)
}

/// Tells the clients of a gateway without authentication apart, which are all one caller.
pub fn anonymous_session(context: &RequestContext) -> Option<String> {
    let session = context.session.as_ref().filter(|_| !context.gateway.config().access.is_required())?;
    Some(session.name().to_owned())
}
