//! Keeping hundreds of launchers from running at once, which would finish no sooner and leave no core for calls.

use std::{pin::pin, sync::LazyLock, thread, time::Duration};

use tokio::{sync::Semaphore, task::yield_now, time::timeout};

/// Work that takes longer is waiting rather than computing, perhaps for a file system that hangs. It goes on without a turn.
const TURN_TIMEOUT: Duration = Duration::from_millis(100);

/// A queue in which as many pieces of work run at a time as the machine has cores.
pub struct Turns(LazyLock<Semaphore>);

impl Turns {
    pub const fn new() -> Self {
        Self(LazyLock::new(|| Semaphore::new(thread::available_parallelism().map_or(1, usize::from))))
    }

    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let turn = self.0.acquire().await;
        // Work that never waits would otherwise follow the last at once, and no call would be read in between.
        yield_now().await;
        let mut work = pin!(work);
        let early = timeout(TURN_TIMEOUT, &mut work).await;
        drop(turn);
        match early {
            Ok(outcome) => outcome,
            Err(_) => work.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_waits_for_a_turn_and_work_that_hangs_gives_its_turn_up() {
        static TURNS: Turns = Turns::new();
        for _ in 0..TURNS.0.available_permits() {
            tokio::spawn(TURNS.run(pending::<()>()));
        }
        let started = Instant::now();
        while TURNS.0.available_permits() > 0 {
            yield_now().await;
        }
        assert_eq!(TURNS.run(async { started.elapsed() }).await, TURN_TIMEOUT);
    }
}
