//! Statistics from the journal together with the store's daily totals.
//!
//! Both count the same calls, so each day is taken from only one of them: the one that has more. On a tie that is the
//! journal, whose times and durations are exact.

use std::{collections::BTreeMap, io, ops::ControlFlow, time::SystemTime};

use portico_config::{Config, Sources, edit};
use portico_store::Store;
use portico_telemetry::journal::{Entry, Filter, Reader};
use portico_usage::{Day, History, KEPT_DAYS};

use super::usage::{Labels, Usage};
use crate::{executor, output, render::counted};

/// The stored totals of the days that a filter touches. They are read a day at a time, since all could be large.
pub struct StoredTotals {
    config: Config,
    days: BTreeMap<Day, Comparison>,
}

/// How many of a day's calls each source has, whatever the filter.
struct Comparison {
    /// Calls from before this are only in the journal, as on the day of an upgrade, and are not compared.
    began: SystemTime,
    stored: u64,
    journalled: u64,
}

/// The stretches of time whose calls have been taken from the totals, by their day and their start.
#[derive(Default)]
pub struct Covered(BTreeMap<Day, SystemTime>);

impl Covered {
    /// Whether this is a call that has been counted already.
    pub fn has(&self, entry: &Entry) -> bool {
        let is_covered = |time| self.0.get(&Day::of(time)).is_some_and(|began| time >= *began);
        entry.ok.is_some() && entry.time().is_some_and(is_covered)
    }
}

impl StoredTotals {
    /// Finds the days that have totals, and tells the filter of the names in them.
    pub fn survey(sources: &Sources, filter: &mut Filter) -> anyhow::Result<Self> {
        // The store's settings may need variables that the rest of this command does without.
        let config = edit::load_if_any(&Sources { uses_store: true, ..sources.clone() })?.config;
        let is_touched = |day: &Day| {
            filter.since.is_none_or(|since| since < day.end())
                && filter.until.is_none_or(|until| day.start() < until)
        };
        let touched: Vec<_> = Day::latest(KEPT_DAYS).filter(is_touched).collect();
        let mut days = BTreeMap::new();
        read_each(&config, touched, |day, totals| {
            totals.rows().for_each(|(labels, _)| filter.note_names(&entry_of(labels)));
            days.insert(day, Comparison { began: totals.began, stored: totals.calls(), journalled: 0 });
        })?;
        Ok(Self { config, days })
    }

    pub fn is_empty(&self) -> bool {
        self.days.is_empty()
    }

    /// Adds the days of which the journal has fewer calls, and says what may still be missing.
    pub fn add_to(mut self, usage: &mut Usage, journal: &Reader, filter: &Filter) -> anyhow::Result<Covered> {
        self.count_journal(journal)?;
        let mut chosen = Vec::new();
        for (&day, &Comparison { began, stored, journalled }) in &self.days {
            let is_whole = filter.since.is_none_or(|since| since <= began)
                && filter.until.is_none_or(|until| until >= day.end().min(SystemTime::now()));
            if stored > journalled && is_whole {
                chosen.push(day);
            } else if stored > journalled {
                output::warn(format_args!(
                    "the journal lacks {} of {day}, and that day's totals cannot be split; \
                     give dates to --since and --until to count whole days",
                    counted((stored - journalled) as usize, "call")
                ));
            } else if stored < journalled && self.config.redis_url.is_some() {
                output::warn(format_args!(
                    "the totals of {day} are behind this journal, so other replicas' calls of that day are left out"
                ));
            }
        }

        let mut covered = Covered::default();
        read_each(&self.config, chosen, |day, totals| {
            covered.0.insert(day, totals.began);
            let day = day.to_string();
            for (labels, durations) in
                totals.rows().filter(|(it, _)| filter.admits_at_any_time(&entry_of(*it)))
            {
                let portico_usage::Labels { caller, upstream, tool, is_ok } = labels;
                let row = usage.row(&Labels {
                    caller: Some(caller),
                    upstream: Some(upstream),
                    tool,
                    day: Some(&day),
                });
                durations.iter().for_each(|(duration, count)| row.add_calls(count, duration, is_ok));
            }
        })?;
        self.explain(&covered);
        Ok(covered)
    }

    fn count_journal(&mut self, journal: &Reader) -> io::Result<()> {
        let Some(first) = self.days.values().next().map(|first| first.began) else { return Ok(()) };
        journal.read_back(|entry| {
            if let Some(time) = entry.ok.and(entry.time())
                && let Some(day) = self.days.get_mut(&Day::of(time))
            {
                day.journalled += u64::from(time >= day.began);
            }
            if entry.is_well_before(first) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
    }

    fn explain(&self, covered: &Covered) {
        let interval = humantime::format_duration(self.config.usage_save_interval);
        let lag = format!("are saved every {interval}, so the latest calls may be missing");
        if !covered.0.is_empty() {
            output::remark(format_args!(
                "Used the daily totals for {}. They {lag}.",
                counted(covered.0.len(), "day")
            ));
        } else if self.config.redis_url.is_some() {
            output::remark(format_args!("Other replicas' totals {lag}."));
        }
    }
}

fn read_each(
    config: &Config,
    days: Vec<Day>,
    mut visit: impl FnMut(Day, portico_usage::Totals),
) -> anyhow::Result<()> {
    executor::block_on_threads(1, async {
        let history = History::new(&Store::of(config));
        for day in days {
            if let Some(totals) = history.read(day).await? {
                visit(day, totals);
            }
        }
        Ok(())
    })
}

fn entry_of(labels: portico_usage::Labels<&str>) -> Entry<'static> {
    Entry::call(labels.caller, labels.upstream, labels.tool, labels.is_ok)
}
