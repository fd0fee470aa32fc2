//! The process that polls a watch and prints its events.
//!
//! The agent reads only standard output, so errors are announced there too.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Write},
    mem::{Discriminant, discriminant},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use portico_protocol::{Json, Object};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    broken,
    file::{PollSpec, Watch, try_lock},
};
use crate::{
    access::Access,
    convention::meta_member,
    error::{ToolError, failed},
    rest::RestClient,
    tool::Route,
};

const EVENTS: &str = "gateway/events";
const POLL_SECONDS: u64 = 50;
const POLL_TIMEOUT: Duration = Duration::from_secs(POLL_SECONDS + 30);
const MIN_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// Fewer failures than this are probably a restart, which is not worth the agent's attention.
const FAILURES_TO_ANNOUNCE: u32 = 3;

/// Runs until the watch file is removed.
pub async fn follow(path: &Path) -> anyhow::Result<()> {
    let load = || Watch::load(path).with_context(|| format!("cannot watch {}", path.display()));
    // The file is loaded twice: no lock is made beside an invalid one, and its cursor is only valid under the lock.
    let access = load()?.access;
    let _lock = lock(path).await?;
    let removed = async {
        while exists(path) {
            sleep(MIN_DELAY).await;
        }
    };
    tokio::select! {
        failed = poll_forever(load()?, path) => failed,
        () = removed => announce(&access, "The watch has ended, because its bridge has."),
    }
}

async fn lock(path: &Path) -> anyhow::Result<File> {
    // The bridge holds the lock for a moment whenever the watch is activated.
    for _ in 0..10 {
        if let Some(lock) = try_lock(path).context("cannot lock the watch file")? {
            return Ok(lock);
        }
        sleep(MIN_DELAY / 10).await;
    }
    bail!("a watcher is already running for {}", path.display())
}

fn exists(path: &Path) -> bool {
    path.try_exists().unwrap_or(true)
}

async fn poll_forever(mut watch: Watch, path: &Path) -> anyhow::Result<()> {
    let rest = RestClient::new(Arc::clone(&watch.access))?;
    let mut outage = Outage::default();
    loop {
        let began = Instant::now();
        let (lines, cursor) = match poll(&rest, &watch.route, &watch.spec).await {
            Ok(events) => events,
            Err(error) => {
                if outage.should_announce(&error) {
                    let text = format!("The watch is failing, and will keep trying. {error}");
                    announce(&watch.access, text)?;
                }
                sleep(outage.retry_delay()).await;
                continue;
            }
        };
        if !std::mem::take(&mut outage).announced.is_empty() {
            announce(&watch.access, "The watch is working again.")?;
        }
        // Printing comes first: a watcher that dies in between repeats events rather than loses them.
        lines.iter().try_for_each(|line| print(&watch.access, line))?;
        let has_moved = watch.spec.cursor.replace(cursor) != watch.spec.cursor;
        if has_moved
            && exists(path)
            && let Err(error) = watch.save(path)
        {
            watch.access.log(format_args!("cannot save the cursor in {}: {error}", path.display()));
        }
        if lines.is_empty() || !has_moved {
            // A tool that does not wait would otherwise be called as fast as it can answer.
            sleep_until(began + MIN_DELAY).await;
        }
    }
}

async fn poll(rest: &RestClient, route: &Route, spec: &PollSpec) -> Result<(Vec<String>, Json), ToolError> {
    let mut arguments = spec.arguments.clone();
    if let Some(cursor) = &spec.cursor {
        arguments.set("cursor", cursor.clone());
    }
    arguments.set("timeout_seconds", POLL_SECONDS);
    let answer = timeout(POLL_TIMEOUT, rest.call(route, &spec.tool, &arguments)).await;
    let result = answer.map_err(|_| failed!("The tool did not answer in {POLL_TIMEOUT:?}."))??;
    if result.flag("isError") {
        return Err(failed!("The tool failed: {}", first_text(&result).unwrap_or_default()));
    }
    let events = meta_member(&result, EVENTS).and_then(|events| events.object()).unwrap_or_default();
    let lines = events.get("lines").and_then(Json::read);
    lines
        .zip(events.get("cursor").cloned())
        .ok_or_else(|| broken(format!("its result needs {EVENTS}, with \"lines\" of text and a \"cursor\"")))
}

fn first_text(result: &Object) -> Option<String> {
    result.get("content")?.items()?.iter().find_map(|block| block.object()?.get("text")?.read())
}

fn announce(access: &Access, text: impl Display) -> anyhow::Result<()> {
    print(access, format_args!("[portico] {text}"))
}

fn print(access: &Access, text: impl Display) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{}", access.safe_line(text)).context("cannot print an event")
}

/// The failures since the last success.
#[derive(Default)]
struct Outage {
    failures: u32,
    announced: Vec<Discriminant<ToolError>>,
}

impl Outage {
    /// Counts a failure, and says whether the agent should hear of it.
    fn should_announce(&mut self, error: &ToolError) -> bool {
        self.failures = self.failures.saturating_add(1);
        let is_new = match error {
            // These errors do not go away by themselves.
            ToolError::Unauthorized(_) | ToolError::BrokenConvention { .. } => {
                !self.announced.contains(&discriminant(error))
            }
            _ => self.failures >= FAILURES_TO_ANNOUNCE && self.announced.is_empty(),
        };
        self.announced.extend(is_new.then(|| discriminant(error)));
        is_new
    }

    fn retry_delay(&self) -> Duration {
        MIN_DELAY.saturating_mul(2_u32.saturating_pow(self.failures.saturating_sub(1))).min(MAX_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_thirty_seconds_and_only_the_third_failure_is_announced() {
        let mut outage = Outage::default();
        let course: Vec<_> = (0..100)
            .map(|_| (outage.should_announce(&failed!("down")), outage.retry_delay().as_secs()))
            .collect();
        assert_eq!(course[..5], [(false, 1), (false, 2), (true, 4), (false, 8), (false, 16)]);
        assert_eq!(course[5..], [(false, 30); 95]);
    }

    #[test]
    fn a_lasting_error_is_announced_immediately_and_only_once() {
        let mut outage = Outage::default();
        let refused = || ToolError::Unauthorized(String::new());
        let errors = [refused(), refused(), failed!("down"), broken(String::new()), refused()];
        assert_eq!(errors.map(|error| outage.should_announce(&error)), [true, false, false, true, false]);
    }
}
