//! One client's call: how it enters the stack, and how what comes back is made right for that client.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use http::{HeaderMap, HeaderName, HeaderValue};
use portico_protocol::{
    Answer, Call, CallError, CallRecord, Capabilities, Client, Era, Event, Json, Message, Method, Object,
    Outcome, Reply, Revision, RpcError, Target, View, code, meta, server::ClientRequest, translate,
};
use portico_upstream::{Resolved, rename_uris};
use tokio::time::{Instant, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    confirm_elicitation, connect_elicitation,
    input::{Rounds, Started},
    respond,
};
use crate::{
    admission::{Admission, admit, resolve_and_admit, unresolved},
    connect_link::with_link,
    context::RequestContext,
    running::RunningCall,
};

/// A person is asked again if an identical call has used up their yes, but not for ever.
const MAX_DIALOGS: u8 = 3;
/// How long a client that has asked for a task waits for it. An error that comes sooner is the call's own.
const TASK_CREATION_TIMEOUT: Duration = Duration::from_secs(1);

/// A request that the gateway makes on a client's behalf.
pub fn own_request(method: Method, params: Object, client: Client) -> ClientRequest {
    let method = method.name().into();
    ClientRequest { id: 0.into(), method, params, meta: Object::new(), progress_token: None, client }
}

/// The call for a request, without its parameters.
pub fn new_call(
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
    if request.era() == Era::Modern && !method.takes_input() && !method.is_about_task() {
        // A modern client cannot be asked questions during this method, so it must not seem able to answer any.
        call.client.capabilities &= Capabilities::APPS;
    }
    call
}

/// What the client edge keeps of a call in order to reply to it.
pub struct ClientCall {
    pub context: RequestContext,
    pub request: ClientRequest,
    pub method: Method,
    is_resolved: bool,
    /// Whether the request follows a dialog that asked for an account, in which case it opens no second one.
    pub was_asked_to_connect: bool,
    /// How often a legacy client has been asked to confirm it.
    dialogs: u8,
    pub target: Option<Arc<Target>>,
    /// The client's name for the target.
    asked_for: Option<Json>,
    arguments: Option<Json>,
    received: Instant,
    /// Whether the client can be given a task in place of the result.
    pub takes_task: bool,
    /// What the layers know of the call, if it may have a task.
    pub record: Option<CallRecord>,
    /// The `task` member with which a legacy client has asked for one.
    pub requested_task: Option<Object>,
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
    pub fn new(context: RequestContext, request: ClientRequest, method: Method) -> Self {
        let received = Instant::now();
        let client = &request.client;
        let can_request = method.runs_tool() && client.revision == Revision::V2025_11_25;
        let requested_task = can_request.then(|| request.params.object("task")).flatten();
        let declares_tasks =
            request.era() == Era::Modern && client.capabilities.contains(Capabilities::TASKS);
        Self {
            takes_task: requested_task.is_some() || declares_tasks && method.runs_tool(),
            record: None,
            requested_task,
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

    /// Whether the client must be given a task, even for a result that comes at once.
    pub fn requests_task(&self) -> bool {
        self.requested_task.is_some()
    }

    /// The same call, to be started anew after a dialog.
    pub fn again(mut self) -> Self {
        self.is_resolved = false;
        self.received = Instant::now();
        self.dialogs += 1;
        self
    }

    /// The parameters as a legacy client sent them, if the call may have to be made again once it is confirmed.
    pub fn params_to_repeat(&self) -> Option<Object> {
        let is_legacy = self.request.era() == Era::Legacy;
        (is_legacy
            && self.dialogs < MAX_DIALOGS
            && confirm_elicitation::can_ask(&self.context, &self.request, self.method))
        .then(|| self.request.params.clone())
    }

    /// This is `None` unless the call can take several rounds.
    pub fn rounds(&self) -> Option<Rounds<'_>> {
        let has_rounds = self.request.era() == Era::Modern && self.method.takes_input();
        let target = self.target.as_deref().filter(|_| has_rounds)?;
        let arguments = self.arguments.as_ref();
        Some(Rounds { context: &self.context, method: self.method, target, arguments })
    }

    pub async fn start(&mut self, in_flight: TaskTrackerToken) -> Started {
        let (admission, view, resolved) =
            resolve_and_admit(&self.context, self.request.era(), self.method, &mut self.request.params).await;
        self.is_resolved = true;
        self.target = resolved.target.as_ref().ok().cloned();
        self.asked_for.clone_from(&resolved.asked_for);
        let headers = self.context.param_headers.as_ref().filter(|_| resolved.direct);
        let mut call = new_call(&self.context, &self.request, self.method, view, resolved, self.received);
        call.params = std::mem::take(&mut self.request.params);
        self.arguments = call.params.get("arguments").cloned();
        call.params.take("task");
        if self.takes_task {
            call.takes_task = true;
            self.record = Some(call.record.clone());
            self.requested_task.iter().for_each(|task| call.params.set("task", task.clone()));
        }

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
        let reply = self.context.gateway.call(call);
        if self.requests_task() {
            return Box::pin(start_for_task(reply, admission.ok(), in_flight)).await;
        }
        started(reply.await, admission.ok(), in_flight)
    }

    /// A call whose target the gateway has found by other means than its name.
    pub fn unnamed(context: RequestContext, request: ClientRequest, method: Method) -> Self {
        let mut call = Self::new(context, request, method);
        call.is_resolved = true;
        call
    }

    /// Starts such a call.
    pub fn start_at(&mut self, target: Result<Arc<Target>, CallError>) -> RunningCall {
        let Self { context, request, method, .. } = self;
        self.target = target.as_ref().ok().cloned();
        let upstream = self.target.as_ref().map(|target| &target.upstream);
        let admission = (!method.ends_work()).then(|| admit(context, upstream)).transpose();
        let target = admission.as_ref().map_or_else(|exceeded| Err(exceeded.clone().into()), |_| target);
        let resolved = Resolved::new(target, self.target.as_ref().map(|target| target.name_json.clone()));
        let mut call = new_call(context, request, *method, context.view(), resolved, self.received);
        call.params = std::mem::take(&mut request.params);
        call.takes_task = method.is_about_task();
        self.record = Some(call.record.clone());
        running(
            events_of(context.gateway.call(call)),
            admission.ok().flatten(),
            context.gateway.drain.count_call(),
        )
    }

    pub fn notification(&self, event: Event) -> Option<Message> {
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
    pub fn conclude(&self, mut outcome: Outcome) -> Message {
        if let Some(rounds) = self.rounds() {
            outcome = rounds.conclude(outcome, self.request.client.capabilities);
        }
        self.respond(self.answer(outcome))
    }

    /// What the client is told of an outcome after which the call takes no further round.
    pub fn answer(&self, mut outcome: Outcome) -> Answer {
        if let (Ok(result), Some(target)) = (&mut outcome, &self.target) {
            self.adapt(result, target);
        }
        outcome.or_else(|error| self.answer_for(error))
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
    pub fn in_words(&self, error: CallError) -> Outcome {
        match error {
            CallError::Refused(refusal) if self.method.has_tool_result() => Ok(refusal.to_tool_result()),
            error => Err(error),
        }
    }

    pub fn respond(&self, outcome: Result<Object, RpcError>) -> Message {
        respond(&self.context, &self.request, outcome)
    }

    /// Makes an upstream's result right for this client, at this endpoint.
    fn adapt(&self, result: &mut Object, target: &Target) {
        let era = self.request.era();
        rename_uris(&self.context.lookup(era), target, self.asked_for.as_ref(), result);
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

fn started(
    reply: Result<Reply, CallError>,
    admission: Option<Admission>,
    in_flight: TaskTrackerToken,
) -> Started {
    match reply {
        Ok(Reply::Result(result)) => Started::Done(Ok(result)),
        Ok(Reply::Stream(events)) => Started::Running(running(events, admission, in_flight)),
        Err(error) => Started::Done(Err(error)),
    }
}

/// An upstream that makes no task of the call says nothing until its result, which the client must not have to wait for.
async fn start_for_task(
    reply: impl Future<Output = Result<Reply, CallError>> + Send + 'static,
    admission: Option<Admission>,
    in_flight: TaskTrackerToken,
) -> Started {
    let mut reply = Box::pin(reply);
    match timeout(TASK_CREATION_TIMEOUT, &mut reply).await {
        Ok(reply) => started(reply, admission, in_flight),
        Err(_) => Started::Running(running(events_of(reply), admission, in_flight)),
    }
}

fn events_of(
    reply: impl Future<Output = Result<Reply, CallError>> + Send + 'static,
) -> BoxStream<'static, Event> {
    let done = |outcome| stream::iter([Event::Done(outcome)]).boxed();
    let events = reply.map(move |reply| match reply {
        Ok(Reply::Stream(events)) => events,
        Ok(Reply::Result(result)) => done(Ok(result)),
        Err(error) => done(Err(error)),
    });
    events.flatten_stream().boxed()
}

fn running(
    events: BoxStream<'static, Event>,
    admission: Option<Admission>,
    in_flight: TaskTrackerToken,
) -> RunningCall {
    // The closure owns the admission, so the call counts against the budget until its events are dropped.
    RunningCall::new(events.inspect(move |_| _ = &admission).boxed(), in_flight)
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
