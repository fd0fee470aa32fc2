//! Sending a request through the call stack, and turning its reply into messages.

use std::sync::Arc;

use async_stream::stream;
use futures_util::{FutureExt, Stream, StreamExt, stream::SelectAll};
use http::{HeaderMap, HeaderName, HeaderValue};
use portico_protocol::{
    Call, CallError, Capabilities, Client, Era, Event, Json, ListenerId, Message, Method, Object, Outcome,
    Question, Reply, RequestOrigin, Revision, RpcError, Target, View, code, meta, translate,
};
use portico_upstream::{Resolved, rename_apps};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Inbound, Outbound, Peer,
    input::{Continuation, Rounds},
    running::Running,
};

enum Begun {
    Done(Outcome),
    /// The gateway's own result, whose state is sealed already.
    Answered(Object),
    Running(Running),
}

struct Forwarding {
    peer: Peer,
    request: Inbound,
    method: Method,
    is_resolved: bool,
    /// Known once the name has been resolved.
    target: Option<Arc<Target>>,
    /// What the client called the target.
    asked_for: Option<Json>,
    arguments: Option<Json>,
    received: Instant,
}

impl Drop for Forwarding {
    /// A call that is cancelled while its name waits for an upstream has not met the layers yet, and
    /// they have to see every call.
    fn drop(&mut self) {
        if !self.is_resolved {
            let resolved = Resolved {
                target: Err(CallError::Cancelled),
                asked_for: self.request.params.get(self.method.subject()).cloned(),
                direct: true,
            };
            let call =
                new_call(&self.peer, &self.request, self.method, self.peer.view(), resolved, self.received);
            if tokio::runtime::Handle::try_current().is_ok() {
                drop(self.peer.gateway.call(call).now_or_never());
            }
        }
    }
}

pub fn forward(peer: Peer, request: Inbound, method: Method) -> impl Stream<Item = Outbound> {
    let in_flight = peer.gateway.drain.count_call();
    let mut forwarding = Forwarding::new(peer, request, method);
    stream! {
        match forwarding.begin(in_flight).await {
            Begun::Done(outcome) => yield Outbound::One(forwarding.conclude(outcome)),
            Begun::Answered(result) => yield Outbound::One(forwarding.request.response(Ok(result))),
            Begun::Running(running) => {
                let mut messages = forwarding.follow(running).boxed();
                while let Some(message) = messages.next().await {
                    yield Outbound::One(message);
                }
            }
        }
    }
}

/// Calls a tool for a client that takes nothing but the result. Dropping the future cancels the call.
pub async fn call_tool(peer: Peer, name: &str, arguments: Json) -> Outcome {
    let (in_flight, method, client) =
        (peer.gateway.drain.count_call(), Method::CallTool, Client::bare(Revision::LAST_LEGACY));
    let params = Object::new().with("name", name).with("arguments", arguments);
    let mut forwarding = Forwarding::new(peer, Inbound::own(method, params, client), method);
    let mut result = match forwarding.begin(in_flight).await {
        Begun::Done(outcome) => outcome?,
        Begun::Answered(result) => result,
        Begun::Running(mut running) => loop {
            if let Event::Done(outcome) = running.next().await.ok_or(CallError::Cancelled)? {
                break outcome?;
            }
        },
    };
    if let Some(target) = &forwarding.target {
        translate::to_legacy(&mut result, method, target, Revision::LAST_LEGACY);
    }
    Ok(result)
}

/// Subscribes a listener to a resource. It is a call like any other, so that the layers see it.
pub async fn subscribe(
    peer: &Peer,
    request: &Inbound,
    listener: ListenerId,
    uri: Json,
) -> Result<Reply, CallError> {
    let (received, mut params) = (Instant::now(), Object::new().with("uri", uri));
    let (place, view, mut resolved) = peer.enter(request.era(), Method::Subscribe, &mut params).await;
    if let Err(refusal) = &place {
        resolved.target = Err(refusal.clone().into());
    }
    let call = Call {
        params,
        listener: Some(listener),
        ..new_call(peer, request, Method::Subscribe, view, resolved, received)
    };
    peer.gateway.call(call).await
}

/// A call that has yet to get its parameters.
fn new_call(
    peer: &Peer,
    request: &Inbound,
    method: Method,
    view: Arc<View>,
    resolved: Resolved,
    received: Instant,
) -> Call {
    let mut own = request.meta.clone();
    if own.get(meta::TRACE_CONTEXT[0]).is_none() {
        peer.trace_context.iter().for_each(|(key, value)| own.push(key, value.clone()));
    }
    let mut client = request.client.clone();
    if request.era() == Era::Modern && !method.takes_input() {
        client.capabilities = client.capabilities.and(Capabilities::APPS);
    }
    Call {
        asked_for: resolved.asked_for,
        origin: RequestOrigin {
            id: Some(request.id.clone()),
            session: peer.session.as_ref().and_then(|session| session.key.clone()),
            http_version: peer.http_version,
        },
        meta: own,
        received,
        client,
        wants_progress: request.progress_token.is_some(),
        listener: peer.session.as_ref().map(|session| session.listener.id()),
        ..peer.call(view, method, resolved.target)
    }
}

impl Forwarding {
    fn new(peer: Peer, request: Inbound, method: Method) -> Self {
        Self {
            peer,
            request,
            method,
            is_resolved: false,
            target: None,
            asked_for: None,
            arguments: None,
            received: Instant::now(),
        }
    }

    fn rounds(&self) -> Option<Rounds<'_>> {
        let target = self
            .target
            .as_deref()
            .filter(|_| self.request.era() == Era::Modern && self.method.takes_input())?;
        Some(Rounds { peer: &self.peer, method: self.method, target, arguments: self.arguments.as_ref() })
    }

    async fn begin(&mut self, in_flight: TaskTrackerToken) -> Begun {
        let (place, view, resolved) =
            self.peer.enter(self.request.era(), self.method, &mut self.request.params).await;
        let (mut params, direct) = (std::mem::take(&mut self.request.params), resolved.direct);
        (self.is_resolved, self.target, self.arguments) =
            (true, resolved.target.as_ref().ok().cloned(), params.get("arguments").cloned());
        self.asked_for.clone_from(&resolved.asked_for);
        // Tasks are not relayed, and a server that is not asked for one simply answers.
        params.take("task");
        let mut call = Call {
            params,
            ..new_call(&self.peer, &self.request, self.method, view, resolved, self.received)
        };

        if let (Some(headers), Some(target), true) = (&self.peer.param_headers, &self.target, direct) {
            match unexplained_headers(headers, target, &call.params) {
                Ok(headers) => call.param_headers = headers,
                Err(error) => call.target = Err(CallError::Invalid(error)),
            }
        }
        match self
            .rounds()
            .filter(|_| call.target.is_ok())
            .map(|rounds| rounds.continuation(&mut call.params))
        {
            Some(Ok(Continuation::Call)) => {}
            Some(Ok(Continuation::Resume(running))) => return Begun::Running(running),
            Some(Ok(Continuation::Result(result))) => return Begun::Answered(result),
            Some(Err(error)) => call.target = Err(CallError::Invalid(error)),
            // State that has not been checked must not reach an upstream.
            None => drop((call.params.take("requestState"), call.params.take("inputResponses"))),
        }
        // Only now, since the answer to a parked call goes on in the place which that call holds.
        if let Err(refusal) = &place {
            call.target = Err(refusal.clone().into());
        }
        match self.peer.gateway.call(call).await {
            Ok(Reply::Result(result)) => Begun::Done(Ok(result)),
            Ok(Reply::Stream(events)) => {
                Begun::Running(Running::new(events.inspect(move |_| _ = &place).boxed(), in_flight))
            }
            Err(error) => Begun::Done(Err(error)),
        }
    }

    fn follow(self, mut running: Running) -> impl Stream<Item = Message> {
        stream! {
            let mut questions = SelectAll::new();
            loop {
                let event = tokio::select! {
                    biased;
                    Some(message) = questions.next(), if !questions.is_empty() => Err(message),
                    event = running.next() => Ok(event),
                };
                match event {
                    Err(message) => yield message,
                    Ok(Some(Event::Question(question))) => match (self.rounds(), &self.peer.session) {
                        (Some(rounds), _) => match rounds.park(running, question) {
                            Ok(result) => break yield self.request.response(Ok(result)),
                            Err(unparked) => running = unparked,
                        },
                        (None, Some(session)) => questions.push(session.ask(question)),
                        (None, None) => drop::<Question>(question),
                    },
                    Ok(Some(Event::Done(outcome))) => {
                        if let Some(session) = self.peer.session.clone().filter(|_| !questions.is_empty()) {
                            // It was only a guess that this call raised them, so they stay open.
                            tokio::spawn(questions.map(move |withdrawal| session.listener.notify(withdrawal)).count());
                        }
                        break yield self.conclude(outcome);
                    }
                    Ok(Some(event)) => {
                        if let Some(message) = self.notification(event) {
                            yield message;
                        }
                    }
                    Ok(None) => break yield self.request.response(Err(RpcError::new(code::INTERNAL_ERROR, "The call ended without a result"))),
                }
            }
        }
    }

    fn notification(&self, event: Event) -> Option<Message> {
        match event {
            Event::Progress(params) => Some(Message::notification(
                "notifications/progress",
                params.with(meta::PROGRESS_TOKEN, self.request.progress_token.clone()?),
            )),
            Event::Log(params) => self
                .request
                .client
                .wants_log(&params)
                .then(|| Message::notification("notifications/message", params)),
            Event::Other(method, _)
                if self.request.era() == Era::Modern && method == "notifications/elicitation/complete" =>
            {
                None
            }
            Event::Other(method, params) => Some(Message::Notification { method, params }),
            _ => None,
        }
    }

    fn conclude(&self, mut outcome: Outcome) -> Message {
        let era = self.request.era();
        if let Some(rounds) = self.rounds() {
            outcome = rounds.conclude(outcome, self.request.client.capabilities);
        }
        if let (Ok(result), Some(target)) = (&mut outcome, &self.target) {
            self.adapt(result, target);
        }
        self.request.response(outcome.map_err(|error| error.into_rpc(era)))
    }

    /// Makes an upstream's result right for this client, at this endpoint.
    fn adapt(&self, result: &mut Object, target: &Target) {
        let (gateway, era) = (&self.peer.gateway, self.request.era());
        rename_apps(&self.peer.lookup(era), target, self.asked_for.as_ref(), result);
        translate::remove_null_members(result);
        if self.method == Method::CallTool {
            translate::fill_content(result);
        }
        // An upstream does not know of the gateway's authentication, which a shared cache would bypass.
        if result.get("cacheScope").is_some() && gateway.current().config.access.is_required() {
            result.set("cacheScope", "private");
        }
        match era {
            Era::Legacy => translate::to_legacy(result, self.method, target, self.request.client.revision),
            Era::Modern if self.method == Method::ReadResource && !translate::asks_for_input(result) => {
                translate::fill_cache_fields(result);
            }
            Era::Modern => {}
        }
    }
}

/// Checks the headers that repeat arguments, and returns the ones that the tool's schema does not explain.
fn unexplained_headers(
    headers: &HeaderMap,
    target: &Target,
    params: &Object,
) -> Result<Vec<(HeaderName, HeaderValue)>, RpcError> {
    for mirror in &target.mirrors {
        let mut values = headers.get_all(&mirror.header).iter();
        if !mirror.agrees(values.next(), params) || values.next().is_some() {
            return Err(RpcError::new(
                code::HEADER_MISMATCH,
                format_args!("The header {} is missing or does not match its argument", mirror.header),
            ));
        }
    }
    let others =
        headers.iter().filter(|(name, _)| target.mirrors.iter().all(|mirror| mirror.header != *name));
    Ok(others.map(|(name, value)| (name.clone(), value.clone())).collect())
}
