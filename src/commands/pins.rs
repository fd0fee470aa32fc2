//! `portico pins`.

use std::fmt::{self, Display};

use anyhow::{Context, bail, ensure};
use portico_config::{Config, Lock, PinMode};
use portico_oauth::hashed;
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

/// A server chooses both definitions, so an ID has to be long enough that it cannot find two with the same.
const ID_CHARS: usize = 27;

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
    /// Accept the changes, and write portico.lock; with the ID that was printed, only if they are still the same
    #[arg(long, value_name = "ID", require_equals = true, conflicts_with = "check")]
    accept: Option<Option<String>>,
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
    let reviews = reviews?;
    let is_accepting = accept.is_some();
    let chosen = choose(&reviews, &only, false);
    let acceptable = choose(&reviews, &only, true);
    let has_unnamed_sightings = count_changes(&acceptable) < count_changes(&chosen);
    let id = id_of(&acceptable);
    ensure!(
        accept.flatten().is_none_or(|expected| expected == id),
        "the changes are no longer those that had this ID, so none was accepted; read them again"
    );
    let reviews = if is_accepting { acceptable } else { chosen };
    // What a gateway first sees needs no review, so it is shown only when it is about to be written down.
    let is_shown = |review: &&Review| is_accepting || review.baseline != Baseline::None;
    let changed = count_changes(reviews.iter().filter(is_shown));
    let report = Report(reviews.iter().map(|review| Upstream::new(review, is_shown(&review))).collect());
    render::print_report(&report, json)?;

    let failures = failed_starts(&statuses);
    failures.iter().for_each(output::warn);
    if let Some(store) = store.filter(|_| is_accepting) {
        let mut reviews = reviews;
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
        output::remark(format_args!("To accept exactly these changes, add --accept={id}."));
    }
    if has_unnamed_sightings && !json {
        output::remark("What only a running gateway saw is accepted only if you name it, as UPSTREAM/NAME.");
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

/// The reviews, with the changes that the arguments stand for. A sighting may be something that the server has shown for
/// a moment and withdrawn, so it is accepted only by its own name.
fn choose(reviews: &[Review], only: &[String], is_for_accepting: bool) -> Vec<Review> {
    let mut reviews = reviews.to_vec();
    for review in &mut reviews {
        let upstream = &review.upstream.name;
        let has_upstream = only.is_empty() || only.contains(upstream);
        review.changes.retain(|change| {
            let is_named = only.contains(&format!("{upstream}/{}", change.key.name()));
            is_named || has_upstream && !(is_for_accepting && change.is_sighting())
        });
    }
    reviews
}

fn count_changes<'a>(reviews: impl IntoIterator<Item = &'a Review>) -> usize {
    reviews.into_iter().map(|review| review.changes.len()).sum()
}

fn id_of(reviews: &[Review]) -> String {
    let each = reviews.iter().map(|review| format!("{} {}", review.upstream.name, review.digest()));
    hashed(&String::from_iter(each)).chars().take(ID_CHARS).collect()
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
            seen: change.seen.map(render::timestamp),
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
