//! Sorting what an upstream sends.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::abortable;
use portico_protocol::{
    CallError, Caller, Era, Event, FailureReason, Id, Incident, ListKind, Message, Object, Question,
    QuestionKind, Request, RpcError, framing::Frame, meta, printable,
};
use portico_runtime::{Budget, Charge};

use super::{Link, Observer, switchboard::Attribution};
use crate::transport::{TransportError, Unreadable, unpack};

/// One caller can take three quarters of a quota, which is 1,024 of these.
pub(super) const MAX_QUESTIONS: usize = 1365;
/// How often a reply that waits for room looks whether its call is still there.
const LOOK: Duration = Duration::from_millis(100);
const MAX_HELD: usize = 8;
const UNCERTAIN: &str = "more than one caller has used this upstream and it does not say whose call this is; set `instance: per_caller`";

impl Link {
    pub(super) fn observe(&self, act: impl FnOnce(&dyn Observer)) {
        if let Some(observer) = self.context.observer.upgrade() {
            act(&*observer);
        }
    }

    /// Takes a frame from a stream that all calls share.
    pub(super) async fn receive_frame(self: &Arc<Self>, mut frame: Frame) {
        let (mut source, mut charge) = (None, None);
        if let Frame::Whole(bytes) = &mut frame {
            if bytes.len() > Budget::SMALL {
                // It has to be read before it is known whose it is.
                let slot = Arc::new(OnceLock::new());
                *bytes = std::mem::take(bytes).with_charge(Arc::clone(&slot));
                charge = Some((slot, bytes.len()));
            }
            source = Some(Bytes::clone(bytes));
        }
        for message in unpack(frame) {
            if let Ok(Message::Response { id: Some(id), .. }) = &message
                && let Some((id, (slot, bytes))) = id.number().zip(charge.take())
            {
                Box::pin(self.make_room(id, bytes, &slot)).await;
            }
            match message {
                Ok(message) => self.receive(message, None),
                Err(unreadable) => self.receive_unreadable(unreadable, source.as_deref()),
            }
        }
    }

    /// Charges a large reply to its caller, or fails its call. The upstream is not read meanwhile.
    async fn make_room(&self, id: u64, bytes: usize, slot: &OnceLock<Charge>) {
        let Some(caller) = self.board.lock().asker(id).map(|asker| asker.caller.clone()) else { return };
        let abandoned = async {
            while self.board.lock().asker(id).is_some() {
                tokio::time::sleep(LOOK).await;
            }
        };
        tokio::select! {
            room = self.context.budget.replies.wait_for(&caller, bytes) => match room {
                Ok(charge) => drop(slot.set(charge)),
                Err(_) => self.deliver(id, Event::Done(Err(self.failure(TransportError::no_room())))),
            },
            () = abandoned => {}
        }
    }

    fn receive_unreadable(&self, Unreadable { summary, fault }: Unreadable, source: Option<&[u8]>) {
        if let Some(id) = summary.response_id().and_then(Id::number) {
            self.responses.fetch_add(1, Relaxed);
            self.deliver(id, Event::Done(Err(self.failure(fault))));
        } else if let Some(id) = summary.request_id() {
            self.post(&Message::response(
                id.clone(),
                Err(RpcError::invalid_request("The gateway could not read this request")),
            ));
            Incident::ServerRequestDropped.report(&self.context.upstream, "", fault.detail);
        } else if let Some(line) = source {
            self.context.stderr.log(&self.context.upstream, "not MCP", line);
        } else {
            Incident::NotificationDropped.report(&self.context.upstream, "", fault.detail);
        }
    }

    /// Takes a message. `within` is the call in whose HTTP exchange it came.
    pub(super) fn receive(self: &Arc<Self>, message: Message, within: Option<u64>) {
        if matches!(message, Message::Response { .. }) {
            self.responses.fetch_add(1, Relaxed);
        }
        match message {
            Message::Response { id, outcome } => match id.as_ref().map_or(within, Id::number) {
                Some(id) => self.deliver(id, Event::Done(outcome.map_err(CallError::Upstream))),
                None => tracing::warn!(upstream = %self.context.upstream, "a response names no request"),
            },
            Message::Request(request) => self.receive_request(request, within),
            Message::Notification { method, params } => match &*method {
                "notifications/progress" => self
                    .deliver_to(params.get(meta::PROGRESS_TOKEN).and_then(Id::new), Event::Progress(params)),
                "notifications/cancelled" => self.withdraw(params.get("requestId").and_then(Id::new)),
                "notifications/resources/updated" => {
                    self.observe(|observer| observer.resource_updated(self.era(), params))
                }
                "notifications/subscriptions/acknowledged" => {
                    let id = params.object("_meta").and_then(|own| Id::new(own.get(meta::SUBSCRIPTION_ID)?));
                    self.deliver_to(id.or(within.map(Id::from)), Event::Other(method, params));
                }
                "notifications/message" => self.pass_on(&method, Event::Log(params), within),
                _ => match ListKind::ALL.into_iter().find(|kind| method == kind.changed()) {
                    Some(kind) => self.observe(|observer| observer.list_changed(kind, Some(self.era()))),
                    None => self.pass_on(&method, Event::Other(method.clone(), params), within),
                },
            },
        }
    }

    fn deliver(&self, id: u64, event: Event) {
        if !self.board.lock().deliver(id, event) {
            Incident::NotificationDropped.report(
                &self.context.upstream,
                "",
                "a client is not reading its reply",
            );
        }
    }

    fn deliver_to(&self, id: Option<Id>, event: Event) {
        if let Some(id) = id.and_then(|id| id.number()) {
            self.deliver(id, event);
        }
    }

    fn attribute(&self, within: Option<u64>) -> Attribution {
        let board = self.board.lock();
        match (within, &self.context.owner) {
            (None, _) => board.attribute(),
            (Some(id), _) if board.asker(id).is_some() => Attribution::Call(id),
            (Some(_), Some((owner, _))) => Attribution::Caller(owner.clone()),
            (Some(_), None) => Attribution::Nobody,
        }
    }

    /// Hands a notification to the caller whose call raised it, and to no other.
    fn pass_on(&self, method: &str, event: Event, within: Option<u64>) {
        match self.attribute(within) {
            Attribution::Call(id) => self.deliver(id, event),
            Attribution::Caller(caller) => self.observe(|observer| drop(observer.offer(&caller, event))),
            Attribution::Nobody => {
                tracing::debug!(upstream = %self.context.upstream, "nobody to take {}", printable(method, 100))
            }
            Attribution::Uncertain => {
                Incident::NotificationDropped.report(&self.context.upstream, method, UNCERTAIN)
            }
        }
    }

    fn withdraw(&self, id: Option<Id>) {
        match self.era() {
            // A modern server asks nothing, so it is ending one of our requests: a subscription, as a rule.
            Era::Modern => self.deliver_to(
                id,
                Event::Done(Err(
                    self.failure(TransportError::sent(FailureReason::BadResponse, "cancelled the request"))
                )),
            ),
            Era::Legacy => id
                .and_then(|id| self.board.lock().questions.remove(&id))
                .into_iter()
                .for_each(|question| question.abort()),
        }
    }

    fn receive_request(self: &Arc<Self>, Request { id, method, params }: Request, within: Option<u64>) {
        let Some(ask) = QuestionKind::parse(&method) else {
            let outcome =
                if method == "ping" { Ok(Object::new()) } else { Err(RpcError::method_not_found(&method)) };
            return self.post(&Message::response(id, outcome));
        };
        let (question, answered) = Question::new(ask, params);
        let (answered, withdrawal) = abortable(answered);
        let mut charge = self.open_questions.open();
        if !charge.grow(&self.asked_caller(within), 1) {
            Incident::ServerRequestDropped.report(
                &self.context.upstream,
                ask.method(),
                "it has too many questions open",
            );
            return self.post(&Message::response(id, ask.refusal()));
        }
        self.board.lock().questions.insert(id.clone(), withdrawal);

        let call = self.put(question, within).unwrap_or_else(|why| {
            let detail = format_args!("refused: {why}");
            Incident::ServerRequestDropped.report(&self.context.upstream, ask.method(), detail);
            None
        });
        let link = Arc::clone(self);
        tokio::spawn(async move {
            let answer = answered.await;
            drop(charge);
            if let Some(call) = call {
                link.board.lock().question_settled(call);
            }
            if let Ok(answer) = answer {
                link.board.lock().questions.remove(&id);
                link.post(&Message::response(id, answer));
            }
        });
    }

    /// Whom a question counts against. One that is nobody's is about to be refused.
    fn asked_caller(&self, within: Option<u64>) -> Caller {
        let caller = match self.attribute(within) {
            Attribution::Call(id) => self.board.lock().asker(id).map(|asker| asker.caller.clone()),
            Attribution::Caller(caller) => Some(caller),
            Attribution::Nobody | Attribution::Uncertain => None,
        };
        caller.unwrap_or_else(Caller::anonymous)
    }

    /// Puts a question to the right client, and returns the call that it travels with, if any. On an error it has
    /// been dropped, which refuses it.
    fn put(&self, question: Question, within: Option<u64>) -> Result<Option<u64>, &'static str> {
        if !self.context.offer.has(question.needs()) {
            return Err("it was not offered this capability; see `client_capabilities`");
        }
        let mut attribution = self.attribute(within);
        if let (Attribution::Call(id), None) = (&mut attribution, within) {
            *id = self.board.lock().likeliest_to_ask().unwrap_or(*id);
        }
        match attribution {
            // The call itself refuses what its client cannot answer, since its error depends on that.
            Attribution::Call(id) => {
                self.board.lock().question_put(id);
                self.deliver(id, Event::Question(question));
                Ok(Some(id))
            }
            Attribution::Caller(caller) if self.context.owner.is_some() => {
                let observer = self.context.observer.upgrade();
                let Some(Event::Question(question)) =
                    observer.and_then(|observer| observer.offer(&caller, Event::Question(question)))
                else {
                    return Ok(None);
                };
                // Servers ask for roots as they start, when a modern client has no way to be asked yet.
                let held = &mut self.board.lock().held;
                (question.kind == QuestionKind::Roots && held.len() < MAX_HELD)
                    .then(|| held.push(question))
                    .ok_or("its client has no stream open")?;
                Ok(None)
            }
            Attribution::Caller(_) | Attribution::Nobody => {
                Err("it asked outside any call; set `instance: per_caller`")
            }
            Attribution::Uncertain => Err(UNCERTAIN),
        }
    }
}
