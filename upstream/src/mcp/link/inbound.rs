//! Sorting what an upstream sends: responses, notifications and requests.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use portico_protocol::{
    CallError, Era, Event, FailureReason, Id, ListKind, Message, Object, QuestionKind, Request, RpcError,
    framing::Frame, meta, printable,
};
use portico_runtime::{Budget, Charge};
use portico_telemetry::Incident;

use super::{
    Link,
    pending::{Attribution, TaskOf},
    questions,
};
use crate::{
    mcp::task_messages::STATUS_CHANGED,
    transport::{TransportError, Unreadable, unpack},
};

/// How often a reply that waits for room in `buffer_limit` checks that its call is still there.
const CALL_POLL_INTERVAL: Duration = Duration::from_millis(100);
pub const UNCERTAIN_CALLER: &str = "more than one caller has used this upstream and it does not say whose call this is; set `instance: per_caller`";

/// One way by which messages arrive on a link.
#[derive(Clone, Copy)]
pub struct Inbound<'a> {
    pub link: &'a Arc<Link>,
    /// The request in whose HTTP exchange they come, or `None` for a stream that all requests share.
    pub within: Option<u64>,
}

impl<'a> Inbound<'a> {
    /// Takes a frame from a stream that all requests share.
    pub async fn receive_frame(link: &'a Arc<Link>, mut frame: Frame) {
        let inbound = Self { link, within: None };
        let mut line = None;
        let mut uncharged = None;
        if let Frame::Whole(bytes) = &mut frame {
            if bytes.len() > Budget::SMALL {
                // The frame has to be parsed before it is known who pays for it, so its charge is filled in later.
                let slot = Arc::new(OnceLock::new());
                *bytes = std::mem::take(bytes).with_charge(Arc::clone(&slot));
                uncharged = Some((slot, bytes.len()));
            }
            line = Some(Bytes::clone(bytes));
        }
        for message in unpack(frame) {
            if let Ok(Message::Response { id: Some(id), .. }) = &message
                && let Some((id, (slot, bytes))) = id.number().zip(uncharged.take())
            {
                Box::pin(inbound.charge_reply(id, bytes, &slot)).await;
            }
            match message {
                Ok(message) => inbound.receive(message),
                Err(unreadable) => inbound.receive_unreadable(unreadable, line.as_deref()),
            }
        }
    }

    /// Charges a large reply to its caller, or fails its call. The upstream is not read meanwhile.
    async fn charge_reply(self, id: u64, bytes: usize, slot: &OnceLock<Charge>) {
        let link = self.link;
        let Some(caller) = link.pending.lock().caller(id).cloned() else { return };
        let abandoned = async {
            while link.pending.lock().caller(id).is_some() {
                tokio::time::sleep(CALL_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            charge = link.context.budget.replies.wait_for(&caller, bytes) => match charge {
                Ok(charge) => drop(slot.set(charge)),
                Err(_) => self.fail(Some(id), TransportError::buffer_full()),
            },
            () = abandoned => {}
        }
    }

    fn receive_unreadable(self, Unreadable { summary, error }: Unreadable, line: Option<&[u8]>) {
        let upstream = &self.link.context.upstream;
        if let Some(id) = summary.response_id().and_then(Id::number) {
            self.link.pending.lock().respond(id, Err(self.link.error(error)));
        } else if let Some(id) = summary.request_id() {
            let unreadable = RpcError::invalid_request("The gateway could not read this request");
            self.link.send_detached(&Message::response(id.clone(), Err(unreadable)));
            Incident::ServerRequestDropped.report(upstream, "", error);
        } else if let Some(line) = line {
            self.link.context.stderr.log(upstream, "not MCP", line);
        } else {
            Incident::NotificationDropped.report(upstream, "", error);
        }
    }

    pub fn receive(self, message: Message) {
        let Self { link, within } = self;
        match message {
            Message::Response { id, outcome } => match id.as_ref().map_or(within, Id::number) {
                Some(id) => link.pending.lock().respond(id, outcome.map_err(CallError::Upstream)),
                None => {
                    link.pending.lock().responses += 1;
                    tracing::warn!(upstream = %link.context.upstream, "a response names no request");
                }
            },
            Message::Request(Request { id, method, params }) => match QuestionKind::parse(&method) {
                Some(kind) => {
                    let within = self.for_related_task(&params).within;
                    questions::receive(link, id, kind, params, within);
                }
                None if method == "ping" => link.send_detached(&Message::response(id, Ok(Object::new()))),
                None => link.send_detached(&Message::response(id, Err(RpcError::method_not_found(&method)))),
            },
            Message::Notification { method, params } => match &*method {
                "notifications/progress" => {
                    let id = params.get(meta::PROGRESS_TOKEN).and_then(Id::new);
                    self.deliver(id.and_then(|id| id.number()), Event::Progress(params));
                }
                "notifications/cancelled" => self.cancel(&params),
                "notifications/resources/updated" => {
                    link.observe(|observer| observer.resource_updated(link.era(), params));
                }
                "notifications/subscriptions/acknowledged" => {
                    let id = params.object("_meta").and_then(|own| Id::new(own.get(meta::SUBSCRIPTION_ID)?));
                    self.deliver(id.as_ref().map_or(within, Id::number), Event::Other(method, params));
                }
                "notifications/message" => {
                    self.for_related_task(&params).pass_on(&method, Event::Log(params))
                }
                // These hold the upstream's own id for a task, so they go only to the call that follows it.
                STATUS_CHANGED | "notifications/tasks" => {
                    let id = link.pending.lock().request_of_task(&TaskOf::named_in(&params), within);
                    self.deliver(id, Event::Other(STATUS_CHANGED.into(), Object::new()));
                }
                _ => match ListKind::ALL.into_iter().find(|kind| method == kind.changed()) {
                    Some(kind) => link.observe(|observer| observer.list_changed(kind, Some(link.era()))),
                    None => {
                        self.for_related_task(&params).pass_on(&method, Event::Other(method.clone(), params))
                    }
                },
            },
        }
    }

    /// A message that names its task says whose it is, whichever stream it came on.
    fn for_related_task(self, params: &Object) -> Self {
        let Some(task) = params.object("_meta").and_then(|own| own.object(meta::RELATED_TASK)) else {
            return self;
        };
        let request = self.link.pending.lock().request_of_task(&TaskOf::named_in(&task), self.within);
        Self { within: request.or(self.within), ..self }
    }

    fn deliver(self, id: Option<u64>, event: Event) {
        if id.is_some_and(|id| !self.link.pending.lock().deliver(id, event)) {
            let upstream = &self.link.context.upstream;
            Incident::NotificationDropped.report(upstream, "", "a client is not reading its reply");
        }
    }

    fn fail(self, id: Option<u64>, error: TransportError) {
        self.deliver(id, Event::Done(Err(self.link.error(error))));
    }

    /// Hands a notification to the caller whose call raised it, and to no other.
    fn pass_on(self, method: &str, event: Event) {
        let upstream = &self.link.context.upstream;
        let attribution = self.link.pending.lock().attribute(self.within);
        match attribution {
            Attribution::Call(id) => self.deliver(Some(id), event),
            Attribution::Caller(caller) => self.link.observe(|observer| drop(observer.offer(&caller, event))),
            Attribution::Nobody => tracing::debug!(%upstream, "nobody to take {}", printable(method, 100)),
            Attribution::Uncertain => {
                Incident::NotificationDropped.report(upstream, method, UNCERTAIN_CALLER)
            }
        }
    }

    fn cancel(self, params: &Object) {
        let Some(id) = params.get("requestId").and_then(Id::new) else { return };
        match self.link.era() {
            Era::Legacy => self.link.questions.withdraw(&id),
            // A modern server sends no requests, so it is ending one of the gateway's, most often a subscription.
            Era::Modern => {
                let error = TransportError::sent(FailureReason::BadResponse, "cancelled the request");
                self.fail(id.number(), error);
            }
        }
    }
}
