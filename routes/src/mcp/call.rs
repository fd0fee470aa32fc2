//! Sending a request through the call stack, and turning its reply into messages.

use std::sync::Arc;

use async_stream::stream;
use futures_util::{
    FutureExt, StreamExt,
    stream::{BoxStream, SelectAll, once},
};
use http::{HeaderMap, HeaderName, HeaderValue};
use portico_protocol::{
    Answer, Call, CallError, Capabilities, Client, Era, Event, Json, ListenerId, Message, Method, Object,
    Outcome, Question, Reply, Revision, RpcError, Target, Via, View, code, meta,
    server::{ClientRequest, Outbound},
    translate,
};
use portico_upstream::{Resolved, rename_apps};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::debug;

use super::{
    confirm_elicitation::{self, Asked, Dialog},
    connect_elicitation::{self, Retry},
    input::{Rounds, Started},
    respond,
};
use crate::{
    admission::{resolve_and_admit, unresolved},
    connect_link::with_link,
    context::RequestContext,
    error::reason,
    gateway::Gateway,
    running::RunningCall,
    session::{Replies, one_reply},
};

const NO_RESULT: &str = "The call ended without a result";
/// A person is asked again if an identical call has used up their yes, but not for ever.
const MAX_DIALOGS: u8 = 3;

/// Sends a request through the stack, and yields all that its client is to be sent.
pub fn forward(context: RequestContext, mut request: ClientRequest, method: Method) -> Replies {
    if let Some(asked) = Asked::of(&context, &request) {
        let replies = async move {
            match asked.record(&context, &mut request.params).await {
                Ok(()) => send(ClientCall::new(context, request, method)),
                Err(error) => one_reply(respond(&context, &request, Err(error))),
            }
        };
        return once(replies).flatten().boxed();
    }
    let Some(retry) = Retry::of(&context, &request) else {
        return send(ClientCall::new(context, request, method));
    };
    let replies = async move {
        if let Some(result) = retry.wait(&context, &mut request.params).await {
            return one_reply(respond(&context, &request, Ok(result)));
        }
        let mut call = ClientCall::new(context, request, method);
        call.was_asked_to_connect = true;
        send(call)
    };
    once(replies).flatten().boxed()
}

fn send(mut call: ClientCall) -> Replies {
    let in_flight = call.context.gateway.drain.count_call();
    let params = call.params_to_repeat();
    Box::pin(stream! {
        match call.start(in_flight).await {
            Started::Done(outcome) if confirm_elicitation::pending_in(&outcome).is_some() => {
                for await reply in confirm(call, params, outcome) {
                    yield reply;
                }
            }
            Started::Done(outcome) => yield Outbound::One(call.conclude(outcome)),
            Started::Answered(result) => yield Outbound::One(call.respond(Ok(result))),
            Started::Running(running) => {
                let mut follower = Follower { questions: SelectAll::new(), running: Some(running), call: &call };
                while let Some(message) = follower.next().await {
                    yield Outbound::One(message);
                }
            }
        }
    })
}

/// Asks for the confirmation that a call was refused for, if its client can be asked. A modern one then repeats the call
/// itself. For a legacy one, the gateway does so with `params`.
fn confirm(mut call: ClientCall, params: Option<Object>, refused: Outcome) -> Replies {
    let can_ask = confirm_elicitation::can_ask(&call.context, &call.request, call.method);
    let pending = confirm_elicitation::pending_in(&refused).filter(|_| can_ask);
    if let Some(pending) = pending.filter(|_| call.request.era() == Era::Modern) {
        return one_reply(call.respond(Ok(Asked::input_required(&call.context, pending))));
    }
    let open = |(params, pending)| Some((params, Dialog::open(&call.context, pending)?));
    let Some((params, mut dialog)) = params.zip(pending).and_then(open) else {
        return one_reply(call.conclude(refused));
    };
    call.request.params = params;
    Box::pin(stream! {
        while let Some(message) = dialog.next_message().await {
            yield Outbound::One(message);
        }
        let rest = match dialog.record(&call.context).await {
            Ok(true) => send(call.again()),
            Ok(false) => one_reply(call.conclude(refused)),
            Err(error) => one_reply(call.respond(Err(error))),
        };
        for await reply in rest {
            yield reply;
        }
    })
}

/// Calls a tool for a client that takes nothing but the result. Dropping the future cancels the call.
pub async fn call_tool(context: RequestContext, name: &str, arguments: Json) -> Outcome {
    debug!(request_id = %context.request_id, via = context.via.name(), "a tool call arrived");
    let in_flight = context.gateway.drain.count_call();
    let params = Object::new().with("name", name).with("arguments", arguments);
    let request = own_request(Method::CallTool, params, Client::bare(Revision::LAST_LEGACY));
    let mut call = ClientCall::new(context, request, Method::CallTool);
    let mut outcome = match call.start(in_flight).await {
        Started::Done(outcome) => outcome,
        Started::Answered(result) => Ok(result),
        Started::Running(running) => running.outcome().await,
    };
    if let (Ok(result), Some(target)) = (&mut outcome, &call.target) {
        translate::to_legacy(result, Method::CallTool, target, Revision::LAST_LEGACY);
    }
    debug!(request_id = %call.context.request_id, error = outcome.as_ref().err().map(reason), "replying to the client");
    outcome.or_else(|error| call.in_words(with_link(&call.context, error)))
}

/// Calls a tool with full access, for the gateway's own command line. Dropping the future cancels the call.
pub async fn call_tool_as_operator(gateway: &Arc<Gateway>, name: &str, arguments: Json) -> Outcome {
    call_tool(RequestContext { via: Via::Command, ..RequestContext::of_stdio(gateway) }, name, arguments)
        .await
}

/// Subscribes a listener to a resource. This is a call like any other, so that the layers see it.
pub async fn subscribe(
    context: &RequestContext,
    request: &ClientRequest,
    listener: ListenerId,
    uri: Json,
) -> Result<Reply, CallError> {
    let received = Instant::now();
    let mut params = Object::new().with("uri", uri);
    let (admission, view, mut resolved) =
        resolve_and_admit(context, request.era(), Method::Subscribe, &mut params).await;
    if let Err(exceeded) = &admission {
        resolved.target = Err(exceeded.clone().into());
    }
    let call = new_call(context, request, Method::Subscribe, view, resolved, received);
    context.gateway.call(Call { params, listener: Some(listener), ..call }).await
}

/// A request that the gateway makes on a client's behalf.
pub fn own_request(method: Method, params: Object, client: Client) -> ClientRequest {
    let method = method.name().into();
    ClientRequest { id: 0.into(), method, params, meta: Object::new(), progress_token: None, client }
}

/// The call for a request, without its parameters.
fn new_call(
    context: &RequestContext,
    request: &ClientRequest,
    method: Method,
    view: Arc<View>,
    resolved: Resolved,
    received: Instant,
) -> Call {
    let mut call = Call {
        forbidden: resolved.forbidden,
        asked_for: resolved.asked_for,
        meta: request.meta.clone(),
        received,
        client: request.client.clone(),
        wants_progress: request.progress_token.is_some(),
        listener: context.session.as_ref().map(|session| session.listener.id()),
        ..context.new_call(view, method, resolved.target)
    };
    call.origin.id = Some(request.id.clone());
    call.origin.session = context.session.as_ref().and_then(|session| session.key.clone());
    if call.meta.get(meta::TRACE_CONTEXT[0]).is_none() {
        context.trace_context.iter().for_each(|(key, value)| call.meta.push(key, value.clone()));
    }
    if request.era() == Era::Modern && !method.takes_input() {
        // A modern client cannot be asked questions during this method, so it must not seem able to answer any.
        call.client.capabilities &= Capabilities::APPS;
    }
    call
}

/// What the client edge keeps of a call in order to reply to it.
struct ClientCall {
    context: RequestContext,
    request: ClientRequest,
    method: Method,
    is_resolved: bool,
    /// Whether the request follows a dialog that asked for an account, in which case it opens no second one.
    was_asked_to_connect: bool,
    /// How often a legacy client has been asked to confirm it.
    dialogs: u8,
    target: Option<Arc<Target>>,
    /// The client's name for the target.
    asked_for: Option<Json>,
    arguments: Option<Json>,
    received: Instant,
}

impl Drop for ClientCall {
    /// The layers must see every call, including one that is cancelled while its name is being resolved.
    fn drop(&mut self) {
        if !self.is_resolved && tokio::runtime::Handle::try_current().is_ok() {
            let resolved = unresolved(CallError::Cancelled, self.method, &self.request.params);
            let view = self.context.view();
            let call = new_call(&self.context, &self.request, self.method, view, resolved, self.received);
            drop(self.context.gateway.call(call).now_or_never());
        }
    }
}

impl ClientCall {
    fn new(context: RequestContext, request: ClientRequest, method: Method) -> Self {
        let received = Instant::now();
        Self {
            context,
            request,
            method,
            is_resolved: false,
            was_asked_to_connect: false,
            dialogs: 0,
            target: None,
            asked_for: None,
            arguments: None,
            received,
        }
    }

    /// The same call, to be started anew after a dialog.
    fn again(mut self) -> Self {
        self.is_resolved = false;
        self.received = Instant::now();
        self.dialogs += 1;
        self
    }

    /// The parameters as a legacy client sent them, if the call may have to be made again once it is confirmed.
    fn params_to_repeat(&self) -> Option<Object> {
        let is_legacy = self.request.era() == Era::Legacy;
        (is_legacy
            && self.dialogs < MAX_DIALOGS
            && confirm_elicitation::can_ask(&self.context, &self.request, self.method))
        .then(|| self.request.params.clone())
    }

    /// This is `None` unless the call can take several rounds.
    fn rounds(&self) -> Option<Rounds<'_>> {
        let has_rounds = self.request.era() == Era::Modern && self.method.takes_input();
        let target = self.target.as_deref().filter(|_| has_rounds)?;
        let arguments = self.arguments.as_ref();
        Some(Rounds { context: &self.context, method: self.method, target, arguments })
    }

    async fn start(&mut self, in_flight: TaskTrackerToken) -> Started {
        let (admission, view, resolved) =
            resolve_and_admit(&self.context, self.request.era(), self.method, &mut self.request.params).await;
        self.is_resolved = true;
        self.target = resolved.target.as_ref().ok().cloned();
        self.asked_for.clone_from(&resolved.asked_for);
        let headers = self.context.param_headers.as_ref().filter(|_| resolved.direct);
        let mut call = new_call(&self.context, &self.request, self.method, view, resolved, self.received);
        call.params = std::mem::take(&mut self.request.params);
        self.arguments = call.params.get("arguments").cloned();
        // The gateway offers clients no tasks, and such a server ignores this and simply answers.
        call.params.take("task");

        if let (Some(headers), Some(target)) = (headers, &self.target) {
            match check_param_headers(headers, target, &call.params) {
                Ok(headers) => call.param_headers = headers,
                Err(error) => call.target = Err(CallError::Invalid(error)),
            }
        }
        match self.rounds().filter(|_| call.target.is_ok()).map(|rounds| rounds.resume(&mut call.params)) {
            Some(Ok(None)) => {}
            Some(Ok(Some(started))) => return started,
            Some(Err(error)) => call.target = Err(CallError::Invalid(error)),
            // A `requestState` whose signature has not been verified must not reach an upstream.
            None => drop((call.params.take("requestState"), call.params.take("inputResponses"))),
        }
        // This comes last, because the answer to a parked call continues under that call's admission.
        if let Err(exceeded) = &admission {
            call.target = Err(exceeded.clone().into());
        }
        match self.context.gateway.call(call).await {
            Ok(Reply::Result(result)) => Started::Done(Ok(result)),
            // The closure owns the admission, so the call counts against the budget until its events are dropped.
            Ok(Reply::Stream(events)) => {
                Started::Running(RunningCall::new(events.inspect(move |_| _ = &admission).boxed(), in_flight))
            }
            Err(error) => Started::Done(Err(error)),
        }
    }

    fn notification(&self, event: Event) -> Option<Message> {
        let is_modern = self.request.era() == Era::Modern;
        match event {
            // One that is empty only keeps the call from timing out.
            Event::Progress(params) if !params.is_empty() => {
                let params = params.with(meta::PROGRESS_TOKEN, self.request.progress_token.clone()?);
                Some(Message::notification("notifications/progress", params))
            }
            Event::Log(params) if self.request.client.wants_log(&params) => {
                Some(Message::notification("notifications/message", params))
            }
            Event::Other(method, _) if is_modern && method == "notifications/elicitation/complete" => None,
            Event::Other(method, params) => Some(Message::Notification { method, params }),
            _ => None,
        }
    }

    /// The response for an outcome that came from the stack.
    fn conclude(&self, mut outcome: Outcome) -> Message {
        if let Some(rounds) = self.rounds() {
            outcome = rounds.conclude(outcome, self.request.client.capabilities);
        }
        if let (Ok(result), Some(target)) = (&mut outcome, &self.target) {
            self.adapt(result, target);
        }
        self.respond(outcome.or_else(|error| self.answer_for(error)))
    }

    #[cold]
    fn answer_for(&self, error: CallError) -> Answer {
        let error = with_link(&self.context, error);
        if let CallError::Refused(refusal) = &error
            && !self.was_asked_to_connect
            && let Some(question) =
                connect_elicitation::ask(&self.context, &self.request, self.method, refusal)
        {
            return question;
        }
        self.in_words(error).map_err(|error| error.into_rpc(self.request.era()))
    }

    /// Turns the refusal of a tool into a result, which its model gets to read.
    fn in_words(&self, error: CallError) -> Outcome {
        match error {
            CallError::Refused(refusal) if self.method.has_tool_result() => Ok(refusal.to_tool_result()),
            error => Err(error),
        }
    }

    fn respond(&self, outcome: Result<Object, RpcError>) -> Message {
        respond(&self.context, &self.request, outcome)
    }

    /// Makes an upstream's result right for this client, at this endpoint.
    fn adapt(&self, result: &mut Object, target: &Target) {
        let era = self.request.era();
        rename_apps(&self.context.lookup(era), target, self.asked_for.as_ref(), result);
        translate::remove_null_members(result);
        if self.method.has_tool_result() {
            translate::fill_content(result);
        }
        // An upstream does not know of the gateway's authentication, which a shared cache would bypass.
        if result.get("cacheScope").is_some() && self.context.gateway.current().config.access.is_required() {
            result.set("cacheScope", "private");
        }
        if era == Era::Legacy {
            translate::to_legacy(result, self.method, target, self.request.client.revision);
        } else if self.method.is_cacheable() && !translate::asks_for_input(result) {
            translate::fill_cache_fields(result);
        }
    }
}

/// Turns the events of a running call into messages for its client.
struct Follower<'a> {
    /// The questions that have been put to a legacy client.
    questions: SelectAll<BoxStream<'static, Message>>,
    /// This is `None` once the response has been made.
    running: Option<RunningCall>,
    call: &'a ClientCall,
}

impl Follower<'_> {
    async fn next(&mut self) -> Option<Message> {
        loop {
            let running = self.running.as_mut()?;
            let message = tokio::select! {
                biased;
                Some(message) = self.questions.next(), if !self.questions.is_empty() => Some(message),
                event = running.next() => self.message_for(event),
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

/// Fails if an `Mcp-Param-*` header disagrees with its argument. Returns those that the tool's schema does not name.
fn check_param_headers(
    headers: &HeaderMap,
    target: &Target,
    params: &Object,
) -> Result<Vec<(HeaderName, HeaderValue)>, RpcError> {
    for mirror in &target.mirrors {
        let mut values = headers.get_all(&mirror.header).iter();
        if !mirror.agrees(values.next(), params) || values.next().is_some() {
            let why = format!("The header {} is missing or does not match its argument", mirror.header);
            return Err(RpcError::new(code::HEADER_MISMATCH, why));
        }
    }
    let others = headers.iter().filter(|(name, _)| target.mirrors.iter().all(|known| known.header != *name));
    Ok(others.map(|(name, value)| (name.clone(), value.clone())).collect())
}
