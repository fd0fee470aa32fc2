//! `portico logs`.

mod csv;
mod line;
mod location;
mod stats;
mod totals;
mod usage;

use std::{
    ops::ControlFlow,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use portico_config::{Config, Sources};
use portico_telemetry::journal::{Entry, Filter, Name, Reader};
use portico_upstream::merged_tool_name_in;

use self::{location::Location, stats::Stats, totals::StoredTotals, usage::Grouping};
use super::source::Source;
use crate::{output, render};

const DEFAULT_TAIL: usize = 50;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico logs --follow
  portico logs --upstream github --status err --since 1h
  portico logs --stats --since 2026-01-31
  portico logs --stats --by caller --since 2026-01-01 --until 2026-02-01 --csv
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
    /// With --stats, add up the calls by this instead, and leave events out
    #[arg(long, value_name = "WHAT", requires = "stats", conflicts_with = "events")]
    by: Option<Grouping>,
    /// With --stats, print the calls' table for a spreadsheet
    #[arg(long, requires = "stats", conflicts_with_all = ["json", "events"])]
    csv: bool,
    /// Print the journal's own lines, or with --stats one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
struct FilterFlags {
    /// Only this upstream's lines; here and in --tool and --caller, part of a name or a pattern with * will do
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
    /// Only calls of this tool, by the name that clients see or by its upstream's own
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only this caller's calls, and the events about them
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only calls that ended this way
    #[arg(long, value_parser = ["ok", "err"])]
    status: Option<String>,
    /// Only lines this recent: a duration such as 15m, or a date or time in UTC
    #[arg(long, value_name = "WHEN", value_parser = Filter::moment)]
    since: Option<SystemTime>,
    /// Only lines from before this, which is written as for --since
    #[arg(long, value_name = "WHEN", value_parser = Filter::moment, conflicts_with = "follow")]
    until: Option<SystemTime>,
    /// Only events
    #[arg(long, conflicts_with_all = ["tool", "status"])]
    events: bool,
}

impl FilterFlags {
    /// With no `config` to say otherwise, tools are taken to have their default names.
    fn into_filter(self, config: Option<Arc<Config>>) -> Filter {
        Filter {
            upstream: self.upstream.map(Name::Whole),
            tool: self.tool.map(Name::Whole),
            caller: self.caller.map(Name::Whole),
            ok: self.status.map(|status| status == "ok"),
            since: self.since,
            until: self.until,
            events: self.events,
            merged_name: Box::new(move |upstream, tool| match &config {
                Some(config) => merged_tool_name_in(config, upstream, tool),
                None => format!("{upstream}__{tool}"),
            }),
        }
    }
}

pub fn run(
    Arguments { file, tail, follow, stats, by, csv, json, source, filter }: Arguments,
) -> anyhow::Result<()> {
    if let Some((since, until)) = filter.since.zip(filter.until) {
        ensure!(since < until, "--until must be later than --since; a date means the start of that day");
    }
    let (Location { path, config, advice }, sources) = match file {
        Some(file) => (Location::of_file(file), None),
        None => {
            let sources = Sources { serves: false, ..source.sources()? };
            (Location::of_config(&sources)?, Some(sources))
        }
    };
    let mut filter = filter.into_filter(config.clone());
    // The totals have neither events nor an order of calls.
    let wants_totals = stats && tail.is_none() && !filter.events;
    let totals = sources.filter(|_| wants_totals).and_then(|sources| survey(&sources, &mut filter));

    let mut journal = path.clone().map_or(Ok(Reader::empty()), Reader::open)?;
    let upstreams = config.iter().flat_map(|config| &config.upstreams);
    filter.allow_partial_names(&journal, upstreams.map(|upstream| &*upstream.name), Duration::MAX)?;
    if !journal.exists() && totals.as_ref().is_none_or(StoredTotals::is_empty) {
        let path = path.context(
            "`log_file` sends the journal to standard error; if that was saved, name the file with --file",
        )?;
        let absence = format!("there is no journal at {}", path.display());
        ensure!(follow, "{absence}; {advice}");
        output::remark(format_args!("Waiting: {absence} yet."));
    }

    if stats {
        let mut stats = Stats::new(by.unwrap_or(Grouping::Tool));
        let covered = totals.map(|totals| totals.add_to(&mut stats.usage, &journal, &filter));
        let covered = covered.transpose()?.unwrap_or_default();
        latest(&journal, &filter, tail.unwrap_or(usize::MAX), |entry| {
            if !covered.has(entry) {
                stats.add(entry);
            }
        })?;
        return match by {
            _ if csv => output::line(stats.usage.report().csv()),
            Some(_) => render::print_report(&stats.usage.report(), json),
            None => render::print_report(&stats.summary(), json),
        };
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

/// A store that is away is no reason to withhold what the journal has.
fn survey(sources: &Sources, filter: &mut Filter) -> Option<StoredTotals> {
    let warn = |error: &anyhow::Error| {
        output::warn(format_args!(
            "only the journal is counted, since the daily totals cannot be read: {error}"
        ));
    };
    StoredTotals::survey(sources, filter).inspect_err(warn).ok()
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
        let is_done = count == 0 || filter.admits_nothing_before(entry);
        if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
}
