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
    Object, Outcome, Revision, Via, headers, meta,
};
use tokio::time::timeout;

use super::{DELIVERY_TIMEOUT, Link, inbound::Inbound, pending::TaskOf};
use crate::{
    mcp::url_mark,
    transport::{Delivery, Extent, TransportError},
};

/// W3C trace context asks intermediaries to carry headers of at least this length.
const MAX_TRACE_HEADER: usize = 512;

/// A request that has yet to get its id, and the `_meta` and headers that its era needs.
pub struct Outgoing<'a> {
    era: Era,
    method: &'static str,
    params: Object,
    /// The call behind the request, unless the request is the gateway's own.
    call: Option<&'a Call>,
    /// What the call's client may be asked.
    capabilities: Option<Capabilities>,
    /// Whether it asks for a task, or is about one.
    takes_task: bool,
}

impl<'a> Outgoing<'a> {
    pub fn own(era: Era, method: &'static str, params: Object) -> Self {
        Self { era, method, params, call: None, capabilities: None, takes_task: false }
    }

    pub fn for_call(era: Era, call: &'a Call, capabilities: Capabilities) -> Self {
        let own = Self::own(era, call.method.name(), call.params.clone());
        Self { call: Some(call), capabilities: Some(capabilities), ..own }
    }

    /// The same tool call, which the upstream may run as a task.
    pub fn with_task(mut self) -> Self {
        if self.era == Era::Legacy {
            self.params.fill("task", Json::EMPTY);
        }
        Self { takes_task: true, ..self }
    }

    /// A request about the task that a call has made.
    pub fn about_task(
        era: Era,
        call: &'a Call,
        capabilities: Capabilities,
        method: &'static str,
        params: Object,
    ) -> Self {
        Self { era, method, params, call: Some(call), capabilities: Some(capabilities), takes_task: true }
    }

    /// The call, if this is the request that it stands for.
    fn own_call(&self) -> Option<&Call> {
        self.call.filter(|call| call.method.name() == self.method && !call.method.is_about_task())
    }

    fn declared_capabilities(&self, context: &super::LinkContext) -> Json {
        let mut declared = self.capabilities.unwrap_or(context.offer);
        declared.set(Capabilities::TASKS, self.takes_task);
        declared.to_json()
    }

    fn meta(&self, id: u64, context: &super::LinkContext) -> Object {
        let call = self.call;
        let mut own = call.map(|call| call.meta.clone()).unwrap_or_default();
        if self.own_call().is_some_and(|call| call.wants_progress) {
            // Two clients may choose the same token, so the request's id is used instead.
            own.set(meta::PROGRESS_TOKEN, id);
        }
        if self.era == Era::Modern {
            own.set(meta::REVISION, Revision::MODERN.name());
            own.set(meta::CLIENT_CAPABILITIES, self.declared_capabilities(context));
            let info = call.and_then(|call| call.client.info.clone());
            own.set(meta::CLIENT_INFO, info.unwrap_or(meta::IDENTITY));
            // A legacy client gets log messages without asking.
            let unasked = |call: &Call| (call.client.revision.era() == Era::Legacy).then_some(LogLevel::Info);
            if let Some(level) = call.and_then(|call| call.client.log_level.or(unasked(call))) {
                own.set(meta::LOG_LEVEL, Json::of(&level));
            }
        }
        own
    }

    /// The headers repeat the body as it now stands, since the name in it may not be the one that the client sent.
    fn modern_headers(&self) -> HeaderMap {
        let mut mirrored = HeaderMap::new();
        mirrored.insert(headers::REVISION, HeaderValue::from_static(Revision::MODERN.name()));
        mirrored.insert(headers::METHOD, HeaderValue::from_static(self.method));
        if let Some(call @ Call { target: Ok(target), .. }) =
            self.own_call().filter(|call| call.method.takes_input())
        {
            mirrored.insert(headers::NAME, headers::encode(&target.name));
            mirrored.extend(call.param_headers.iter().cloned());
            for mirror in &target.mirrors {
                mirrored.extend(mirror.value(&self.params).map(|value| (mirror.header.clone(), value)));
            }
        } else if let Some(task) = self.params.string("taskId").filter(|_| self.takes_task) {
            mirrored.insert(headers::NAME, headers::encode(&task));
        }
        mirrored
    }
}

/// Repeats the trace context of a request's `_meta` in its HTTP headers.
fn add_trace_headers(headers: &mut HeaderMap, meta: &Object) {
    for name in meta::TRACE_CONTEXT {
        let value = meta.string(name).filter(|value| value.len() <= MAX_TRACE_HEADER);
        if let Some(value) = value.and_then(|value| value.parse().ok()) {
            headers.insert(name, value);
        }
    }
}

/// A request in flight. Dropping it before its end cancels it upstream.
pub struct Exchange {
    pub link: Arc<Link>,
    /// The request's JSON-RPC id on the link.
    pub id: u64,
    delivery: Option<Delivery>,
    /// Where the request is counted as sent. The gateway's own requests have none.
    record: Option<CallRecord>,
    /// Whether a server that turns this request away has stopped speaking the link's era.
    settles_era_doubt: bool,
    cancels_by_message: bool,
}

impl Exchange {
    /// Registers a request on a link and sends it. Over HTTP, it leaves when the exchange is first polled.
    pub fn start(link: &Arc<Link>, outgoing: Outgoing<'_>) -> Result<Self, CallError> {
        let call = outgoing.call;
        let is_admin = call.is_some_and(|call| call.via == Via::Admin) && !link.has_owner();
        let unsent = |reason, detail: &str| link.error(TransportError::unsent(reason, detail));
        let id = link.pending.lock().open(call.map(|call| call.caller.clone()), is_admin);
        let id = id.ok_or_else(|| unsent(FailureReason::Overloaded, "has too many calls in flight"))?;
        let mut exchange = Self {
            link: Arc::clone(link),
            id,
            delivery: None,
            record: None,
            // A server that declares only other lists may refuse to list tools in any way that it likes.
            settles_era_doubt: outgoing.method == ListKind::Tools.method()
                && (link.server().declares("tools", None) || !link.server().declares_any_list()),
            cancels_by_message: false,
        };
        if outgoing.takes_task {
            let task =
                outgoing.own_call().map_or_else(|| TaskOf::named_in(&outgoing.params), |_| TaskOf::Awaited);
            link.pending.lock().set_task(id, task);
        }
        // This check follows the registration, so a link that closes meanwhile either refuses the request or fails it.
        if link.is_closed() {
            let detail = link.cause.get().map_or("has stopped", |cause| &cause.detail);
            return Err(unsent(FailureReason::Disconnected, detail));
        }
        let is_modern_http = outgoing.era == Era::Modern && link.transport.is_streamable();
        let mut headers = if is_modern_http { outgoing.modern_headers() } else { HeaderMap::new() };
        let meta = outgoing.meta(id, &link.context);
        if link.transport.is_streamable() {
            add_trace_headers(&mut headers, &meta);
        }
        let Outgoing { method, mut params, .. } = outgoing;
        params.set_unless_empty("_meta", meta);
        if link.url_position().is_some() {
            url_mark::remove(&mut params);
        }
        tracing::debug!(
            request_id = call.map(|call| tracing::field::display(&call.request_id)),
            upstream = %link.context.upstream, rpc_id = id, method, transport = link.transport.name(),
            "sending a request to the upstream"
        );
        let message = Message::request(id, method, params);
        let sending = link.transport.send(&message, headers, call.map(|call| &call.caller));
        exchange.delivery = sending.map_err(|error| link.error(error))?;
        exchange.record = call.map(|call| call.record.clone()).inspect(CallRecord::add_sent);
        // Over modern HTTP, closing the exchange is the cancellation. A handshake is never cancelled.
        exchange.cancels_by_message = !is_modern_http && link.server.get().is_some();
        Ok(exchange)
    }

    /// Waits for the outcome, and discards the events before it.
    pub async fn outcome(mut self) -> Outcome {
        loop {
            if let Event::Done(outcome) = self.next().await {
                return outcome;
            }
        }
    }

    /// Ends the exchange that a response came by. If that has announced a task, the request still takes events.
    pub fn end_delivery(&mut self) {
        self.delivery = None;
    }

    /// Ends a request that has made a task, of which the upstream need not be told.
    pub fn finish(&mut self) {
        self.link.pending.lock().finish(self.id);
    }

    /// Lets the request run its course with nobody waiting for it.
    pub fn detach(self) {
        // While the program ends there may be no runtime left, and the upstream is being stopped anyway.
        if tokio::runtime::Handle::try_current().is_ok() {
            self.link.context.tasks.clone().spawn(timeout(DELIVERY_TIMEOUT, self.outcome()));
        }
    }

    /// The next event. There is none after [`Event::Done`].
    pub fn next(&mut self) -> impl Future<Output = Event> {
        poll_fn(|cx| self.poll_next(cx))
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        loop {
            // The waker is stored last, or a reply in the request's own exchange would wake the task that has just
            // read it.
            if let Some(event) = self.link.pending.lock().take(self.id) {
                return Poll::Ready(event);
            }
            let delivered =
                self.delivery.as_mut().map_or(Poll::Pending, |delivery| delivery.poll_next_unpin(cx));
            let Poll::Ready(delivered) = delivered else { return self.link.pending.lock().poll(self.id, cx) };
            match delivered {
                Some(Ok(message)) => Inbound { link: &self.link, within: Some(self.id) }.receive(message),
                Some(Err(error)) => self.fail(error),
                None if self.link.transport.is_streamable() => {
                    self.fail(TransportError::sent(FailureReason::BadResponse, "answered without a result"))
                }
                None => self.delivery = None,
            }
        }
    }

    fn fail(&mut self, error: TransportError) {
        self.delivery = None;
        if error.sent {
            self.link.pending.lock().abandon(self.id);
            self.give_up();
        } else if let Some(record) = &self.record {
            record.retract_sent();
        }
        self.link.pending.lock().deliver(self.id, Event::Done(Err(self.link.error(error.clone()))));
        match error.extent {
            // The upstream's other URLs take over, until this one has been connected to again.
            Extent::Message
                if self.link.url_position().is_some() && error.shows_outage(self.link.has_session()) =>
            {
                self.link.close(error)
            }
            Extent::Message => {}
            // One client's odd request must not cost everyone the link. Rereading the tools shows whether the era
            // has changed.
            Extent::EraInDoubt if self.record.is_some() => {
                self.link.observe(|observer| observer.list_changed(ListKind::Tools, None))
            }
            Extent::EraInDoubt if !self.settles_era_doubt => {}
            Extent::EraInDoubt | Extent::Session => self.link.close(error),
        }
    }

    /// Tells the health checks and the upstream that nobody waits for the response.
    fn give_up(&self) {
        self.link.call_abandoned.notify_one();
        if self.cancels_by_message {
            self.link.send_detached(&Message::cancellation(self.id));
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.link.pending.lock().close(self.id) {
            self.give_up();
        }
    }
}
