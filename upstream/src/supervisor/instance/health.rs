//! Health checks: an instance is up only while it answers.
//!
//! Many servers handle one request at a time, and answer no ping while they work. So silence counts only once
//! every call that could be keeping the server busy has had its `call_timeout`.

use std::{sync::Arc, time::Duration};

use futures_util::future::{FutureExt, select_all};
use portico_config::Launch;
use portico_protocol::Era;
use tokio::time::{sleep, sleep_until};

use super::{ByEra, Instance};
use crate::mcp::link::Link;

/// How often a check that has had no answer looks whether the calls before it have ended.
const CALL_POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Instance {
    /// Resolves once the upstream has stopped answering, with a phrase that follows its name.
    pub(super) async fn until_unresponsive(&self, links: &ByEra<Arc<Link>>) -> String {
        let distinct = if Arc::ptr_eq(&links[0], &links[1]) { &links[..1] } else { links };
        select_all(distinct.iter().map(|link| self.keep_checking(link).boxed())).await.0
    }

    async fn keep_checking(&self, link: &Arc<Link>) -> String {
        let mut changes = self.status.subscribe();
        loop {
            let config = self.config();
            let is_reconfigured = |_: &_| {
                let current = self.config();
                current.health != config.health || current.calls.call_timeout != config.calls.call_timeout
            };
            tokio::select! {
                () = sleep(config.health.interval) => {}
                () = link.call_timed_out(config.calls.call_timeout) => {}
                _ = changes.wait_for(is_reconfigured).map(drop) => continue,
            }
            let responses = link.response_count();
            let links = self.links_to_same_server();
            let answered_calls = || links.iter().map(|link| link.answered_calls()).sum::<u64>();
            let answered_before = answered_calls();
            let Err(cause) = self.check(link).await else { continue };
            // A server that has answered another request meanwhile is working through a queue, and calls on its
            // other links can overtake the check too. Those do not excuse a link whose own calls go unanswered.
            let is_working = link.response_count() != responses
                || answered_calls() != answered_before && !link.has_abandoned_calls();
            if !is_working {
                return cause;
            }
        }
    }

    async fn check(&self, link: &Arc<Link>) -> Result<(), String> {
        let limit = self.config().health.timeout;
        let silence = async {
            sleep(limit).await;
            // The gateway's own request can keep a server busy too, if its lists are known to be slow.
            sleep(self.expected_list_time()).await;
            self.wait_for_calls(true).await;
        };
        tokio::select! {
            biased;
            outcome = link.probe(limit / 2) => {
                let Err(failure) = outcome else { return Ok(()) };
                self.wait_for_calls(false).await;
                Err(format!("failed its health check: it {}", failure.detail))
            }
            () = silence => Err(format!("did not answer a health check within health.timeout ({limit:?})")),
        }
    }

    /// Waits until the calls that are in flight now have ended. Later ones stand behind the check, and are no excuse.
    ///
    /// A server that is busy cannot read a cancellation, so it may be working on a call that its client has left.
    async fn wait_for_calls(&self, including_cancelled: bool) {
        let links = self.links_to_same_server();
        let workloads: Vec<_> = links.iter().map(|link| link.workload()).collect();
        let last_active = workloads.iter().filter_map(|workload| workload.last_active).max();
        if let Some(last_active) = last_active.filter(|_| including_cancelled) {
            sleep_until(last_active + self.config().calls.call_timeout).await;
        }
        // A call's clock stands still while a person is being asked, so it can outlast that.
        while links.iter().zip(&workloads).any(|(link, workload)| link.has_calls_of(workload)) {
            sleep(CALL_POLL_INTERVAL).await;
        }
    }

    /// Each caller's session at a remote upstream leads to the same server, while each child is its own.
    fn links_to_same_server(&self) -> Vec<Arc<Link>> {
        let is_remote = matches!(self.config().launch, Launch::Remote(_));
        let pool = self.fleet.upgrade().filter(|_| is_remote).and_then(|fleet| fleet.pool(&self.name));
        let others = pool.map(|pool| pool.instances()).unwrap_or_default();
        let instances = others.iter().map(Arc::as_ref).chain([self]);
        instances.flat_map(|instance| Era::BOTH.map(|era| instance.open_link(era))).flatten().collect()
    }
}
