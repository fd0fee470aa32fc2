//! `portico logs`.

mod flags;
mod line;
mod stats;

use std::{ops::ControlFlow, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use portico_telemetry::journal::{Entry, Filter, Reader};

use self::{flags::Flags, stats::Stats};
use super::source::Source;
use crate::{output, render};

const DEFAULT_TAIL: usize = 50;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico logs --follow
  portico logs --upstream github --status err --since 1h
  portico logs --stats --since 2026-01-31
  portico logs --file calls.jsonl --events --json")]
pub struct Arguments {
    /// Read this journal instead of the config's
    #[arg(long, value_name = "FILE", conflicts_with_all = ["config", "env_file"])]
    file: Option<PathBuf>,
    /// Take the last N lines that match [default: 50, and all for --stats]
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<usize>,
    /// Go on printing lines as they are written
    #[arg(short, long)]
    follow: bool,
    /// Show counts, error rates and latencies for each tool, and a table of events
    #[arg(long, conflicts_with = "follow")]
    stats: bool,
    /// Print the journal's own lines, or with --stats one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: Flags,
}

pub fn run(Arguments { file, tail, follow, stats, json, source, filter }: Arguments) -> anyhow::Result<()> {
    let advice = if file.is_some() {
        "check the path"
    } else {
        "`portico serve` begins one at its first call or event"
    };
    let config = if file.is_none() { Some(Arc::new(source.load_unserved()?.config)) } else { None };
    let path = file.or_else(|| config.as_ref()?.log_file.clone()).context(
        "`log_file` sends the journal to standard error; if that was saved, name the file with --file",
    )?;
    let mut journal = Reader::open(path.clone())?;
    let mut filter = filter.into_filter(config.clone());
    let upstreams = config.iter().flat_map(|config| &config.upstreams);
    filter.allow_partial_names(&journal, upstreams.map(|upstream| &*upstream.name), Duration::MAX)?;
    if !journal.exists() {
        let absence = format!("there is no journal at {}", path.display());
        ensure!(follow, "{absence}; {advice}");
        output::remark(format_args!("Waiting: {absence} yet."));
    }

    if stats {
        let mut stats = Stats::default();
        latest(&journal, &filter, tail.unwrap_or(usize::MAX), |entry| stats.add(entry))?;
        return render::print_report(&stats.summary(), json);
    }
    let shown =
        |entry: &Entry| if json { render::inert_json(entry.line).to_string() } else { line::text(entry) };
    let mut lines = Vec::new();
    latest(&journal, &filter, tail.unwrap_or(DEFAULT_TAIL), |entry| lines.push(shown(entry)))?;
    lines.iter().rev().try_for_each(output::line)?;
    if !follow {
        if lines.is_empty() {
            output::remark("No line matches.");
        }
        return Ok(());
    }
    loop {
        journal.read_on(|entry| if filter.admits(entry) { output::line(shown(entry)) } else { Ok(()) })?;
        output::pause(POLL_INTERVAL)?;
    }
}

/// Visits the last `count` entries that the filter admits, the newest first.
fn latest(
    journal: &Reader,
    filter: &Filter,
    mut count: usize,
    mut visit: impl FnMut(&Entry),
) -> std::io::Result<()> {
    journal.read_back(|entry| {
        if count > 0 && filter.admits(entry) {
            visit(entry);
            count -= 1;
        }
        if count == 0 || filter.admits_nothing_before(entry) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })
}
