//! The threads on which searches run.

use std::{panic::resume_unwind, sync::LazyLock};

use portico_runtime::in_own_task;
use tokio::{
    sync::Semaphore,
    task::{JoinError, spawn_blocking},
};

/// Searches take half of the cores at most, however many there are of them.
static PERMITS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)))
});

/// Like [`portico_runtime::offload`], but with a queue of its own. In that one a search would wait while the lists of a
/// whole start are pinned and saved, and many searches would hold up other callers' rules and truncation.
pub async fn on_search_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = in_own_task(async {
        let permit = PERMITS.acquire().await;
        let working = spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        working.await
    });
    match outcome.await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
