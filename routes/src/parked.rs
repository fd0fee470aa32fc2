//! Calls that wait for a modern client to come back with an answer.

use std::{collections::HashMap, future::poll_fn, sync::Arc, task::Poll};

use parking_lot::Mutex;
use portico_protocol::{Caller, Question, random_id};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::running::RunningCall;

const MAX_PARKED: usize = 4096;
const MAX_PER_CALLER: usize = 1024;

/// A call's reply stream, with whatever the layers hold for it, and the question that it waits on.
pub struct Parked {
    // This field is dropped first, so the call is cancelled before its question is refused.
    pub running: RunningCall,
    pub question: Question,
}

/// A parked call, shared with the task that keeps it going.
type SharedCall = Arc<Mutex<Option<Parked>>>;

struct Slot {
    caller: Caller,
    parked: SharedCall,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct ParkedCalls(Mutex<HashMap<String, Slot>>);

impl ParkedCalls {
    /// Returns the handle, or the call itself if there is no room. After `ending` no answer can come,
    /// so the call is cancelled rather than left to hold up a shutdown.
    pub fn put(
        self: &Arc<Self>,
        caller: &Caller,
        parked: Parked,
        ending: CancellationToken,
    ) -> Result<String, Box<Parked>> {
        let mut slots = self.0.lock();
        let of_caller = slots.values().filter(|slot| slot.caller == *caller);
        if slots.len() >= MAX_PARKED || of_caller.count() >= MAX_PER_CALLER {
            tracing::warn!(%caller, "refused a question: too many calls are waiting for answers");
            return Err(Box::new(parked));
        }
        let handle = random_id();
        let parked = Arc::new(Mutex::new(Some(parked)));
        let task = tokio::spawn(Arc::clone(self).advance(handle.clone(), Arc::clone(&parked), ending));
        let slot = Slot { caller: caller.clone(), parked, _task: AbortOnDropHandle::new(task) };
        slots.insert(handle.clone(), slot);
        Ok(handle)
    }

    /// Keeps a parked call going until it is taken, and drops it if no answer comes.
    async fn advance(self: Arc<Self>, handle: String, parked: SharedCall, ending: CancellationToken) {
        let advance = poll_fn(|cx| {
            parked.lock().iter_mut().for_each(|parked| parked.running.poll_into_buffer(cx));
            Poll::<()>::Pending
        });
        ending.run_until_cancelled(tokio::time::timeout(Question::ANSWER_TIMEOUT, advance)).await;
        drop(self.take(&handle));
    }

    /// A handle works only once.
    pub fn take(&self, handle: &str) -> Option<Parked> {
        let slot = self.0.lock().remove(handle)?;
        slot.parked.lock().take()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use portico_protocol::{Object, QuestionKind};
    use tokio::time::sleep;

    use super::*;

    fn park(calls: &Arc<ParkedCalls>, caller: &str) -> Option<String> {
        let parked = Parked {
            running: RunningCall::new(
                Box::pin(futures_util::stream::pending()),
                crate::drain::Drain::default().count_call(),
            ),
            question: Question::new(QuestionKind::Roots, Object::new()).0,
        };
        calls.put(&Caller::new(caller), parked, CancellationToken::new()).ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_waits_ten_minutes_for_its_answer() {
        let calls = Arc::default();
        let [prompt, late] = ["ada"; 2].map(|caller| park(&calls, caller).unwrap());
        sleep(Duration::from_secs(599)).await;
        assert!(calls.take(&prompt).is_some());
        sleep(Duration::from_secs(2)).await;
        assert!(calls.take(&late).is_none());
    }

    #[tokio::test]
    async fn one_caller_cannot_take_every_slot() {
        let calls = Arc::default();
        assert_eq!((0..MAX_PARKED).map_while(|_| park(&calls, "ada")).count(), MAX_PER_CALLER);
        assert!(park(&calls, "bob").is_some());
    }

    #[tokio::test]
    async fn all_callers_together_have_only_so_many_slots() {
        let calls = Arc::default();
        let handles: Vec<_> = (0..5000).map_while(|caller| park(&calls, &caller.to_string())).collect();
        assert_eq!(handles.len(), 4096);
        calls.take(&handles[0]).unwrap();
        assert!(park(&calls, "ada").is_some() && park(&calls, "bob").is_none());
    }
}
