//! The calls in flight on one link, and whose each message is.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::future::AbortHandle;
use portico_protocol::{Backlog, CallError, Caller, Capabilities, Event, Id, Question, Quota};
use tokio::time::Instant;

const MAX_CALLS: usize = 16_384;
/// The most that waits for one client which is not reading. Past it, all but the result is dropped.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// How long a cancelled call may go on speaking, as far as attribution is concerned.
const ECHO: Duration = Duration::from_secs(60);

/// The client behind a call.
#[derive(Clone)]
pub struct Asker {
    pub caller: Caller,
    /// What it can be asked during this call.
    pub capabilities: Capabilities,
}

struct Pending {
    /// `None` for the gateway's own requests.
    asker: Option<Asker>,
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
    /// Every call that could have raised it has one caller. This is the latest of them.
    Call(u64),
    /// No call is in flight, and the link has only ever served this caller.
    Caller(Caller),
    /// No call is in flight.
    Nobody,
    /// It could be either of two callers'.
    Uncertain,
}

pub struct Switchboard {
    /// Ids rise, so the last entry is the latest call.
    calls: BTreeMap<u64, Pending>,
    last_id: u64,
    notifications: Arc<Quota>,
    served: Served,
    abandoned: HashMap<Caller, Instant>,
    /// The upstream's open questions, by the id that it gave them.
    pub questions: HashMap<Id, AbortHandle>,
    /// Questions kept for the owner's next call.
    pub held: Vec<Question>,
}

impl Switchboard {
    pub fn new(owner: Option<Caller>, notifications: Arc<Quota>) -> Self {
        Self {
            calls: BTreeMap::new(),
            last_id: 0,
            notifications,
            served: owner.map_or(Served::Nobody, Served::One),
            abandoned: HashMap::new(),
            questions: HashMap::new(),
            held: Vec::new(),
        }
    }

    /// Registers a call and returns its id, unless there are too many.
    pub fn open(&mut self, asker: Option<Asker>) -> Option<u64> {
        if self.calls.len() >= MAX_CALLS {
            return None;
        }
        match (&self.served, &asker) {
            (Served::Nobody, Some(asker)) => self.served = Served::One(asker.caller.clone()),
            (Served::One(caller), Some(asker)) if *caller != asker.caller => self.served = Served::Many,
            _ => {}
        }
        self.last_id += 1;
        self.calls.insert(
            self.last_id,
            Pending {
                asker,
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
        self.calls.remove(&id);
        is_open
    }

    /// Notes that a call is over for its client, although the upstream may not know that yet.
    pub fn abandon(&mut self, id: u64) {
        if let Some(caller) = self.asker(id).map(|asker| asker.caller.clone()) {
            self.abandoned.retain(|_, since| since.elapsed() < ECHO);
            self.abandoned.insert(caller, Instant::now());
        }
    }

    /// Queues an event for a call. Returns `false` if it was dropped because the client is too far behind.
    pub fn deliver(&mut self, id: u64, event: Event) -> bool {
        let Some(call) = self.calls.get_mut(&id).filter(|call| !call.finished) else { return true };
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

    pub fn has_calls(&self) -> bool {
        self.calls.values().any(|call| call.asker.is_some() && !call.finished)
    }

    pub fn asker(&self, id: u64) -> Option<&Asker> {
        self.calls.get(&id)?.asker.as_ref()
    }

    pub fn attribute(&self) -> Attribution {
        let mut open = self
            .calls
            .iter()
            .rev()
            .filter(|(_, call)| !call.finished)
            .filter_map(|(id, call)| Some((*id, &call.asker.as_ref()?.caller)));
        match (open.next(), &self.served) {
            (None, Served::One(caller)) => Attribution::Caller(caller.clone()),
            (None, _) => Attribution::Nobody,
            (Some((latest, caller)), Served::Many) => {
                let echoes = self
                    .abandoned
                    .iter()
                    .filter(|(_, since)| since.elapsed() < ECHO)
                    .map(|(caller, _)| caller);
                let alone = open.map(|(_, caller)| caller).chain(echoes).all(|other| other == caller);
                if alone { Attribution::Call(latest) } else { Attribution::Uncertain }
            }
            (Some((latest, _)), _) => Attribution::Call(latest),
        }
    }
}

#[cfg(test)]
mod tests {
    use portico_protocol::Object;

    use super::*;

    fn board() -> Switchboard {
        Switchboard::new(None, Quota::new("cap", 16 << 20))
    }

    fn call(board: &mut Switchboard, caller: &str) -> u64 {
        board.open(Some(Asker { caller: Caller::new(caller), capabilities: Capabilities::NONE })).unwrap()
    }

    fn complete(board: &mut Switchboard, id: u64) {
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

    #[test]
    fn a_message_is_nobodys_while_two_callers_have_calls() {
        let mut board = board();
        let (first, second) = (call(&mut board, "a"), call(&mut board, "b"));
        assert_eq!(board.attribute(), Attribution::Uncertain);
        complete(&mut board, second);
        assert_eq!(board.attribute(), Attribution::Call(first));
        complete(&mut board, first);
        assert_eq!(board.attribute(), Attribution::Nobody);
    }

    #[tokio::test(start_paused = true)]
    async fn an_abandoned_call_counts_for_a_minute() {
        let mut board = board();
        let (abandoned, live) = (call(&mut board, "a"), call(&mut board, "b"));
        assert!(board.close(abandoned));
        assert_eq!(board.attribute(), Attribution::Uncertain);
        tokio::time::advance(ECHO).await;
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
