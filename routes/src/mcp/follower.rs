//! Turns the events of a running call into messages for its client.

use futures_util::{
    StreamExt,
    stream::{BoxStream, SelectAll},
};
use portico_protocol::{Event, Message, Question, RpcError, code};
use tracing::debug;

use super::client_call::ClientCall;
use crate::{context::RequestContext, running::RunningCall};

const NO_RESULT: &str = "The call ended without a result";

pub struct Follower<'a> {
    /// The questions that have been put to a legacy client.
    questions: SelectAll<BoxStream<'static, Message>>,
    /// This is `None` once the response has been made.
    running: Option<RunningCall>,
    call: &'a ClientCall,
}

impl<'a> Follower<'a> {
    pub fn new(call: &'a ClientCall, running: RunningCall) -> Self {
        Self { questions: SelectAll::new(), running: Some(running), call }
    }

    /// The call, unless it has ended or is parked.
    pub fn into_running(self) -> Option<RunningCall> {
        self.running
    }

    /// The next message. There is none after the response, nor once there is a task that the client can be given.
    pub async fn next(&mut self) -> Option<Message> {
        loop {
            let running = self.running.as_mut()?;
            let message = tokio::select! {
                biased;
                Some(message) = self.questions.next(), if !self.questions.is_empty() => Some(message),
                event = running.next() => match event {
                    Some(task @ Event::Task(_)) if self.call.takes_task => {
                        running.put_back(task);
                        return None;
                    }
                    event => self.message_for(event),
                },
            };
            if message.is_some() {
                return message;
            }
        }
    }

    fn message_for(&mut self, event: Option<Event>) -> Option<Message> {
        let response = match event {
            Some(Event::Question(question)) => return self.ask(question),
            Some(Event::Done(outcome)) => {
                let session = self.call.context.session.clone();
                if let Some(session) = session.filter(|_| !self.questions.is_empty()) {
                    // A legacy upstream does not say which call a question is for, so another may still need these.
                    let questions = std::mem::take(&mut self.questions);
                    tokio::spawn(questions.map(move |message| session.listener.notify(message)).count());
                }
                self.call.conclude(outcome)
            }
            Some(event) => return self.call.notification(event),
            None => self.call.respond(Err(RpcError::new(code::INTERNAL_ERROR, NO_RESULT))),
        };
        self.running = None;
        Some(response)
    }

    /// Sends a legacy client a request. For a modern one, parks the call and returns the response that asks.
    fn ask(&mut self, question: Question) -> Option<Message> {
        let RequestContext { request_id, session, .. } = &self.call.context;
        debug!(%request_id, method = question.kind.method(), "the upstream has a question for the client");
        match self.call.rounds() {
            Some(rounds) => match rounds.park(self.running.take()?, question) {
                Ok(result) => return Some(self.call.respond(Ok(result))),
                Err(running) => self.running = Some(running),
            },
            None => self.questions.extend(session.as_ref().map(|session| session.ask(question))),
        }
        None
    }
}
