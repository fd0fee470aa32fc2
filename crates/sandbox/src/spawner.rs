//! The thread on which children are started.
//!
//! Starting one blocks for a millisecond or more, and a reload may start hundreds, so the runtime's threads must not do
//! it. Nor may Tokio's blocking threads: they end when idle, and a child that has asked for a signal at its parent's death
//! gets that signal when the thread which started it ends.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use tokio::{
    runtime::Handle,
    sync::{OnceCell, mpsc, oneshot},
};

type Job = Box<dyn FnOnce() + Send>;

static JOBS: OnceCell<mpsc::Sender<Job>> = OnceCell::const_new();

/// Runs `start` on that thread, within the caller's runtime. If the caller stops waiting, the outcome is dropped.
pub async fn run<T: Send + 'static>(start: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let jobs = JOBS.get_or_try_init(async || start_thread()).await?;
    let runtime = Handle::current();
    let (sender, outcome) = oneshot::channel();
    let job = move || {
        let _entered = runtime.enter();
        if !sender.is_closed() {
            drop(sender.send(start()));
        }
    };
    // A job that cannot be sent is dropped with its sender, which is reported below.
    drop(jobs.send(Box::new(job)).await);
    outcome.await.map_err(|_| io::Error::other("the thread that starts children has failed"))?
}

fn start_thread() -> io::Result<mpsc::Sender<Job>> {
    let (sender, mut jobs) = mpsc::channel::<Job>(1);
    thread::Builder::new().name("spawner".into()).spawn(move || {
        while let Some(job) = jobs.blocking_recv() {
            // The thread has to outlive the children that it has started.
            drop(catch_unwind(AssertUnwindSafe(job)));
        }
    })?;
    Ok(sender)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_child_is_started_on_one_other_thread_even_after_a_panic() {
        let thread_of_start = || run(|| Ok(thread::current().id()));
        let first = thread_of_start().await.unwrap();
        assert!(run::<()>(|| panic!("on purpose")).await.is_err());
        assert_eq!(thread_of_start().await.unwrap(), first);
        assert_ne!(first, thread::current().id());
    }
}
