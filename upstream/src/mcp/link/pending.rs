//! The requests in flight on one link, and which of them each message belongs to.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use portico_protocol::{CallError, Caller, Event, Object, Outcome};
use portico_runtime::{Backlog, Quota};
use tokio::time::Instant;

use crate::mcp::task_messages::announced_task;

const MAX_REQUESTS: usize = 16_384;
/// The most that is queued for a client which is not reading. Past it, all but the result is dropped.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// How long after a call from the admin UI a message that names no call may still be about it.
const ADMIN_CALL_LIFETIME: Duration = Duration::from_secs(60);

struct PendingRequest {
    /// This is `None` for the gateway's own requests.
    caller: Option<Caller>,
    /// Whether the call comes from the admin UI. Trying a tool there does not count as a second caller.
    is_admin: bool,
    /// When it was sent, last reported progress or had a question answered. Its `call_timeout` counts from then.
    active_at: Instant,
    open_questions: usize,
    queue: VecDeque<Event>,
    backlog: Backlog,
    finished: bool,
    task: TaskOf,
    waker: Option<Waker>,
}

/// The task that a request has to do with.
#[derive(PartialEq, Eq)]
pub enum TaskOf {
    None,
    /// Its response may announce one.
    Awaited,
    Id(Box<str>),
}

impl TaskOf {
    pub fn named_in(object: &Object) -> Self {
        object.string("taskId").map_or(Self::None, |id| Self::Id(id.into()))
    }
}

impl PendingRequest {
    fn push(&mut self, event: Event) {
        self.finished = matches!(event, Event::Done(_));
        self.queue.push_back(event);
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

/// The callers that have had calls on a link.
enum Served {
    Nobody,
    One(Caller),
    Many,
}

/// Whom a notification or a question from the upstream is for.
#[derive(Debug, PartialEq, Eq)]
pub enum Attribution {
    /// It is for this call: it came in the call's HTTP exchange, or the link has only ever served the call's caller.
    Call(u64),
    /// No call is in flight, and the link has only ever served this caller.
    Caller(Caller),
    /// No call is in flight.
    Nobody,
    /// It could be for either of two callers, since a server may speak of a call at any time after its result.
    Uncertain,
}

pub struct PendingRequests {
    /// Ids rise, so the last entry is the latest request.
    requests: BTreeMap<u64, PendingRequest>,
    pub last_id: u64,
    notifications: Arc<Quota>,
    /// The only caller that the link will ever serve, if there is one.
    owner: Option<Caller>,
    served: Served,
    last_admin_call: Option<Instant>,
    /// The earliest `active_at` of the calls that were abandoned since the last health check began.
    pub first_abandoned: Option<Instant>,
    /// The latest `active_at` of the abandoned calls that no health check has overtaken.
    pub last_abandoned: Option<Instant>,
    /// Counts every response on this link, even a late one or one to the gateway's own request.
    pub responses: u64,
    /// Counts the responses that a client was waiting for, together with the other links to the same server.
    answered_calls: Arc<AtomicU64>,
}

impl PendingRequests {
    pub fn new(owner: Option<Caller>, notifications: Arc<Quota>, answered_calls: Arc<AtomicU64>) -> Self {
        Self {
            requests: BTreeMap::new(),
            last_id: 0,
            notifications,
            served: owner.clone().map_or(Served::Nobody, Served::One),
            owner,
            last_admin_call: None,
            first_abandoned: None,
            last_abandoned: None,
            answered_calls,
            responses: 0,
        }
    }

    /// Registers a request and returns its id, unless there are too many.
    pub fn open(&mut self, caller: Option<Caller>, is_admin: bool) -> Option<u64> {
        if self.requests.len() >= MAX_REQUESTS {
            return None;
        }
        match (&self.served, caller.as_ref().filter(|_| !is_admin)) {
            (Served::Nobody, Some(caller)) => self.served = Served::One(caller.clone()),
            (Served::One(earlier), Some(caller)) if earlier != caller => self.served = Served::Many,
            _ => {}
        }
        self.last_id += 1;
        let request = PendingRequest {
            caller,
            is_admin,
            active_at: Instant::now(),
            open_questions: 0,
            queue: VecDeque::new(),
            backlog: Backlog::default(),
            finished: false,
            task: TaskOf::None,
            waker: None,
        };
        self.requests.insert(self.last_id, request);
        Some(self.last_id)
    }

    /// Forgets a request, and says whether the upstream may still be working on it.
    pub fn close(&mut self, id: u64) -> bool {
        let is_open = self.requests.get(&id).is_some_and(|call| !call.finished);
        if is_open {
            self.abandon(id);
        }
        if self.requests.remove(&id).is_some_and(|call| call.is_admin) {
            self.last_admin_call = Some(Instant::now());
        }
        is_open
    }

    pub fn finish(&mut self, id: u64) {
        self.requests.get_mut(&id).into_iter().for_each(|request| request.finished = true);
    }

    pub fn set_task(&mut self, id: u64, task: TaskOf) {
        if let Some(request) = self.requests.get_mut(&id) {
            request.task = task;
        }
    }

    /// The request that takes the messages about a task. That is `within`, if it is one of the task's, and otherwise the
    /// earliest, which stays open for longest.
    pub fn request_of_task(&self, task: &TaskOf, within: Option<u64>) -> Option<u64> {
        let calls =
            self.client_calls(self.last_id).filter(|(_, call)| *task != TaskOf::None && call.task == *task);
        calls.map(|(id, _)| *id).min_by_key(|id| Some(*id) != within)
    }

    /// Notes that a call is over for its client, although the upstream may not know that yet.
    pub fn abandon(&mut self, id: u64) {
        if let Some(PendingRequest { caller: Some(_), active_at, .. }) = self.requests.get(&id) {
            self.first_abandoned = Some(self.first_abandoned.unwrap_or(*active_at).min(*active_at));
            self.last_abandoned = self.last_abandoned.max(Some(*active_at));
        }
    }

    /// Counts a response, and ends the request that it answers.
    pub fn respond(&mut self, id: u64, outcome: Outcome) {
        self.responses += 1;
        let Some(request) = self.requests.get_mut(&id).filter(|request| !request.finished) else { return };
        if request.caller.is_some() && matches!(outcome, Ok(_) | Err(CallError::Upstream(_))) {
            self.answered_calls.fetch_add(1, Relaxed);
        }
        let awaits_task = request.task == TaskOf::Awaited;
        let made = outcome.as_ref().ok().filter(|_| awaits_task).and_then(announced_task);
        request.push(Event::Done(outcome));
        // The very next message may be about the task, so the request stays open for it from here on.
        if let Some(task) = made {
            request.task = TaskOf::named_in(&task);
            request.finished = false;
        }
    }

    /// Queues an event for a call. Returns `false` if it was dropped because the client is too far behind.
    pub fn deliver(&mut self, id: u64, event: Event) -> bool {
        let Some(call) = self.requests.get_mut(&id).filter(|call| !call.finished) else { return true };
        match event {
            Event::Progress(_) => call.active_at = Instant::now(),
            Event::Question(_) => call.open_questions += 1,
            _ => {}
        }
        let size = event.notification_size();
        if size > 0 {
            // No client can hold up the gateway's own requests, so it does not matter whose they count as.
            let caller = call.caller.clone().unwrap_or_else(Caller::anonymous);
            if call.backlog.bytes() > MAX_QUEUED_BYTES
                || !call.backlog.add(&self.notifications, &caller, size)
            {
                return false;
            }
        }
        call.push(event);
        true
    }

    pub fn fail_all(&mut self, error: &CallError) {
        for request in self.requests.values_mut().filter(|request| !request.finished) {
            request.push(Event::Done(Err(error.clone())));
        }
    }

    /// Takes a request's next event, if it is here. The request's task is running, so its waker is dropped.
    pub fn take(&mut self, id: u64) -> Option<Event> {
        let call = self.requests.get_mut(&id)?;
        call.waker = None;
        let event = call.queue.pop_front()?;
        call.backlog.remove(event.notification_size());
        Some(event)
    }

    pub fn poll(&mut self, id: u64, cx: &Context<'_>) -> Poll<Event> {
        let event = self.take(id);
        if let Some(call) = self.requests.get_mut(&id).filter(|_| event.is_none()) {
            call.waker = Some(cx.waker().clone());
        }
        event.map_or(Poll::Pending, Poll::Ready)
    }

    /// The calls up to this id that a client is waiting for, the earliest first.
    fn client_calls(&self, last_id: u64) -> impl DoubleEndedIterator<Item = (&u64, &PendingRequest)> {
        self.requests.range(..=last_id).filter(|(_, call)| !call.finished && call.caller.is_some())
    }

    /// Whether a client still waits for any call up to this id.
    pub fn has_calls_up_to(&self, last_id: u64) -> bool {
        self.client_calls(last_id).next().is_some()
    }

    /// When the latest call was sent or last reported progress, counting those that their clients have left.
    pub fn last_active(&self) -> Option<Instant> {
        self.client_calls(self.last_id).map(|(_, call)| call.active_at).max().max(self.last_abandoned)
    }

    /// The caller who is waiting for a request, unless that is the gateway's own or has been closed.
    pub fn caller(&self, id: u64) -> Option<&Caller> {
        self.requests.get(&id)?.caller.as_ref()
    }

    pub fn question_settled(&mut self, id: u64) {
        if let Some(call) = self.requests.get_mut(&id) {
            call.open_questions = call.open_questions.saturating_sub(1);
            call.active_at = Instant::now();
        }
    }

    /// Decides whom a question is for. Where the transport does not say, a call that waits for an answer already is the
    /// least likely to have raised it, and a modern client would not hear of it until it had answered the other.
    pub fn attribute_question(&self, within: Option<u64>) -> Attribution {
        match self.attribute(within) {
            Attribution::Call(latest) if within.is_none() => {
                let calls = self.client_calls(self.last_id);
                let likeliest = calls.max_by_key(|(_, call)| (call.open_questions == 0, call.active_at));
                Attribution::Call(likeliest.map_or(latest, |(id, _)| *id))
            }
            attribution => attribution,
        }
    }

    /// Decides whom a message is for. `within` is the request in whose HTTP exchange it came, if any.
    pub fn attribute(&self, within: Option<u64>) -> Attribution {
        match within {
            Some(id) if self.caller(id).is_some() => return Attribution::Call(id),
            Some(_) => return self.owner.clone().map_or(Attribution::Nobody, Attribution::Caller),
            None => {}
        }
        let latest = self.client_calls(self.last_id).next_back().map(|(id, _)| *id);
        let admin_is_involved = || {
            self.last_admin_call.is_some_and(|ended| ended.elapsed() < ADMIN_CALL_LIFETIME)
                || self.requests.values().any(|call| call.is_admin)
        };
        match (&self.served, latest) {
            (Served::Nobody, _) | (Served::Many, None) => Attribution::Nobody,
            (Served::Many, Some(_)) => Attribution::Uncertain,
            (Served::One(_), _) if admin_is_involved() => Attribution::Uncertain,
            (Served::One(_), Some(latest)) => Attribution::Call(latest),
            (Served::One(caller), None) => Attribution::Caller(caller.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use portico_protocol::Object;

    use super::*;

    fn no_requests() -> PendingRequests {
        PendingRequests::new(None, Quota::new("cap", 16 << 20), Arc::default())
    }

    fn call(pending: &mut PendingRequests, caller: &str) -> u64 {
        pending.open(Some(Caller::new(caller)), false).unwrap()
    }

    fn complete(pending: &mut PendingRequests, id: u64) {
        pending.deliver(id, Event::Done(Ok(Object::new())));
        assert!(!pending.close(id));
    }

    #[test]
    fn a_message_goes_to_the_latest_call_of_the_only_caller() {
        let mut pending = no_requests();
        assert_eq!(pending.attribute(None), Attribution::Nobody);
        let (first, second) = (call(&mut pending, "a"), call(&mut pending, "a"));
        pending.open(None, false);
        assert_eq!(pending.attribute(None), Attribution::Call(second));
        complete(&mut pending, second);
        complete(&mut pending, first);
        assert_eq!(pending.attribute(None), Attribution::Caller(Caller::new("a")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_message_is_nobodys_once_two_callers_have_had_calls() {
        let mut pending = no_requests();
        let (first, second) = (call(&mut pending, "a"), call(&mut pending, "b"));
        assert_eq!(pending.attribute(None), Attribution::Uncertain);
        complete(&mut pending, second);
        tokio::time::advance(Duration::from_secs(86_400)).await;
        assert_eq!(pending.attribute(None), Attribution::Uncertain);
        complete(&mut pending, first);
        assert_eq!(pending.attribute(None), Attribution::Nobody);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_from_the_admin_ui_counts_for_a_minute() {
        let mut pending = no_requests();
        let live = call(&mut pending, "a");
        let tried = pending.open(Some(Caller::new("admin")), true).unwrap();
        assert_eq!(pending.attribute(None), Attribution::Uncertain);
        complete(&mut pending, tried);
        assert_eq!(pending.attribute(None), Attribution::Uncertain);
        tokio::time::advance(ADMIN_CALL_LIFETIME).await;
        assert_eq!(pending.attribute(None), Attribution::Call(live));
    }

    #[test]
    fn a_client_that_does_not_read_loses_notifications_but_not_its_result() {
        let mut pending = no_requests();
        let id = call(&mut pending, "a");
        let log = Object::new().with("data", "x".repeat(1 << 20));
        let accepted = (0..100).filter(|_| pending.deliver(id, Event::Log(log.clone()))).count();
        assert_eq!(accepted, 8);
        let second = call(&mut pending, "a");
        assert_eq!((0..100).filter(|_| pending.deliver(second, Event::Log(log.clone()))).count(), 4);
        pending.deliver(id, Event::Done(Ok(Object::new())));
        let cx = Context::from_waker(Waker::noop());
        let last = (0..=accepted).map(|_| pending.poll(id, &cx)).last();
        assert!(matches!(last, Some(Poll::Ready(Event::Done(Ok(_))))));
    }

    #[test]
    fn a_call_past_the_cap_is_refused_until_another_ends() {
        let mut pending = no_requests();
        let ids: Vec<_> = (0..20_000).map_while(|_| pending.open(None, false)).collect();
        assert_eq!(ids.len(), 16_384);
        complete(&mut pending, ids[0]);
        assert!(pending.open(None, false).is_some() && pending.open(None, false).is_none());
    }
}
