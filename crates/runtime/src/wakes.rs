//! Polling a connection that wakes itself, without a trip through the scheduler each time.
//!
//! hyper hands each piece of a body over a channel, which wakes the sender. When one task has both ends, tokio
//! takes that for a yield: the task goes to the back of the queue, and another thread is roused to steal it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;

/// How often a connection may wake itself before other tasks get a turn.
const MAX_TURNS: usize = 16;

/// Takes a connection's wake-ups. They reach a task only while one is waiting, and not from that task itself.
pub struct Wakes {
    signal: Arc<Signal>,
    waker: Waker,
}

struct Signal {
    state: AtomicU8,
    task: AtomicWaker,
}

/// No wake-up has come since the last step began.
const QUIET: u8 = 0;
/// The same, and the task has gone to sleep.
const AWAITED: u8 = 1;
const RAISED: u8 = 2;

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(RAISED, SeqCst) == AWAITED {
            self.task.wake();
        }
    }
}

impl Default for Wakes {
    fn default() -> Self {
        let signal = Arc::new(Signal { state: RAISED.into(), task: AtomicWaker::new() });
        Self { waker: Arc::clone(&signal).into(), signal }
    }
}

impl Wakes {
    /// Whether one has come since the last step.
    pub fn has_any(&self) -> bool {
        self.signal.state.load(SeqCst) == RAISED
    }

    /// Takes steps until one is ready or has to wait. Each is told whether a wake-up came before it.
    pub fn drive<T>(
        &self,
        cx: &Context<'_>,
        mut step: impl FnMut(&mut Context<'_>, bool) -> Poll<T>,
    ) -> Poll<T> {
        let (own, Signal { state, task }) = (&mut Context::from_waker(&self.waker), &*self.signal);
        for _ in 0..MAX_TURNS {
            if let Poll::Ready(value) = step(own, state.swap(QUIET, SeqCst) == RAISED) {
                return Poll::Ready(value);
            }
            if !self.has_any() {
                task.register(cx.waker());
                // Another thread's may have come just before there was a task to pass it to.
                if state.compare_exchange(QUIET, AWAITED, SeqCst, SeqCst).is_ok() {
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
    fn run(wakes: &Wakes, task: &Wakes, restless: usize) -> (usize, bool) {
        let mut steps = 0;
        _ = task.drive(&Context::from_waker(Waker::noop()), |_, _| Poll::Ready(()));
        _ = wakes.drive(&Context::from_waker(&task.waker), |cx, _| {
            steps += 1;
            if steps <= restless {
                cx.waker().wake_by_ref();
            }
            Poll::<()>::Pending
        });
        (steps, task.has_any())
    }

    #[test]
    fn the_task_is_woken_from_outside_or_after_many_turns_and_not_otherwise() {
        let (wakes, task) = (Wakes::default(), Wakes::default());
        assert_eq!(run(&wakes, &task, usize::MAX), (MAX_TURNS, true));
        assert_eq!(run(&wakes, &task, 2), (3, false));
        wakes.waker.wake_by_ref();
        assert!(task.has_any());
    }

    #[tokio::test]
    async fn no_wake_up_from_another_thread_is_lost() {
        let (wakes, (sender, mut numbers)) = (Wakes::default(), tokio::sync::mpsc::channel(1));
        std::thread::spawn(move || (0..20_000).try_for_each(|number| sender.blocking_send(number)));
        for expected in 0..20_000 {
            let next = std::future::poll_fn(|cx| wakes.drive(cx, |cx, _| numbers.poll_recv(cx)));
            // The timer is looked at first, or its own wake-up would stand in for a lost one.
            tokio::select! {
                biased;
                () = tokio::time::sleep(std::time::Duration::from_secs(60)) => panic!("{expected} never came"),
                number = next => assert_eq!(number, Some(expected)),
            }
        }
    }
}
