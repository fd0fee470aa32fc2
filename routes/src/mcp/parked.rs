//! Calls that wait for a modern client to come back with an answer.

use std::{collections::HashMap, future::poll_fn, sync::Arc, task::Poll};

use parking_lot::Mutex;
use portico_protocol::{Caller, Question, random_id};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::running::Running;

const MAX_PARKED: usize = 4096;
const MAX_PER_CALLER: usize = 1024;

/// The original reply stream, with whatever the layers hold for it.
pub struct Parked {
    // Declared first so that it is dropped first: the call is cancelled before its question is refused.
    pub running: Running,
    pub question: Question,
}

struct Slot {
    caller: Caller,
    /// Shared with the task that keeps the call going.
    parked: Arc<Mutex<Option<Parked>>>,
    _expiry: AbortOnDropHandle<()>,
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
        if slots.len() >= MAX_PARKED
            || slots.values().filter(|slot| slot.caller == *caller).count() >= MAX_PER_CALLER
        {
            tracing::warn!(%caller, "refused a question: too many calls are waiting for answers");
            return Err(Box::new(parked));
        }
        let (handle, calls) = (random_id(), Arc::clone(self));
        let (expiring, parked) = (handle.clone(), Arc::new(Mutex::new(Some(parked))));
        let attended = Arc::clone(&parked);
        let expiry = tokio::spawn(async move {
            let attend = poll_fn(|cx| {
                attended.lock().iter_mut().for_each(|parked| parked.running.run_unheard(cx));
                Poll::<()>::Pending
            });
            ending.run_until_cancelled(tokio::time::timeout(Question::ANSWER_TIMEOUT, attend)).await;
            drop(calls.take(&expiring));
        });
        slots.insert(
            handle.clone(),
            Slot { caller: caller.clone(), parked, _expiry: AbortOnDropHandle::new(expiry) },
        );
        Ok(handle)
    }

    /// A handle works once.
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
            running: Running::new(
                Box::pin(futures_util::stream::pending()),
                crate::Drain::default().count_call(),
            ),
            question: Question::new(QuestionKind::Roots, Object::new()).0,
        };
        calls.put(&Caller::new(caller), parked, CancellationToken::new()).ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_waits_ten_minutes_for_its_answer() {
        let calls = Arc::default();
        let (prompt, late) = (park(&calls, "ada").unwrap(), park(&calls, "ada").unwrap());
        sleep(Duration::from_secs(599)).await;
        assert!(calls.take(&prompt).is_some());
        sleep(Duration::from_secs(2)).await;
        assert!(calls.take(&late).is_none());
    }

    #[tokio::test]
    async fn one_caller_cannot_take_every_place() {
        let calls = Arc::default();
        assert_eq!((0..MAX_PARKED).map_while(|_| park(&calls, "ada")).count(), MAX_PER_CALLER);
        assert!(park(&calls, "bob").is_some());
    }

    #[tokio::test]
    async fn all_callers_together_have_only_so_many_places() {
        let calls = Arc::default();
        let handles: Vec<_> = (0..5000).map_while(|caller| park(&calls, &caller.to_string())).collect();
        assert_eq!(handles.len(), 4096);
        calls.take(&handles[0]).unwrap();
        assert!(park(&calls, "ada").is_some() && park(&calls, "bob").is_none());
    }
}
