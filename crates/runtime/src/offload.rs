//! Work that would hold up other calls if its own call did it.

use std::{panic::resume_unwind, sync::LazyLock};

use tokio::{
    sync::Semaphore,
    task::{JoinError, spawn_blocking},
};
use tokio_util::task::AbortOnDropHandle;

/// More at once would finish no sooner, hold more memory, and leave no core for calls.
static PERMITS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)))
});

/// Does work of a millisecond or more on another thread. That thread may end, so it must start no child process.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    in_own_task(async {
        let permit = PERMITS.acquire().await;
        let working = spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        joined(working).await
    })
    .await
}

/// [Offloads](offload) work that is slow, and does any other at once.
pub async fn offload_if<T: Send + 'static>(is_slow: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
    // The box spares the quick work from carrying the room for the slow.
    if is_slow { Box::pin(offload(work)).await } else { work() }
}

/// Runs work that holds a permit or a lock which others wait for. A call is not polled while its client is not reading,
/// so it could otherwise hold one for ever. Dropping the future ends the task.
pub async fn in_own_task<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    joined(AbortOnDropHandle::new(tokio::spawn(work))).await
}

async fn joined<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, time::Duration};

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_that_nobody_is_waiting_for_holds_up_no_other() {
        let count = std::thread::available_parallelism().unwrap().get().div_ceil(2);
        let permits = PERMITS.acquire_many(count as u32).await.unwrap();
        let mut unpolled: Vec<_> = (0..count).map(|_| Box::pin(offload(|| ()))).collect();
        assert!(unpolled.iter_mut().all(|work| work.now_or_never().is_none()));
        drop(permits);
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), offload(|| 7)).await, Ok(7));
    }

    #[tokio::test]
    async fn a_runtime_of_one_thread_goes_on_meanwhile() {
        let (sender, receiver) = mpsc::channel();
        let work = offload(move || receiver.recv_timeout(Duration::from_secs(60)));
        assert_eq!(tokio::join!(biased; work, async { sender.send(7) }), (Ok(7), Ok(())));
    }
}
