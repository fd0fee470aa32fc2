//! Health checks: an instance is up only while it answers.
//!
//! Many servers handle one request at a time, and answer no ping while they work. So silence counts only once
//! every call that could be keeping the server busy has had its `call_timeout`.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::{FutureExt, select_all};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until},
};

use super::Instance;
use crate::{
    catalog::ByEra,
    mcp::link::{
        Link,
        health::{call_timed_out, probe},
    },
};

/// How often checks that have had no answer look at the calls that are in flight.
const CALL_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How many callers' sessions may keep a stream open that nothing needs at present.
const MAX_LINGERING_STREAMS: usize = 128;

/// The calls that one server has been given, on all the links to it. Each caller's session at a remote upstream leads
/// to the same server, so there may be thousands of links, and no single check walks through them.
pub struct ServerLoad {
    /// The links count their answers to clients' calls in this.
    pub answered_calls: Arc<AtomicU64>,
    /// The links that are being checked, by address.
    links: Mutex<HashMap<usize, Arc<Link>>>,
    latest: Mutex<Option<Arc<Sample>>>,
    pub lingering_streams: Semaphore,
}

impl Default for ServerLoad {
    fn default() -> Self {
        Self {
            answered_calls: Arc::default(),
            links: Mutex::default(),
            latest: Mutex::default(),
            lingering_streams: Semaphore::new(MAX_LINGERING_STREAMS),
        }
    }
}

/// The calls that a server may have been working on at one moment.
struct Sample {
    taken_at: Instant,
    /// When the latest of them was sent or last reported progress, counting those that their clients have left.
    last_active: Option<Instant>,
    /// The links on which a client was waiting, each with the id of its latest request.
    busy: Vec<(Weak<Link>, u64)>,
}

impl ServerLoad {
    /// A sample from no earlier than now. All who ask within one poll interval share it.
    async fn sample(&self) -> Arc<Sample> {
        let asked = Instant::now();
        let due = self.latest.lock().as_ref().map(|latest| latest.taken_at + CALL_POLL_INTERVAL);
        if let Some(due) = due.filter(|due| *due > asked) {
            sleep_until(due).await;
        }
        let mut latest = self.latest.lock();
        latest.take_if(|latest| latest.taken_at < asked);
        Arc::clone(latest.get_or_insert_with(|| {
            let mut sample = Sample { taken_at: Instant::now(), last_active: None, busy: Vec::new() };
            for link in self.links.lock().values().filter(|link| !link.is_closed()) {
                let pending = link.pending.lock();
                sample.last_active = sample.last_active.max(pending.last_active());
                if pending.has_calls_up_to(pending.last_id) {
                    sample.busy.push((Arc::downgrade(link), pending.last_id));
                }
            }
            Arc::new(sample)
        }))
    }
}

/// Resolves once the upstream has stopped answering, with a phrase that follows its name.
pub async fn until_unresponsive(instance: &Instance, links: &ByEra<Arc<Link>>, load: &ServerLoad) -> String {
    let distinct = if Arc::ptr_eq(&links[0], &links[1]) { &links[..1] } else { links };
    select_all(distinct.iter().map(|link| HealthCheck { instance, link, load }.run().boxed())).await.0
}

/// The checks of one link, which counts towards its server's load for as long as they run.
struct HealthCheck<'a> {
    instance: &'a Instance,
    link: &'a Arc<Link>,
    load: &'a ServerLoad,
}

impl Drop for HealthCheck<'_> {
    fn drop(&mut self) {
        self.load.links.lock().remove(&Arc::as_ptr(self.link).addr());
    }
}

impl HealthCheck<'_> {
    async fn run(self) -> String {
        self.load.links.lock().insert(Arc::as_ptr(self.link).addr(), Arc::clone(self.link));
        let mut changes = self.instance.state.subscribe();
        loop {
            let config = self.instance.config();
            let is_reconfigured = |_: &_| {
                let current = self.instance.config();
                current.health != config.health || current.calls.call_timeout != config.calls.call_timeout
            };
            tokio::select! {
                () = self.next_due(config.health.interval) => {}
                () = call_timed_out(self.link, config.calls.call_timeout) => {}
                _ = changes.wait_for(is_reconfigured).map(drop) => continue,
            }
            let responses = self.link.pending.lock().responses;
            let answered_calls = self.load.answered_calls.load(Relaxed);
            let Err(cause) = Box::pin(self.check()).await else { continue };
            // A server that has answered another request meanwhile is working through a queue, and calls on its
            // other links can overtake the check too. Those do not excuse a link whose own calls go unanswered.
            let pending = self.link.pending.lock();
            let is_working = pending.responses != responses
                || self.load.answered_calls.load(Relaxed) != answered_calls
                    && pending.last_abandoned.is_none();
            if !is_working {
                return cause;
            }
        }
    }

    /// The common instance checks the server for all the sessions that are idle. One that is in use may have a
    /// subscription, whose stream could break without a sound.
    async fn next_due(&self, interval: Duration) {
        let Instance { role, usage, .. } = self.instance;
        sleep(interval).await;
        while role.is_session() && !usage.is_busy() {
            usage.next_use().await;
            sleep(interval).await;
        }
    }

    async fn check(&self) -> Result<(), String> {
        let limit = self.instance.config().health.timeout;
        let silence = async {
            sleep(limit).await;
            // The gateway's own request can keep a server busy too, if its lists are known to be slow.
            sleep(self.expected_list_duration()).await;
            self.wait_for_calls(true).await;
        };
        let outcome = tokio::select! {
            biased;
            outcome = probe(self.link, limit / 2) => outcome,
            () = silence => return Err(format!("did not answer a health check within health.timeout ({limit:?})")),
        };
        let Err(failure) = outcome else { return Ok(()) };
        self.wait_for_calls(false).await;
        Err(format!("failed its health check: it {}", failure.detail))
    }

    /// How long the lists that are being read now took the last time.
    fn expected_list_duration(&self) -> Duration {
        let lists = &self.instance.state.borrow().freshness;
        lists.iter().filter(|list| list.is_being_read).map(|list| list.read_duration).sum()
    }

    /// Waits until the calls that are in flight now have ended. Later ones stand behind the check, and are no excuse.
    ///
    /// A server that is busy cannot read a cancellation, so it may be working on a call that its client has left.
    async fn wait_for_calls(&self, including_cancelled: bool) {
        let sample = self.load.sample().await;
        if let Some(last_active) = sample.last_active.filter(|_| including_cancelled) {
            sleep_until(last_active + self.instance.config().calls.call_timeout).await;
        }
        // A call's clock stands still while a person is being asked, so it can outlast that.
        for (link, last_id) in &sample.busy {
            while link.upgrade().is_some_and(|link| link.pending.lock().has_calls_up_to(*last_id)) {
                sleep(CALL_POLL_INTERVAL).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn checks_that_fail_together_share_one_sample_that_is_no_older_than_they_are() {
        let load = ServerLoad::default();
        let first = load.sample().await;
        sleep(Duration::from_millis(1)).await;
        let samples = join_all((0..1000).map(|_| load.sample())).await;
        assert!(samples.iter().all(|sample| Arc::ptr_eq(sample, &samples[0])));
        assert!(samples[0].taken_at > first.taken_at);
    }
}
