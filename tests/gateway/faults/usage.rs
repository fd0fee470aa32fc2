//! Measures the memory, descriptors, tasks and children of the gateway's process.

use std::{fs, time::Duration};

use tokio::time::{Instant, sleep};

use super::CALLERS;
use crate::harness::{Gateway, sample, token, within};

/// This is longer than the gateway keeps an idle connection to an upstream, or waits for a child to exit.
const SETTLE_DELAY: Duration = Duration::from_secs(6);
/// Allows for freed memory that the allocator keeps, and for the gateway's records of ended sessions.
const MEMORY_ALLOWANCE: usize = 12 << 20;

#[derive(Debug)]
pub struct ResourceUsage {
    memory: usize,
    counts: Counts,
}

#[derive(Debug, PartialEq, Eq)]
struct Counts {
    descriptors: usize,
    tasks: usize,
    processes: usize,
    calls: usize,
    buffered_bytes: usize,
}

/// The gateway's children, with those that it has yet to reap.
pub fn children(gateway: &Gateway) -> Vec<i32> {
    let parent = gateway.pid().as_raw_nonzero().to_string();
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_child = |pid: &i32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        stat.rsplit(") ").next().and_then(|fields| fields.split(' ').nth(1)) == Some(&parent)
    };
    pids.filter(is_child).collect()
}

impl ResourceUsage {
    /// Waits until the counts have stopped changing. Each of the `subscriptions` that are still open has a task, which
    /// is not counted.
    pub async fn at_rest(gateway: &Gateway, subscriptions: usize) -> Self {
        let endpoint = gateway.endpoint("/metrics").with_bearer(&token(CALLERS[0]));
        let measure = async || {
            let metrics = endpoint.page().await;
            let figure = |series: &str| sample(&metrics, series) as usize;
            let buffered = |kind| figure(&format!("portico_buffered_bytes{{kind=\"{kind}\"}}"));
            let counts = Counts {
                descriptors: figure("process_open_fds"),
                tasks: figure("portico_tasks").saturating_sub(subscriptions),
                processes: children(gateway).len(),
                calls: figure("portico_calls_in_flight"),
                buffered_bytes: ["requests", "replies", "notifications"].map(buffered).iter().sum(),
            };
            Self { memory: figure("process_resident_memory_bytes"), counts }
        };
        let settling = async {
            let mut last = measure().await;
            let mut since = Instant::now();
            while since.elapsed() < SETTLE_DELAY {
                sleep(SETTLE_DELAY / 20).await;
                let earlier = std::mem::replace(&mut last, measure().await);
                if earlier.counts != last.counts {
                    since = Instant::now();
                }
            }
            last
        };
        within("the gateway to come to rest", settling).await
    }

    pub fn excess_over(&self, baseline: &Self) -> impl Iterator<Item = String> {
        let now = &self.counts;
        let then = &baseline.counts;
        let figures = [
            ("bytes of memory", self.memory, baseline.memory + MEMORY_ALLOWANCE),
            ("descriptors", now.descriptors, then.descriptors),
            ("tasks", now.tasks, then.tasks),
            ("processes", now.processes, then.processes),
            ("calls in flight", now.calls, 0),
            ("buffered bytes", now.buffered_bytes, 0),
        ];
        let excess = figures.into_iter().filter(|(_, left, allowed)| left > allowed);
        excess.map(|(what, left, allowed)| format!("{left} {what} are left, and at most {allowed} should be"))
    }
}
