//! The Install page. An install belongs to the gateway, so it goes on when the page is closed.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use askama::Template;
use axum::{
    Router,
    extract::Path,
    response::Response,
    routing::{get, post},
};
use http::StatusCode;
use portico_config::{Install, UpstreamConfig};
use portico_upstream::install::{self, Outcome, Presence, Progress};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Admin, AdminError, AdminState, Done, Login, Page, Result, html, response::event_response, words,
};

const KEPT_LINES: usize = 2000;
const MAX_RUNNING: usize = 4;
/// A flood of output reaches a page in batches, this far apart.
const BATCH_INTERVAL: Duration = Duration::from_millis(50);

pub fn routes() -> Router<Arc<Admin>> {
    Router::new()
        .route("/install", get(page))
        .route("/install/events", get(events))
        .route("/install/{name}/start", post(start))
        .route("/install/{name}/cancel", post(cancel))
}

/// The latest install of each upstream.
pub type Installs = watch::Sender<HashMap<String, Run>>;

pub struct Run {
    /// A random number that tells this run from the upstream's earlier ones.
    number: u64,
    stage: Stage,
    lines: VecDeque<(Tone, String)>,
    /// How many lines there have been, kept or not.
    written: usize,
    cancel: CancellationToken,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Tone {
    Command,
    Plain,
    Remark,
    Good,
    Bad,
}

impl Run {
    fn write(&mut self, tone: Tone, line: String) {
        if self.lines.len() == KEPT_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back((tone, line));
        self.written += 1;
    }
}

/// What an upstream's card says and offers.
#[derive(Serialize)]
struct CardStatus {
    label: &'static str,
    tone: &'static str,
    /// The button's text, which is empty if there is nothing to do.
    button: &'static str,
    action: &'static str,
}

impl CardStatus {
    fn of(stage: Option<Stage>, install: &Install) -> Self {
        let (label, tone, button) = match (stage, Presence::of(&install.directory)) {
            (Some(Stage::Running), _) => ("Installing", "busy", "Cancel"),
            (_, Presence::Present) => ("Installed", "good", ""),
            (Some(Stage::Failed), _) => ("Failed", "bad", "Retry"),
            (Some(Stage::Cancelled), _) => ("Cancelled", "warn", "Retry"),
            (_, Presence::Unfinished) => ("Unfinished", "warn", "Retry"),
            (Some(Stage::Succeeded), Presence::Absent) => ("Done", "good", "Run again"),
            (None, Presence::Absent) => ("Not installed", "", "Install"),
        };
        Self { label, tone, button, action: if stage == Some(Stage::Running) { "cancel" } else { "start" } }
    }
}

#[derive(Template)]
#[template(path = "admin/install.html")]
struct InstallPage {
    page: Page,
    is_unapplied: bool,
    cards: Vec<Card>,
}

struct Card {
    name: String,
    directory: String,
    commands: Vec<String>,
    status: CardStatus,
}

async fn page(admin: AdminState, page: Page) -> Result<Response> {
    let is_unapplied = admin.editor.file().await?.is_unapplied;
    admin.blocking(move |admin| html(&InstallPage { page, is_unapplied, cards: cards(admin) })).await
}

/// This looks at the disk, so it blocks.
fn cards(admin: &Admin) -> Vec<Card> {
    let config = admin.config();
    let shown = |text: &str| install::shown(text, &admin.gateway.redactor);
    let cards = config.upstreams.iter().filter_map(|upstream| {
        let install = upstream.install.as_ref()?;
        let stage = admin.installs.borrow().get(&upstream.name).map(|run| run.stage);
        Some(Card {
            name: upstream.name.clone(),
            directory: shown(&install.directory.to_string_lossy()),
            commands: install.commands.iter().map(|command| shown(command)).collect(),
            status: CardStatus::of(stage, install),
        })
    });
    cards.collect()
}

/// Streams the lines that are kept of each install, and then the new ones.
async fn events(admin: AdminState, login: Login) -> Response {
    let mut runs = admin.installs.subscribe();
    let mut sent = HashMap::new();
    let events = async_stream::stream! {
        loop {
            for update in updates(&admin, &mut sent) {
                yield update;
            }
            sleep(BATCH_INTERVAL).await;
            // This cannot fail, since `admin` holds the sender.
            _ = runs.changed().await;
        }
    };
    event_response(&login, events)
}

/// What a page has not been sent yet. `sent` has, for each upstream, the number of a run and how many lines of it.
fn updates(admin: &Admin, sent: &mut HashMap<String, (u64, usize)>) -> Vec<Value> {
    let update = |upstream: &Arc<UpstreamConfig>| {
        let install = upstream.install.as_ref()?;
        let runs = admin.installs.borrow();
        let run = runs.get(&upstream.name)?;
        let before = sent.insert(upstream.name.clone(), (run.number, run.written));
        let before = before.filter(|(number, _)| *number == run.number).map(|(_, written)| written);
        let skipped = run.lines.len().saturating_sub(run.written - before.unwrap_or(0));
        let mut update = (before != Some(run.written)).then(|| {
            let lines: Vec<_> = run.lines.range(skipped..).collect();
            json!({"name": upstream.name, "fresh": before.is_none(), "cut": run.written > KEPT_LINES, "lines": lines})
        })?;
        let stage = run.stage;
        // The status looks at the disk, which an install must not wait for.
        drop(runs);
        update["standing"] = json!(CardStatus::of(Some(stage), install));
        Some(update)
    };
    admin.config().upstreams.iter().filter_map(update).collect()
}

async fn start(admin: AdminState, login: Login, Path(name): Path<String>) -> Result<Done> {
    let config = admin.config();
    let install_of = |name: &str| config.upstream(name)?.install.as_ref();
    let install =
        install_of(&name).ok_or_else(|| AdminError::not_found("No such upstream has install commands."))?;
    let cancel = admin.gateway.drain.closing.child_token();
    let mut outcome = Ok(());
    admin.installs.send_modify(|runs| {
        runs.retain(|name, run| run.stage == Stage::Running || install_of(name).is_some());
        if runs.get(&name).is_some_and(|run| run.stage == Stage::Running) {
            outcome = Err("It is being installed already.");
        } else if runs.values().filter(|run| run.stage == Stage::Running).count() >= MAX_RUNNING {
            outcome = Err("Too many installs are running. Wait for one to end.");
        } else {
            let number = fastrand::u64(..);
            let cancel = cancel.clone();
            let run = Run { number, stage: Stage::Running, lines: VecDeque::new(), written: 0, cancel };
            runs.insert(name.clone(), run);
        }
    });
    outcome.map_err(|why| AdminError::new(StatusCode::CONFLICT, why))?;
    login.record(&name, "started the install");
    tokio::spawn(run_task(Arc::clone(&admin), login, name, install.clone(), cancel));
    Ok(Done::new(""))
}

async fn run_task(
    admin: Arc<Admin>,
    login: Login,
    name: String,
    install: Install,
    cancel: CancellationToken,
) {
    let report = |progress| {
        update(&admin.installs, &name, |run| match progress {
            Progress::Command(command) => run.write(Tone::Command, command),
            Progress::Output(line) => run.write(Tone::Plain, line),
            Progress::Remark(remark) => run.write(Tone::Remark, remark),
        });
    };
    let running = install::run(&install, admin.supervisor.launcher(), &admin.gateway.redactor, report);
    let (stage, tone, outcome) = match cancel.run_until_cancelled(running).await {
        Some(Ok(Outcome::Installed)) => {
            admin.supervisor.restart(&name);
            (Stage::Succeeded, Tone::Good, "succeeded, and the upstream was restarted".to_owned())
        }
        Some(Ok(Outcome::AlreadyThere)) => {
            (Stage::Succeeded, Tone::Remark, "ran nothing, since the directory exists".to_owned())
        }
        Some(Err(failure)) => (Stage::Failed, Tone::Bad, format!("stopped: {failure}")),
        None => (Stage::Cancelled, Tone::Remark, "was cancelled".to_owned()),
    };
    login.record(&name, format_args!("the install {outcome}"));
    update(&admin.installs, &name, |run| {
        run.stage = stage;
        run.write(tone, format!("The install {outcome}."));
    });
}

fn update(installs: &Installs, name: &str, change: impl FnOnce(&mut Run)) {
    installs.send_modify(|runs| runs.get_mut(name).map_or((), change));
}

async fn cancel(admin: AdminState, login: Login, Path(name): Path<String>) -> Result<Done> {
    let runs = admin.installs.borrow();
    let run = runs.get(&name).filter(|run| run.stage == Stage::Running);
    let run = run.ok_or_else(|| AdminError::new(StatusCode::CONFLICT, "It is not being installed."))?;
    login.record(&name, "cancelled the install");
    run.cancel.cancel();
    Ok(Done::new(""))
}
