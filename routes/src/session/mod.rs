//! The live state of one client: its requests in flight, its open questions and its notifications.

mod connection;
mod table;

use std::{
    collections::HashMap,
    future::ready,
    sync::{Arc, OnceLock, atomic::AtomicU32},
    task::{Poll, ready},
};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll, abortable},
};
use parking_lot::Mutex;
use portico_protocol::{
    Answer, Event, Id, Message, Object, Question, QuestionKind, RpcError, random_id,
    server::{InFlight, Outbound},
    translate,
};
use portico_upstream::{Listener, Notice};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub use self::{
    connection::Connection,
    table::{SessionError, SessionTable},
};

const MAX_IN_FLIGHT: usize = 4096;

/// All that a request causes to be sent, ending in its response unless it is cancelled.
pub type Replies = BoxStream<'static, Outbound>;

pub fn one_reply(message: Message) -> Replies {
    stream::iter([Outbound::One(message)]).boxed()
}

pub struct Session {
    pub listener: Arc<Listener>,
    /// The name by which all replicas know the session. A session that is tied to one connection has none.
    pub key: Option<Arc<str>>,
    connection_name: OnceLock<Box<str>>,
    /// Cancelled when the client can send nothing more: its streams end and its questions are refused.
    pub ended: CancellationToken,
    /// How many sweeps of the [`SessionTable`] have passed since the session was last used.
    idle_sweeps: AtomicU32,
    state: Mutex<State>,
}

struct State {
    in_flight: InFlight,
    questions: HashMap<u64, oneshot::Sender<Answer>>,
    last_question: u64,
    /// Ends the notification stream that is open now.
    stream: CancellationToken,
}

/// A question that has been put to a legacy client.
struct OpenQuestion {
    session: Arc<Session>,
    id: u64,
}

impl OpenQuestion {
    /// Passes the client's answer on. If none comes, returns the cancellation that the client must be sent.
    async fn settle(self, question: Question, answered: oneshot::Receiver<Answer>) -> Option<Message> {
        let answer = tokio::select! {
            biased;
            answer = answered => answer.ok(),
            () = question.settled() => None,
            () = self.session.ended.cancelled() => None,
            () = tokio::time::sleep(Question::ANSWER_TIMEOUT) => None,
        };
        let Some(answer) = answer else {
            self.session.take_question(&self.id.into());
            return Some(Message::cancellation(self.id));
        };
        question.answer(answer);
        None
    }
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        if self.session.state.lock().questions.remove(&self.id).is_some() {
            // The stream that carried the question is gone, and the client still has a dialog open.
            self.session.listener.notify(Message::cancellation(self.id));
        }
    }
}

impl Session {
    pub fn new(listener: Arc<Listener>, key: Option<Arc<str>>, ended: CancellationToken) -> Arc<Self> {
        let state = State {
            in_flight: InFlight::default(),
            questions: HashMap::new(),
            // An answer to a question from before a restart, or from another replica, must not match an id here.
            last_question: fastrand::u64(..1 << 30),
            stream: CancellationToken::new(),
        };
        Arc::new(Self {
            listener,
            key,
            connection_name: OnceLock::new(),
            ended,
            idle_sweeps: AtomicU32::new(0),
            state: Mutex::new(state),
        })
    }

    /// A name that no other session has, in any process.
    pub fn name(&self) -> &str {
        self.key.as_deref().unwrap_or_else(|| self.connection_name.get_or_init(|| random_id().into()))
    }

    /// Makes a request's replies cancellable by its id.
    pub fn track(self: Arc<Self>, id: Id, replies: Replies) -> Replies {
        let (replies, abort) = abortable(replies);
        let inserted = self.state.lock().in_flight.insert(id, abort, MAX_IN_FLIGHT);
        // The request is forgotten when the stream of its replies is dropped.
        match inserted.map(|key| scopeguard::guard(key, move |key| self.state.lock().in_flight.remove(key))) {
            Ok(guard) => replies.inspect(move |_| _ = &guard).boxed(),
            Err(id) => {
                let why = format!("A client may have {MAX_IN_FLIGHT} requests in flight at most");
                one_reply(Message::response(id, Err(RpcError::invalid_request(why))))
            }
        }
    }

    pub fn cancel(&self, id: &Id) {
        self.state.lock().in_flight.cancel(id);
    }

    pub fn count_in_flight(&self, id: &Id) -> usize {
        self.state.lock().in_flight.count(id)
    }

    /// Ends the session and cancels its requests.
    pub fn terminate(&self) {
        self.ended.cancel();
        self.state.lock().in_flight.cancel_all();
    }

    /// The request that puts a question to a legacy client, followed by a cancellation if it is withdrawn.
    pub fn ask(self: &Arc<Self>, question: Question) -> BoxStream<'static, Message> {
        let (sender, answered) = oneshot::channel();
        let mut state = self.state.lock();
        state.last_question += 1;
        let open = OpenQuestion { session: Arc::clone(self), id: state.last_question };
        state.questions.insert(open.id, sender);
        drop(state);

        let mut params = question.params.clone();
        if question.kind == QuestionKind::Elicitation && params.string("mode").as_deref() == Some("url") {
            params.fill("elicitationId", random_id().into());
        }
        if question.kind == QuestionKind::Sampling {
            translate::sampling_to_legacy(&mut params, self.listener.client().revision);
        }
        let request = Message::request(open.id, question.kind.method(), params);
        stream::iter([request]).chain(stream::once(open.settle(question, answered)).filter_map(ready)).boxed()
    }

    pub fn awaits_answer(&self, id: &Id) -> bool {
        id.number().is_some_and(|id| self.state.lock().questions.contains_key(&id))
    }

    /// Removes an open question, and returns where its answer goes. Dropping that refuses the question.
    pub fn take_question(&self, id: &Id) -> Option<oneshot::Sender<Answer>> {
        self.state.lock().questions.remove(&id.number()?)
    }

    /// The messages that belong to no request. Opening a second stream ends the first, which is most
    /// likely a connection that died unnoticed.
    pub fn open_stream(self: &Arc<Self>) -> Replies {
        let replaced = self.ended.child_token();
        std::mem::replace(&mut self.state.lock().stream, replaced.clone()).cancel();
        let session = Arc::clone(self);
        let mut notices = self.listener.notices().boxed();
        let mut questions = SelectAll::new();
        let messages = stream::poll_fn(move |cx| {
            loop {
                if let Poll::Ready(Some(message)) = questions.poll_next_unpin(cx) {
                    return Poll::Ready(Some(Some(message)));
                }
                match ready!(notices.poll_next_unpin(cx)) {
                    Some(Notice::Event(Event::Question(question))) => questions.push(session.ask(question)),
                    notice => return Poll::Ready(notice.map(notification)),
                }
            }
        });
        messages.filter_map(ready).map(Outbound::One).take_until(replaced.cancelled_owned()).boxed()
    }

    /// The notifications of the list changes that its stream has yet to send, which that then leaves out.
    pub fn take_list_changes(&self) -> impl Iterator<Item = Outbound> + use<> {
        self.listener.take_list_changes().into_iter().filter_map(notification).map(Outbound::One)
    }

    pub fn close_stream(&self) {
        self.state.lock().stream.cancel();
    }
}

fn notification(notice: Notice) -> Option<Message> {
    Some(match notice {
        Notice::ListChanged(kind) => Message::notification(kind.changed(), Object::new()),
        Notice::ResourceUpdated(params) => Message::notification("notifications/resources/updated", params),
        Notice::Event(Event::Log(params)) => Message::notification("notifications/message", params),
        Notice::Event(Event::Other(method, params)) => Message::Notification { method, params },
        Notice::Event(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use portico_protocol::{Client, Revision};

    use super::*;
    use crate::mcp::{new_session, tests::context};

    #[tokio::test]
    async fn a_request_past_the_cap_is_refused_until_another_ends() {
        let session = new_session(&context(), Client::bare(Revision::LAST_LEGACY), None);
        let begin = || Arc::clone(&session).track(1.into(), stream::pending().boxed());
        let mut in_flight: Vec<_> = (0..4096).map(|_| begin()).collect();
        assert!(in_flight.iter_mut().all(|replies| replies.next().now_or_never().is_none()));
        assert!(matches!(
            begin().next().now_or_never().flatten(),
            Some(Outbound::One(Message::Response { outcome: Err(error), .. })) if error.code() == -32600
        ));
        in_flight.pop();
        assert!(begin().next().now_or_never().is_none());
    }
}
