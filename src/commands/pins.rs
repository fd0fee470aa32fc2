//! `portico pins`.

use std::fmt::{self, Display};

use anyhow::{Context, bail, ensure};
use portico_config::{Config, Lock, PinKey, PinMode};
use portico_store::Store;
use portico_upstream::pins::{self, Baseline, Change, ChangeKind, LockUse, PinStore, Review};
use serde::Serialize;

use super::source::Source;
use crate::{
    executor,
    one_shot::{OneShotGateway, failed_starts},
    output::{self, BAD, GOOD, STRONG, styled},
    render::{self, counted},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico pins
  portico pins --accept
  portico pins --accept github/create_issue
  portico pins --check")]
pub struct Arguments {
    /// Only these upstreams, or these tools and prompts of them
    #[arg(value_name = "UPSTREAM[/NAME]")]
    only: Vec<String>,
    /// Accept the changes, and write portico.lock
    #[arg(long, conflicts_with = "check")]
    accept: bool,
    /// Fail if anything differs from portico.lock; for CI, since it needs no stored state
    #[arg(long)]
    check: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { only, accept, check, json, source }: Arguments) -> anyhow::Result<()> {
    let loaded = if check { source.load_unserved()? } else { source.load_with_store()? };
    loaded.skipped().iter().for_each(output::warn);
    let has_lost_upstream = loaded.warnings.iter().any(|warning| warning.loses_upstream);
    let gateway = OneShotGateway::new(narrowed(loaded.config, &only)?)?;
    let store = (!check).then(|| PinStore::new(&Store::of(&gateway.config)));
    let (statuses, reviews) = gateway.run("Starting the upstreams", async |stacks| {
        let statuses = gateway.first_starts(stacks).await;
        (statuses, pins::review(&gateway.config, &stacks.catalogs, &gateway.redactor, store.as_ref()).await)
    })?;
    let mut reviews = reviews?;
    for review in &mut reviews {
        let upstream = &review.upstream.name;
        let is_chosen =
            |change: &Change| only.is_empty() || only.iter().any(|it| names(it, upstream, &change.key));
        review.changes.retain(is_chosen);
    }
    // What a gateway first sees needs no review, so it is shown only when it is about to be written down.
    let is_shown = |review: &&Review| accept || review.baseline != Baseline::None;
    let changed: usize = reviews.iter().filter(is_shown).map(|review| review.changes.len()).sum();
    let report = Report(reviews.iter().map(|review| Upstream::new(review, is_shown(&review))).collect());
    render::print_report(&report, json)?;

    let failures = failed_starts(&statuses);
    failures.iter().for_each(output::warn);
    if let Some(store) = store.filter(|_| accept) {
        reviews.retain(|review| review.has_lists || !review.changes.is_empty());
        executor::block_on(async {
            Ok(pins::accept(&gateway.config, &store, &reviews, LockUse::Always).await?)
        })?;
        let path =
            Lock::path_beside(gateway.config.lock.config_file.as_deref().context("there is no config file")?);
        let changes = counted(changed, "change");
        output::remark(format_args!(
            "Wrote {}, with {changes} accepted. Commit it, and reload any running gateway.",
            path.display()
        ));
    } else if changed > 0 && check {
        bail!("{} from portico.lock; `portico pins --accept` updates it", counted(changed, "difference"));
    } else if changed > 0 && !json {
        output::remark("To accept these changes, add --accept.");
    }
    ensure!(
        failures.is_empty(),
        "{} did not start, and so could not be compared",
        counted(failures.len(), "upstream")
    );
    ensure!(
        !(check && has_lost_upstream),
        "a server was left out of the config, and so could not be compared"
    );
    Ok(())
}

/// The configuration with only the upstreams that are to be compared, so that no other is started.
fn narrowed(mut config: Config, only: &[String]) -> anyhow::Result<Config> {
    let upstream_of = |chosen: &'_ String| chosen.split('/').next().unwrap_or_default().to_owned();
    let chosen: Vec<_> = only.iter().map(upstream_of).collect();
    for name in &chosen {
        let upstream = config
            .upstream(name)
            .with_context(|| format!("there is no upstream `{}`", output::inert(name)))?;
        ensure!(upstream.pins != PinMode::Off, "the upstream `{name}` has `pins: off`");
    }
    config.upstreams.retain(|it| it.pins != PinMode::Off && (chosen.is_empty() || chosen.contains(&it.name)));
    ensure!(!config.upstreams.is_empty(), "there is no upstream whose pins are on");
    Ok(config)
}

/// Whether `upstream` or `upstream/name` stands for this thing.
fn names(chosen: &str, upstream: &str, key: &PinKey) -> bool {
    chosen.split_once('/').map_or(chosen == upstream, |parts| parts == (upstream, key.name()))
}

#[derive(Serialize)]
struct Report(Vec<Upstream>);

#[derive(Serialize)]
struct Upstream {
    upstream: String,
    changes: Vec<Changed>,
    #[serde(skip)]
    heading: String,
}

#[derive(Serialize)]
struct Changed {
    what: String,
    change: ChangeKind,
    summary: &'static str,
    /// When a running gateway saw it, if the upstream does not list it so now.
    seen: Option<String>,
    diff: Vec<String>,
}

impl Upstream {
    fn new(review: &Review, has_baseline: bool) -> Self {
        let changed = |change: &Change| Changed {
            what: change.key.to_string(),
            change: change.kind,
            summary: change.summary(review.upstream.pins),
            seen: change.seen.map(|time| humantime::format_rfc3339_seconds(time).to_string()),
            diff: change.diff().into_iter().map(|line| format!("{} {}", line.sign, line.text)).collect(),
        };
        let changes: Vec<_> = review.changes.iter().filter(|_| has_baseline).map(changed).collect();
        let baseline = review.baseline.name();
        let heading = match changes.len() {
            0 if !review.has_lists => "it has listed nothing".into(),
            0 if !has_baseline => "no gateway has seen it yet, so there is nothing to compare with".into(),
            0 => format!("no change from {baseline} ({} pinned)", review.pinned_count()),
            count if review.baseline == Baseline::None => format!("{count} to pin"),
            count => format!("{} from {baseline}", counted(count, "change")),
        };
        Self { upstream: review.upstream.name.clone(), changes, heading }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for Upstream { upstream, changes, heading } in &self.0 {
            lines.push(format!("{}: {heading}", styled(STRONG, upstream)));
            for Changed { what, summary, seen, diff, .. } in changes {
                let seen =
                    seen.as_ref().map(|time| format!(" (a gateway saw this at {time})")).unwrap_or_default();
                lines.push(format!("\n  {}: {summary}{seen}", styled(STRONG, output::inert(what))));
                lines.extend(diff.iter().map(|line| match line.chars().next() {
                    Some('+') => format!("  {}", styled(GOOD, line)),
                    Some('-') => format!("  {}", styled(BAD, line)),
                    _ => format!("  {line}"),
                }));
            }
            lines.extend((!changes.is_empty()).then(String::new));
        }
        f.write_str(lines.join("\n").trim_end())
    }
}
