//! Polling a connection that wakes itself, without a trip through the scheduler each time.
//!
//! hyper passes each piece of a body over a channel, which wakes the other end. When one task has both ends, tokio
//! treats that as a yield: the task goes to the back of the queue, and another thread is woken to steal it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;

/// How often a connection may wake itself before other tasks get a turn.
const MAX_POLLS: usize = 16;

/// Receives a connection's wake-ups, and passes one on only if the task that drives the connection is asleep.
pub struct ConnectionWaker {
    shared: Arc<Shared>,
    waker: Waker,
}

struct Shared {
    state: AtomicU8,
    task: AtomicWaker,
}

/// No wake-up has come since the last poll began.
const POLLING: u8 = 0;
/// No wake-up has come, and the task has gone to sleep.
const SLEEPING: u8 = 1;
const WOKEN: u8 = 2;

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == SLEEPING {
            self.task.wake();
        }
    }
}

impl Default for ConnectionWaker {
    fn default() -> Self {
        let shared = Arc::new(Shared { state: WOKEN.into(), task: AtomicWaker::new() });
        Self { waker: Arc::clone(&shared).into(), shared }
    }
}

impl ConnectionWaker {
    /// Whether a wake-up has come since the last poll.
    pub fn was_woken(&self) -> bool {
        self.shared.state.load(SeqCst) == WOKEN
    }

    /// Calls `step` until it is ready or has to wait, and tells it each time whether a wake-up has come.
    pub fn drive<T>(
        &self,
        cx: &Context<'_>,
        mut step: impl FnMut(&mut Context<'_>, bool) -> Poll<T>,
    ) -> Poll<T> {
        let own = &mut Context::from_waker(&self.waker);
        let Shared { state, task } = &*self.shared;
        for _ in 0..MAX_POLLS {
            if let Poll::Ready(value) = step(own, state.swap(POLLING, SeqCst) == WOKEN) {
                return Poll::Ready(value);
            }
            if !self.was_woken() {
                task.register(cx.waker());
                // Another thread may have woken the connection just before the task was registered.
                if state.compare_exchange(POLLING, SLEEPING, SeqCst, SeqCst).is_ok() {
                    return Poll::Pending;
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many steps are taken when the first so many wake themselves, and whether the task is woken.
    fn run(waker: &ConnectionWaker, task: &ConnectionWaker, self_waking: usize) -> (usize, bool) {
        let mut steps = 0;
        _ = task.drive(&Context::from_waker(Waker::noop()), |_, _| Poll::Ready(()));
        _ = waker.drive(&Context::from_waker(&task.waker), |cx, _| {
            steps += 1;
            if steps <= self_waking {
                cx.waker().wake_by_ref();
            }
            Poll::<()>::Pending
        });
        (steps, task.was_woken())
    }

    #[test]
    fn the_task_is_woken_from_outside_or_after_many_turns_and_not_otherwise() {
        let waker = ConnectionWaker::default();
        let task = ConnectionWaker::default();
        assert_eq!(run(&waker, &task, usize::MAX), (MAX_POLLS, true));
        assert_eq!(run(&waker, &task, 2), (3, false));
        waker.waker.wake_by_ref();
        assert!(task.was_woken());
    }

    #[tokio::test]
    async fn no_wake_up_from_another_thread_is_lost() {
        let waker = ConnectionWaker::default();
        let (sender, mut numbers) = tokio::sync::mpsc::channel(1);
        std::thread::spawn(move || (0..20_000).try_for_each(|number| sender.blocking_send(number)));
        for expected in 0..20_000 {
            let next = std::future::poll_fn(|cx| waker.drive(cx, |cx, _| numbers.poll_recv(cx)));
            // The timer is looked at first, or its own wake-up would stand in for a lost one.
            tokio::select! {
                biased;
                () = tokio::time::sleep(std::time::Duration::from_secs(60)) => panic!("{expected} never came"),
                number = next => assert_eq!(number, Some(expected)),
            }
        }
    }
}
