//! The process that polls a watch and prints its events.
//!
//! The agent hears of standard output alone, so that is also where trouble is announced.

use std::{
    fmt::Display,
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
    file::{Claim, Watch},
};
use crate::{
    access::Access,
    convention::addressed,
    fault::{Fault, failed},
    rest::Rest,
};

const EVENTS: &str = "gateway/events";
const POLL_SECONDS: u64 = 50;
const POLL_DEADLINE: Duration = Duration::from_secs(POLL_SECONDS + 30);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Fewer failures than this are a restart, and not worth the agent's attention.
const NEWSWORTHY: u32 = 3;

/// Runs until the watch file is removed.
pub async fn follow(path: &Path) -> anyhow::Result<()> {
    let load = || Watch::load(path).with_context(|| format!("cannot watch {}", path.display()));
    // Nothing is put beside a file that is no watch, and a watch's cursor only counts once it is claimed.
    let access = load()?.access;
    let _claim = claim(path).await?;
    let removed = async {
        while is_there(path) {
            sleep(SHORTEST_PAUSE).await;
        }
    };
    tokio::select! {
        failure = repeat(load()?, path) => failure,
        () = removed => announce(&access, "The watch has ended, because its bridge has."),
    }
}

async fn claim(path: &Path) -> anyhow::Result<Claim> {
    // The bridge holds the claim for a moment whenever the watch is activated.
    for _ in 0..10 {
        if let Some(claim) = Claim::take(path).context("cannot lock the watch file")? {
            return Ok(claim);
        }
        sleep(SHORTEST_PAUSE / 10).await;
    }
    bail!("a watcher is already running for {}", path.display())
}

fn is_there(path: &Path) -> bool {
    path.try_exists().unwrap_or(true)
}

async fn repeat(mut watch: Watch, path: &Path) -> anyhow::Result<()> {
    let (rest, mut outage) = (Rest::new(Arc::clone(&watch.access))?, Outage::default());
    loop {
        let began = Instant::now();
        let (lines, cursor) = match poll(&rest, &watch).await {
            Ok(events) => events,
            Err(fault) => {
                if outage.is_news(&fault) {
                    announce(
                        &watch.access,
                        format_args!("The watch is failing, and will keep trying. {fault}"),
                    )?;
                }
                sleep(outage.pause()).await;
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
            && is_there(path)
            && let Err(error) = watch.save(path)
        {
            watch.access.note(format_args!("cannot save the cursor in {}: {error}", path.display()));
        }
        if lines.is_empty() || !has_moved {
            // A tool that does not wait would otherwise be called as fast as it can answer.
            sleep_until(began + SHORTEST_PAUSE).await;
        }
    }
}

async fn poll(rest: &Rest, Watch { route, spec, .. }: &Watch) -> Result<(Vec<String>, Json), Fault> {
    let mut arguments = spec.arguments.clone();
    if let Some(cursor) = &spec.cursor {
        arguments.set("cursor", cursor.clone());
    }
    arguments.set("timeout_seconds", POLL_SECONDS);
    let answer = timeout(POLL_DEADLINE, rest.call(route, &spec.tool, &arguments)).await;
    let result = answer.map_err(|_| failed!("The tool did not answer in {POLL_DEADLINE:?}."))??;
    if result.flag("isError") {
        return Err(failed!("The tool failed: {}", first_text(&result).unwrap_or_default()));
    }
    let events = addressed(&result, EVENTS).and_then(|events| events.object()).unwrap_or_default();
    let (lines, cursor) = (events.get("lines").and_then(Json::read), events.get("cursor").cloned());
    lines
        .zip(cursor)
        .ok_or_else(|| broken(format!("its result needs {EVENTS}, with \"lines\" of text and a \"cursor\"")))
}

fn first_text(result: &Object) -> Option<String> {
    result.get("content")?.items()?.iter().find_map(|block| block.object()?.get("text")?.read())
}

fn announce(access: &Access, news: impl Display) -> anyhow::Result<()> {
    print(access, format_args!("[portico] {news}"))
}

fn print(access: &Access, text: impl Display) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{}", access.line(text)).context("cannot print an event")
}

/// The failures since the last success.
#[derive(Default)]
struct Outage {
    failures: u32,
    announced: Vec<Discriminant<Fault>>,
}

impl Outage {
    /// Counts a failure, and says whether the agent should hear of it.
    fn is_news(&mut self, fault: &Fault) -> bool {
        self.failures = self.failures.saturating_add(1);
        let is_news = match fault {
            Fault::Failed(_) => self.failures >= NEWSWORTHY && self.announced.is_empty(),
            // These will not pass by themselves.
            Fault::Unauthorized(_) | Fault::Broken { .. } => !self.announced.contains(&discriminant(fault)),
        };
        self.announced.extend(is_news.then(|| discriminant(fault)));
        is_news
    }

    fn pause(&self) -> Duration {
        SHORTEST_PAUSE
            .saturating_mul(2_u32.saturating_pow(self.failures.saturating_sub(1)))
            .min(LONGEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_thirty_seconds_and_only_the_third_failure_is_news() {
        let mut outage = Outage::default();
        let course: Vec<_> =
            (0..100).map(|_| (outage.is_news(&failed!("down")), outage.pause().as_secs())).collect();
        assert_eq!(course[..5], [(false, 1), (false, 2), (true, 4), (false, 8), (false, 16)]);
        assert_eq!(course[5..], [(false, 30); 95]);
    }

    #[test]
    fn a_lasting_fault_is_news_at_once_but_once() {
        let (mut outage, refused) = (Outage::default(), || Fault::Unauthorized(String::new()));
        let faults = [refused(), refused(), failed!("down"), broken(String::new()), refused()];
        assert_eq!(faults.map(|fault| outage.is_news(&fault)), [true, false, false, true, false]);
    }
}
