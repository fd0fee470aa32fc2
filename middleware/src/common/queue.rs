//! Waiting for a limit, with callers taking turns.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use portico_protocol::Caller;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

/// The most calls of one caller that wait for one limit.
const MAX_WAITING: usize = 1024;

/// A queue in which only the first call of each caller competes for the front, so a flood delays another caller by
/// one call and no more. tokio's mutexes are fair, which keeps the order.
#[derive(Debug, Default)]
pub struct Queue {
    waiting: AtomicUsize,
    by_caller: parking_lot::Mutex<HashMap<Caller, CallerQueue>>,
    front: Mutex<()>,
}

/// The waiting calls of one caller: how many there are, and the lock that the first of them holds.
type CallerQueue = (usize, Arc<Mutex<()>>);

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.waiting.load(Relaxed) == 0
    }

    /// Runs `acquire` when it is this call's turn.
    pub async fn wait<T>(
        &self,
        caller: &Caller,
        deadline: Instant,
        acquire: impl Future<Output = T>,
    ) -> Option<T> {
        let callers_lock = self.join(caller)?;
        scopeguard::defer!(self.leave(caller));
        let turn = async {
            let _first_of_caller = callers_lock.lock().await;
            let _front = self.front.lock().await;
            acquire.await
        };
        timeout_at(deadline, turn).await.ok()
    }

    fn join(&self, caller: &Caller) -> Option<Arc<Mutex<()>>> {
        let mut by_caller = self.by_caller.lock();
        let (count, lock) = by_caller.entry(caller.clone()).or_default();
        (*count < MAX_WAITING).then(|| {
            *count += 1;
            self.waiting.fetch_add(1, Relaxed);
            Arc::clone(lock)
        })
    }

    fn leave(&self, caller: &Caller) {
        self.waiting.fetch_sub(1, Relaxed);
        let mut by_caller = self.by_caller.lock();
        match by_caller.get_mut(caller) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => drop(by_caller.remove(caller)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_caller_with_1024_calls_waiting_is_refused_another_and_others_are_not() {
        let queue = Queue::default();
        let [ada, bob] = ["ada", "bob"].map(Caller::new);
        let deadline = Instant::now() + Duration::from_secs(1);
        let wait = |caller| Box::pin(queue.wait(caller, deadline, pending::<()>()));
        let mut waiting: Vec<_> = (0..1024).map(|_| wait(&ada)).collect();
        assert!(waiting.iter_mut().all(|call| call.now_or_never().is_none()));
        assert_eq!(wait(&ada).now_or_never(), Some(None));
        assert_eq!(wait(&bob).now_or_never(), None);
        waiting.pop();
        assert_eq!(wait(&ada).now_or_never(), None);
        drop(waiting);
        assert!(queue.is_empty() && queue.by_caller.lock().is_empty());
    }
}
