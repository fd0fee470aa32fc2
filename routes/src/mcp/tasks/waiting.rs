//! Requests that stay open while a task runs: a legacy `tasks/result`, and a modern listener's `taskIds`.

use std::{collections::HashMap, pin::pin};

use futures_util::{
    FutureExt, Stream, StreamExt,
    future::{AbortHandle, Abortable, BoxFuture, abortable},
    stream::{self, BoxStream, FuturesUnordered, SelectAll},
};
use portico_protocol::{Answer, CallError, Era, Message, Object, Question, RpcError, code};

use super::{handle::TaskHandle, lifecycle::read_and_resume, wire};
use crate::{
    admission::admit,
    task_store::record::{TaskRecord, object_in},
};

/// A task as it stands and then after each change, up to its end or an error.
type States = BoxStream<'static, Result<TaskRecord, RpcError>>;

/// The wait counts against `max_calls`.
fn states(task: &TaskHandle, era: Era) -> Result<States, RpcError> {
    let admission =
        admit(&task.context, None).map_err(|exceeded| CallError::Limited(exceeded).into_rpc(era))?;
    let watch = task.store().watchers.watch(&task.key);
    let states = stream::unfold(Some((task.clone(), watch, None)), |state| async move {
        let (task, mut watch, last): (_, _, Option<TaskRecord>) = state?;
        loop {
            if last.is_some() {
                watch.changed().await;
            }
            match read_and_resume(&task).await {
                Ok(record) if last.as_ref() == Some(&record) => {}
                Ok(record) if record.is_running() => {
                    return Some((Ok(record.clone()), Some((task, watch, Some(record)))));
                }
                end => return Some((end, None)),
            }
        }
    });
    Ok(states.inspect(move |_| _ = &admission).boxed())
}

/// The parameters of each `notifications/tasks` about a task.
pub fn notifications(task: TaskHandle) -> Result<impl Stream<Item = Object>, RpcError> {
    Ok(states(&task, Era::Modern)?.filter_map(move |record| {
        let task = task.clone();
        async move {
            let record = record.ok()?;
            Some(wire::detailed(&task.id, &record, task.outcome(&record).await.ok()?))
        }
    }))
}

/// A legacy client's wait for an outcome, during which it is asked the task's questions.
pub struct ResultWait {
    task: TaskHandle,
    states: States,
    /// The means to withdraw each question that has been asked, by its key.
    asked: HashMap<String, AbortHandle>,
    answers: FuturesUnordered<Abortable<BoxFuture<'static, (String, Answer)>>>,
    messages: SelectAll<BoxStream<'static, Message>>,
}

pub enum Step {
    Send(Message),
    Respond(Answer),
}

impl ResultWait {
    pub fn new(task: TaskHandle) -> Result<Self, RpcError> {
        let states = states(&task, Era::Legacy)?;
        Ok(Self {
            task,
            states,
            asked: HashMap::new(),
            answers: FuturesUnordered::new(),
            messages: SelectAll::new(),
        })
    }

    pub async fn next(&mut self) -> Step {
        self.advance().await.unwrap_or_else(|error| Step::Respond(Err(error)))
    }

    async fn advance(&mut self) -> Result<Step, RpcError> {
        let mut ended = pin!(self.task.context.stream_end());
        loop {
            tokio::select! {
                biased;
                // This comes first, since the end of a session refuses its questions, which another may still answer.
                () = &mut ended => return Err(interrupted()),
                Some(message) = self.messages.next() => return Ok(Step::Send(message)),
                Some(answer) = self.answers.next() => if let Ok((key, answer)) = answer {
                    self.task.answer(|open| (open == key).then(|| answer.clone())).await?;
                },
                record = self.states.next() => match record.ok_or_else(interrupted)?? {
                    record if record.is_running() => self.ask(&record),
                    record => return Ok(Step::Respond(result_of(&self.task, &record).await)),
                },
            }
        }
    }

    fn ask(&mut self, record: &TaskRecord) {
        let is_open = |key: &String| record.open_questions().any(|question| question.key == *key);
        self.asked.extract_if(|key, _| !is_open(key)).for_each(|(_, question)| question.abort());
        let context = &self.task.context;
        let Some(session) = context.session.as_ref().filter(|_| context.takes_streams) else { return };
        for stored in record.open_questions() {
            if self.asked.contains_key(&stored.key) {
                continue;
            }
            let mut params = object_in(&stored.params);
            wire::relate(&mut params, &self.task.id);
            let (question, answer) = Question::new(stored.kind, params);
            let key = stored.key.clone();
            let (answer, withdrawal) = abortable(answer.map(|answer| (key, answer)).boxed());
            self.asked.insert(stored.key.clone(), withdrawal);
            self.answers.push(answer);
            self.messages.push(session.ask(question));
        }
    }
}

async fn result_of(task: &TaskHandle, record: &TaskRecord) -> Answer {
    let cancelled = || RpcError::new(code::INTERNAL_ERROR, "The task is cancelled");
    let mut result = task.outcome(record).await?.ok_or_else(cancelled)??;
    wire::relate(&mut result, &task.id);
    Ok(result)
}

fn interrupted() -> RpcError {
    let data = Object::new().with("reason", "interrupted").with("retryable", true);
    RpcError::new(code::INTERNAL_ERROR, "The wait has ended, but the task has not; ask for its result again")
        .with_data(data)
}
