//! The calls in flight on one link, and whose each message is.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::future::AbortHandle;
use portico_protocol::{CallError, Caller, Event, Id, Question};
use portico_runtime::{Backlog, Quota};
use tokio::time::Instant;

const MAX_CALLS: usize = 16_384;
/// The most that waits for one client which is not reading. Past it, all but the result is dropped.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// How long after a call from the admin UI a message that names no call may still be about it.
const ADMIN_CALL_AFTERMATH: Duration = Duration::from_secs(60);

/// The client behind a call.
#[derive(Clone)]
pub struct Asker {
    pub caller: Caller,
    /// Whether the call is the admin's, from the UI. Trying a tool there does not make an upstream a shared one.
    pub is_admin: bool,
}

struct Pending {
    /// `None` for the gateway's own requests.
    asker: Option<Asker>,
    /// When it was sent, last reported progress or had a question answered. Its `call_timeout` counts from then.
    active_at: Instant,
    open_questions: usize,
    queue: VecDeque<(Event, usize)>,
    backlog: Backlog,
    finished: bool,
    waker: Option<Waker>,
}

enum Served {
    Nobody,
    One(Caller),
    Many,
}

/// Whose a message is, when its wire does not say.
#[derive(Debug, PartialEq, Eq)]
pub enum Attribution {
    /// The link has only ever served one caller, and this is their latest call in flight.
    Call(u64),
    /// No call is in flight, and the link has only ever served this caller.
    Caller(Caller),
    /// No call is in flight.
    Nobody,
    /// It could be either of two callers'. A server may speak of a call any time after its result.
    Uncertain,
}

/// The clients' calls that an upstream may be working on at one moment.
pub struct Workload {
    pub(super) last_id: u64,
    /// When the latest of them was sent or last reported progress, counting those that their clients have left.
    pub last_active: Option<Instant>,
}

pub struct PendingRequests {
    /// Ids rise, so the last entry is the latest call.
    calls: BTreeMap<u64, Pending>,
    last_id: u64,
    notifications: Arc<Quota>,
    served: Served,
    last_admin_call: Option<Instant>,
    /// The earliest `active_at` of the calls that were abandoned since the last health check began.
    first_abandoned: Option<Instant>,
    /// The latest `active_at` of the abandoned calls that no health check has overtaken.
    last_abandoned: Option<Instant>,
    /// How many of the clients' calls the upstream has answered.
    answered_calls: Arc<AtomicU64>,
    /// The upstream's open questions, by the id that it gave them.
    pub questions: HashMap<Id, AbortHandle>,
    /// Questions kept for the owner's next call.
    pub held: Vec<Question>,
}

impl PendingRequests {
    pub fn new(owner: Option<Caller>, notifications: Arc<Quota>, answered_calls: Arc<AtomicU64>) -> Self {
        Self {
            calls: BTreeMap::new(),
            last_id: 0,
            notifications,
            served: owner.map_or(Served::Nobody, Served::One),
            last_admin_call: None,
            first_abandoned: None,
            last_abandoned: None,
            answered_calls,
            questions: HashMap::new(),
            held: Vec::new(),
        }
    }

    /// Registers a call and returns its id, unless there are too many.
    pub fn open(&mut self, asker: Option<Asker>) -> Option<u64> {
        if self.calls.len() >= MAX_CALLS {
            return None;
        }
        match (&self.served, asker.as_ref().filter(|asker| !asker.is_admin)) {
            (Served::Nobody, Some(asker)) => self.served = Served::One(asker.caller.clone()),
            (Served::One(caller), Some(asker)) if *caller != asker.caller => self.served = Served::Many,
            _ => {}
        }
        self.last_id += 1;
        self.calls.insert(
            self.last_id,
            Pending {
                asker,
                active_at: Instant::now(),
                open_questions: 0,
                queue: VecDeque::new(),
                backlog: Backlog::default(),
                finished: false,
                waker: None,
            },
        );
        Some(self.last_id)
    }

    /// Forgets a call, and says whether the upstream may still be working on it.
    pub fn close(&mut self, id: u64) -> bool {
        let is_open = self.calls.get(&id).is_some_and(|call| !call.finished);
        if is_open {
            self.abandon(id);
        }
        if self.calls.remove(&id).and_then(|call| call.asker).is_some_and(|asker| asker.is_admin) {
            self.last_admin_call = Some(Instant::now());
        }
        is_open
    }

    /// Notes that a call is over for its client, although the upstream may not know that yet.
    pub fn abandon(&mut self, id: u64) {
        if let Some(Pending { asker: Some(_), active_at, .. }) = self.calls.get(&id) {
            self.first_abandoned =
                Some(self.first_abandoned.map_or(*active_at, |first| first.min(*active_at)));
            self.last_abandoned = self.last_abandoned.max(Some(*active_at));
        }
    }

    pub fn first_abandoned(&self) -> Option<Instant> {
        self.first_abandoned
    }

    pub fn has_abandoned_calls(&self) -> bool {
        self.last_abandoned.is_some()
    }

    pub fn begin_check(&mut self) {
        self.first_abandoned = None;
    }

    /// Notes that a check which began then was answered, so that no call abandoned before it blocks the server.
    pub fn pass_check(&mut self, began: Instant) {
        self.last_abandoned.take_if(|active_at| *active_at < began);
    }

    /// Queues an event for a call. Returns `false` if it was dropped because the client is too far behind.
    pub fn deliver(&mut self, id: u64, event: Event) -> bool {
        let Some(call) = self.calls.get_mut(&id).filter(|call| !call.finished) else { return true };
        if matches!(event, Event::Progress(_)) {
            call.active_at = Instant::now();
        }
        let size = event.notification_size();
        if size > 0 {
            // No client can hold up the gateway's own requests, so it does not matter whose they count as.
            let caller = call.asker.as_ref().map_or_else(Caller::anonymous, |asker| asker.caller.clone());
            if call.backlog.bytes() > MAX_QUEUED_BYTES
                || !call.backlog.add(&self.notifications, &caller, size)
            {
                return false;
            }
        }
        call.finished = matches!(event, Event::Done(_));
        let is_answer = matches!(event, Event::Done(Ok(_) | Err(CallError::Upstream(_))));
        if is_answer && call.asker.is_some() {
            self.answered_calls.fetch_add(1, Relaxed);
        }
        call.queue.push_back((event, size));
        call.waker.take().into_iter().for_each(Waker::wake);
        true
    }

    pub fn fail_all(&mut self, error: &CallError) {
        for id in self.calls.keys().copied().collect::<Vec<_>>() {
            self.deliver(id, Event::Done(Err(error.clone())));
        }
        self.questions.drain().for_each(|(_, question)| question.abort());
        self.held.clear();
    }

    /// A call's next event, if it is here. The call is awake, so nothing wakes it until it polls again.
    pub fn take(&mut self, id: u64) -> Option<Event> {
        let call = self.calls.get_mut(&id)?;
        call.waker = None;
        let (event, size) = call.queue.pop_front()?;
        call.backlog.remove(size);
        Some(event)
    }

    pub fn poll(&mut self, id: u64, cx: &Context<'_>) -> Poll<Event> {
        let event = self.take(id);
        if let Some(call) = self.calls.get_mut(&id).filter(|_| event.is_none()) {
            call.waker = Some(cx.waker().clone());
        }
        event.map_or(Poll::Pending, Poll::Ready)
    }

    /// The calls up to this id that a client is waiting for, the earliest first.
    fn client_calls(&self, last_id: u64) -> impl DoubleEndedIterator<Item = (u64, &Pending, &Asker)> {
        let open = self.calls.range(..=last_id).filter(|(_, call)| !call.finished);
        open.filter_map(|(id, call)| Some((*id, call, call.asker.as_ref()?)))
    }

    pub fn has_calls(&self) -> bool {
        self.has_calls_up_to(self.last_id)
    }

    pub fn has_calls_up_to(&self, last_id: u64) -> bool {
        self.client_calls(last_id).next().is_some()
    }

    pub fn workload(&self) -> Workload {
        let in_flight = self.client_calls(self.last_id).map(|(_, call, _)| call.active_at).max();
        Workload { last_id: self.last_id, last_active: in_flight.max(self.last_abandoned) }
    }

    pub fn asker(&self, id: u64) -> Option<&Asker> {
        self.calls.get(&id)?.asker.as_ref()
    }

    /// The call that is likeliest to have raised a question. One that waits for an answer already is the least likely,
    /// and a modern client would not hear of the question until it had answered the other.
    pub fn likeliest_to_ask(&self) -> Option<u64> {
        let calls = self.client_calls(self.last_id);
        calls.max_by_key(|(_, call, _)| (call.open_questions == 0, call.active_at)).map(|(id, ..)| id)
    }

    pub fn question_put(&mut self, id: u64) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.open_questions += 1;
        }
    }

    pub fn question_settled(&mut self, id: u64) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.open_questions -= 1;
            call.active_at = Instant::now();
        }
    }

    pub fn attribute(&self) -> Attribution {
        let latest = self.client_calls(self.last_id).next_back().map(|(id, ..)| id);
        let admin_is_involved = || {
            self.last_admin_call.is_some_and(|ended| ended.elapsed() < ADMIN_CALL_AFTERMATH)
                || self.calls.values().any(|call| call.asker.as_ref().is_some_and(|asker| asker.is_admin))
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

    fn board() -> PendingRequests {
        PendingRequests::new(None, Quota::new("cap", 16 << 20), Arc::default())
    }

    fn call(board: &mut PendingRequests, caller: &str) -> u64 {
        board.open(Some(Asker { caller: Caller::new(caller), is_admin: false })).unwrap()
    }

    fn complete(board: &mut PendingRequests, id: u64) {
        board.deliver(id, Event::Done(Ok(Object::new())));
        assert!(!board.close(id));
    }

    #[test]
    fn a_message_goes_to_the_latest_call_of_the_only_caller() {
        let mut board = board();
        assert_eq!(board.attribute(), Attribution::Nobody);
        let (first, second) = (call(&mut board, "a"), call(&mut board, "a"));
        board.open(None);
        assert_eq!(board.attribute(), Attribution::Call(second));
        complete(&mut board, second);
        complete(&mut board, first);
        assert_eq!(board.attribute(), Attribution::Caller(Caller::new("a")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_message_is_nobodys_once_two_callers_have_had_calls() {
        let mut board = board();
        let (first, second) = (call(&mut board, "a"), call(&mut board, "b"));
        assert_eq!(board.attribute(), Attribution::Uncertain);
        complete(&mut board, second);
        tokio::time::advance(Duration::from_secs(86_400)).await;
        assert_eq!(board.attribute(), Attribution::Uncertain);
        complete(&mut board, first);
        assert_eq!(board.attribute(), Attribution::Nobody);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_from_the_admin_ui_counts_for_a_minute() {
        let mut board = board();
        let live = call(&mut board, "a");
        let admin = Asker { caller: Caller::new("admin"), is_admin: true };
        let tried = board.open(Some(admin)).unwrap();
        assert_eq!(board.attribute(), Attribution::Uncertain);
        complete(&mut board, tried);
        assert_eq!(board.attribute(), Attribution::Uncertain);
        tokio::time::advance(ADMIN_CALL_AFTERMATH).await;
        assert_eq!(board.attribute(), Attribution::Call(live));
    }

    #[test]
    fn a_client_that_does_not_read_loses_notifications_but_not_its_result() {
        let mut board = board();
        let id = call(&mut board, "a");
        let log = Object::new().with("data", "x".repeat(1 << 20));
        let accepted = (0..100).filter(|_| board.deliver(id, Event::Log(log.clone()))).count();
        assert_eq!(accepted, 8);
        let second = call(&mut board, "a");
        assert_eq!((0..100).filter(|_| board.deliver(second, Event::Log(log.clone()))).count(), 4);
        board.deliver(id, Event::Done(Ok(Object::new())));
        let cx = Context::from_waker(Waker::noop());
        let last = (0..=accepted).map(|_| board.poll(id, &cx)).last();
        assert!(matches!(last, Some(Poll::Ready(Event::Done(Ok(_))))));
    }

    #[test]
    fn a_call_past_the_cap_is_refused_until_another_ends() {
        let mut board = board();
        let ids: Vec<_> = (0..20_000).map_while(|_| board.open(None)).collect();
        assert_eq!(ids.len(), 16_384);
        complete(&mut board, ids[0]);
        assert!(board.open(None).is_some() && board.open(None).is_none());
    }
}
