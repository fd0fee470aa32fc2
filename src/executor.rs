//! The Tokio runtime that a command runs on.

use std::{env, thread, time::Duration};

use anyhow::Context;

const MAX_THREADS: usize = 1024;
/// The wait for the last tasks has a limit, because a DNS look-up or a read of standard input cannot be interrupted.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(250);

/// Runs `work` with a thread for every second core, unless `TOKIO_WORKER_THREADS` says otherwise. The other cores are
/// for the children, and a thread that has little to do spends more on being woken than on calls.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let threads = match env::var_os("TOKIO_WORKER_THREADS") {
        None => thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)),
        Some(text) => (text.to_string_lossy().parse().ok().filter(|count| (1..=MAX_THREADS).contains(count)))
            .with_context(|| {
                format!("TOKIO_WORKER_THREADS must be a number from 1 to {MAX_THREADS}, or unset")
            })?,
    };
    block_on_threads(threads, work)
}

/// Runs `work`, and then drops the tasks that are left, which ends their children and journals their calls.
pub fn block_on_threads<T>(
    threads: usize,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    outcome
}
