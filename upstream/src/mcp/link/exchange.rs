//! One request on a link, from sending it to its last event.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue};
use portico_protocol::{
    Call, CallError, CallRecord, Capabilities, Era, Event, FailureReason, Json, ListKind, LogLevel, Message,
    Object, Outcome, Revision, Target, Via, headers, meta,
};

use super::{Link, switchboard::Asker};
use crate::transport::{Delivery, Extent, TransportError};

/// What W3C trace context asks intermediaries to carry at least.
const MAX_TRACE_HEADER: usize = 512;

/// A request that has yet to get its id and its era's trappings.
pub struct Outgoing<'a> {
    era: Era,
    method: &'static str,
    params: Object,
    /// The call behind it, and what its client may be asked.
    call: Option<(&'a Call, &'a Target, Capabilities)>,
}

impl<'a> Outgoing<'a> {
    pub fn own(era: Era, method: &'static str, params: Object) -> Self {
        Self { era, method, params, call: None }
    }

    pub fn relayed(era: Era, call: &'a Call, target: &'a Target, capabilities: Capabilities) -> Self {
        Self {
            era,
            method: call.method.name(),
            params: call.params.clone(),
            call: Some((call, target, capabilities)),
        }
    }

    fn meta(&self, id: u64, context: &super::Context) -> Object {
        let call = self.call.map(|(call, ..)| call);
        let mut own = call.map(|call| call.meta.clone()).unwrap_or_default();
        if call.is_some_and(|call| call.wants_progress) {
            // Clients choose the same tokens, so the request's id stands in.
            own.set(meta::PROGRESS_TOKEN, id);
        }
        if self.era == Era::Modern {
            own.set(meta::REVISION, Revision::MODERN.name());
            own.set(
                meta::CLIENT_CAPABILITIES,
                self.call.map_or_else(|| context.offer, |(.., capabilities)| capabilities).to_json(),
            );
            own.set(
                meta::CLIENT_INFO,
                call.and_then(|call| call.client.info.clone()).unwrap_or(meta::IDENTITY),
            );
            // A legacy client gets log messages without asking.
            let unasked = |call: &Call| (call.client.revision.era() == Era::Legacy).then_some(LogLevel::Info);
            if let Some(level) = call.and_then(|call| call.client.log_level.or(unasked(call))) {
                own.set(meta::LOG_LEVEL, Json::of(&level));
            }
        }
        own
    }

    /// Built from the body as it now stands, since the name in it may not be the one that the client sent.
    fn modern_headers(&self) -> HeaderMap {
        let mut map = HeaderMap::new();
        map.insert(headers::REVISION, HeaderValue::from_static(Revision::MODERN.name()));
        map.insert(headers::METHOD, HeaderValue::from_static(self.method));
        if let Some((call, target, _)) = self.call.filter(|(call, ..)| call.method.takes_input()) {
            map.insert(headers::NAME, headers::encode(&target.name));
            map.extend(call.param_headers.iter().cloned());
            map.extend(
                target
                    .mirrors
                    .iter()
                    .filter_map(|mirror| Some((mirror.header.clone(), mirror.value(&self.params)?))),
            );
        }
        map
    }
}

impl Link {
    pub fn request(self: &Arc<Self>, outgoing: Outgoing<'_>) -> Result<Exchange, CallError> {
        let asker = outgoing.call.map(|(call, ..)| Asker {
            caller: call.caller.clone(),
            is_admin: call.via == Via::Admin && self.context.owner.is_none(),
        });
        let id = self.board.lock().open(asker);
        let id = id.ok_or_else(|| {
            self.failure(TransportError::unsent(FailureReason::Overloaded, "has too many calls in flight"))
        })?;
        let modern_http = outgoing.era == Era::Modern && self.wire.is_streamable();
        let mut exchange = Exchange {
            link: Arc::clone(self),
            id,
            delivery: None,
            sent: None,
            is_own: outgoing.call.is_none(),
            // A server that declares only other lists may refuse to list tools in any way that it likes.
            tests_link: outgoing.method == ListKind::Tools.method()
                && (self.server().declares("tools", None) || !self.server().declares_any_list()),
            cancels_by_message: false,
        };
        // Checked after registering, so that a link which closes now either refuses the call or fails it.
        if self.is_closed() {
            return Err(self.failure(TransportError::unsent(
                FailureReason::Disconnected,
                self.cause().map_or("has stopped", |cause| &cause.detail),
            )));
        }
        let mut headers = if modern_http { outgoing.modern_headers() } else { HeaderMap::new() };
        let meta = outgoing.meta(id, &self.context);
        for name in meta::TRACE_CONTEXT.into_iter().filter(|_| self.wire.is_streamable()) {
            if let Some(value) = meta
                .string(name)
                .filter(|value| value.len() <= MAX_TRACE_HEADER)
                .and_then(|value| value.parse().ok())
            {
                headers.insert(name, value);
            }
        }
        let Outgoing { method, mut params, call, .. } = outgoing;
        params.set_unless_empty("_meta", meta);
        exchange.delivery = self
            .wire
            .send(&Message::request(id, method, params), headers, call.map(|(call, ..)| &call.caller))
            .map_err(|fault| self.failure(fault))?;
        exchange.sent = call.map(|(call, ..)| call.record.clone()).inspect(CallRecord::add_sent);
        // Over modern HTTP, closing the exchange is the cancellation. A handshake is never cancelled.
        exchange.cancels_by_message = !modern_http && self.server.get().is_some();
        Ok(exchange)
    }
}

/// A request in flight. Dropping it before its end cancels it upstream.
pub struct Exchange {
    link: Arc<Link>,
    id: u64,
    delivery: Option<Delivery>,
    /// Where it is counted, if it is for a call.
    sent: Option<CallRecord>,
    is_own: bool,
    tests_link: bool,
    cancels_by_message: bool,
}

impl Exchange {
    /// The next event. There is none after [`Event::Done`].
    pub async fn next(&mut self) -> Event {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// Skips to the end.
    pub async fn outcome(mut self) -> Outcome {
        loop {
            if let Event::Done(outcome) = self.next().await {
                return outcome;
            }
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        loop {
            // Waiting begins last, or a reply in the call's own exchange would wake the task that has just read it.
            if let Some(event) = self.link.board.lock().take(self.id) {
                return Poll::Ready(event);
            }
            let delivered =
                self.delivery.as_mut().map_or(Poll::Pending, |delivery| delivery.poll_next_unpin(cx));
            let Poll::Ready(delivered) = delivered else { return self.link.board.lock().poll(self.id, cx) };
            match delivered {
                Some(Ok(message)) => self.link.receive(message, Some(self.id)),
                Some(Err(fault)) => self.fail(fault),
                None if self.link.wire.is_streamable() => {
                    self.fail(TransportError::sent(FailureReason::BadResponse, "answered without a result"))
                }
                None => self.delivery = None,
            }
        }
    }

    fn fail(&mut self, fault: TransportError) {
        self.delivery = None;
        if fault.sent {
            self.link.board.lock().abandon(self.id);
            self.link.abandonment.notify_one();
        } else if let Some(sent) = self.sent.take() {
            sent.retract_sent();
        }
        self.link.board.lock().deliver(self.id, Event::Done(Err(self.link.failure(fault.clone()))));
        if fault.sent && self.cancels_by_message {
            self.link.post(&Message::cancellation(self.id));
        }
        match fault.extent {
            Extent::Message => {}
            // One client's odd request must not cost everyone the link: a list of our own settles the doubt.
            Extent::Doubt if !self.is_own => {
                self.link.observe(|observer| observer.list_changed(ListKind::Tools, None))
            }
            Extent::Doubt if !self.tests_link => {}
            Extent::Doubt | Extent::Session => self.link.close(fault),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let unfinished = self.link.board.lock().close(self.id);
        if unfinished {
            self.link.abandonment.notify_one();
        }
        if unfinished && self.cancels_by_message {
            self.link.post(&Message::cancellation(self.id));
        }
    }
}
