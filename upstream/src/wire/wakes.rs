//! Polling a connection that wakes itself, without a trip through the scheduler each time.
//!
//! hyper hands each piece of a body over a channel, which wakes the sender. When one task has both ends, tokio
//! takes that for a yield: the task goes to the back of the queue, and another thread is roused to steal it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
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
    is_raised: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_raised.store(true, SeqCst);
        self.task.wake();
    }
}

impl Default for Wakes {
    fn default() -> Self {
        let signal = Arc::new(Signal { is_raised: true.into(), task: AtomicWaker::new() });
        Self { waker: Arc::clone(&signal).into(), signal }
    }
}

impl Wakes {
    /// Whether one has come since the last step.
    pub fn has_any(&self) -> bool {
        self.signal.is_raised.load(SeqCst)
    }

    /// Takes steps until one is ready or has to wait. Each is told whether a wake-up came before it.
    pub fn drive<T>(
        &self,
        cx: &Context<'_>,
        mut step: impl FnMut(&mut Context<'_>, bool) -> Poll<T>,
    ) -> Poll<T> {
        let own = &mut Context::from_waker(&self.waker);
        for _ in 0..MAX_TURNS {
            self.signal.task.take();
            if let Poll::Ready(value) = step(own, self.signal.is_raised.swap(false, SeqCst)) {
                return Poll::Ready(value);
            }
            if !self.has_any() {
                self.signal.task.register(cx.waker());
                // Another thread's may have come just before there was a task to pass it to.
                if !self.has_any() {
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
}
