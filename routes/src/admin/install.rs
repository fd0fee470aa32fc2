//! The Install page. An install belongs to the gateway, so it goes on when the page is closed.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use askama::Template;
use axum::{
    Router,
    extract::{Path, State},
    response::Response,
    routing::{get, post},
};
use http::StatusCode;
use portico_config::Install;
use portico_upstream::install::{self, Outcome, Presence, Progress};
use serde::Serialize;
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{Admin, Done, Login, Page, Problem, answer::live, page::html, words};

const KEPT_LINES: usize = 2000;
const MOST_RUNNING: usize = 4;
/// A flood of output reaches a page in batches.
const PACE: Duration = Duration::from_millis(50);

pub fn routes() -> Router<Arc<Admin>> {
    Router::new()
        .route("/install", get(page))
        .route("/install/events", get(events))
        .route("/install/{name}/start", post(start))
        .route("/install/{name}/cancel", post(cancel))
}

/// The latest install of each upstream.
#[derive(Default)]
pub struct Installs(watch::Sender<HashMap<String, Run>>);

struct Run {
    /// Tells it from the upstream's earlier ones.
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

impl Installs {
    fn update(&self, name: &str, change: impl FnOnce(&mut Run)) {
        self.0.send_modify(|runs| runs.get_mut(name).map_or((), change));
    }
}

/// What an upstream's card says and offers.
#[derive(Serialize)]
struct Standing {
    label: &'static str,
    tone: &'static str,
    /// Empty if there is nothing to do.
    button: &'static str,
    action: &'static str,
}

impl Standing {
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
    standing: Standing,
}

async fn page(State(admin): State<Arc<Admin>>, page: Page) -> Result<Response, Problem> {
    let is_unapplied = admin.file().await?.is_unapplied;
    admin.aside(move |admin| html(&InstallPage { page, is_unapplied, cards: cards(admin) })).await
}

/// Looks at the disk.
fn cards(admin: &Admin) -> Vec<Card> {
    let (config, shown) = (admin.config(), |text: &str| install::shown(text, &admin.gateway.redactor));
    let cards = config.upstreams.iter().filter_map(|upstream| {
        let install = upstream.install.as_ref()?;
        let stage = admin.installs.0.borrow().get(&upstream.name).map(|run| run.stage);
        Some(Card {
            name: upstream.name.clone(),
            directory: shown(&install.directory.to_string_lossy()),
            commands: install.commands.iter().map(|command| shown(command)).collect(),
            standing: Standing::of(stage, install),
        })
    });
    cards.collect()
}

/// For each install, the lines that are kept and then those that come.
async fn events(State(admin): State<Arc<Admin>>, login: Login) -> Response {
    let events = async_stream::stream! {
        let (mut runs, mut seen) = (admin.installs.0.subscribe(), HashMap::<String, (u64, usize)>::new());
        loop {
            runs.mark_unchanged();
            let config = admin.config();
            for upstream in &config.upstreams {
                let Some(install) = &upstream.install else { continue };
                let news = runs.borrow().get(&upstream.name).map(|run| {
                    let before = seen.insert(upstream.name.clone(), (run.number, run.written));
                    let sent = before.filter(|(number, _)| *number == run.number).map(|(_, written)| written);
                    let skipped = run.lines.len().saturating_sub(run.written - sent.unwrap_or(0));
                    (run.stage, sent.is_none(), run.written > KEPT_LINES, run.lines.range(skipped..).cloned().collect::<Vec<_>>())
                });
                if let Some((stage, fresh, cut, lines)) = news.filter(|(_, fresh, _, lines)| *fresh || !lines.is_empty()) {
                    let standing = Standing::of(Some(stage), install);
                    yield json!({"name": upstream.name, "standing": standing, "fresh": fresh, "cut": cut, "lines": lines});
                }
            }
            sleep(PACE).await;
            if runs.changed().await.is_err() {
                break;
            }
        }
    };
    live(&login, events)
}

async fn start(
    State(admin): State<Arc<Admin>>,
    login: Login,
    Path(name): Path<String>,
) -> Result<Done, Problem> {
    let config = admin.config();
    let install_of =
        |name: &str| config.upstreams.iter().find(|upstream| upstream.name == name)?.install.as_ref();
    let install =
        install_of(&name).ok_or_else(|| Problem::not_found("No such upstream has install commands."))?;
    let (cancel, mut refusal) = (admin.gateway.drain.closing().child_token(), None);
    admin.installs.0.send_modify(|runs| {
        runs.retain(|name, run| run.stage == Stage::Running || install_of(name).is_some());
        if runs.get(&name).is_some_and(|run| run.stage == Stage::Running) {
            refusal = Some("It is being installed already.");
        } else if runs.values().filter(|run| run.stage == Stage::Running).count() >= MOST_RUNNING {
            refusal = Some("Too many installs are running. Wait for one to end.");
        } else {
            let (number, cancel) = (fastrand::u64(..), cancel.clone());
            runs.insert(
                name.clone(),
                Run { number, stage: Stage::Running, lines: VecDeque::new(), written: 0, cancel },
            );
        }
    });
    if let Some(refusal) = refusal {
        return Err(Problem::new(StatusCode::CONFLICT, refusal));
    }
    login.record(&name, "started the install");
    tokio::spawn(carry_out(Arc::clone(&admin), login, name, install.clone(), cancel));
    Ok(Done::said(""))
}

async fn carry_out(
    admin: Arc<Admin>,
    login: Login,
    name: String,
    install: Install,
    cancel: CancellationToken,
) {
    let installs = &admin.installs;
    let report = |progress| {
        installs.update(&name, |run| match progress {
            Progress::Command(command) => run.write(Tone::Command, command),
            Progress::Output(line) => run.write(Tone::Plain, line),
            Progress::Remark(remark) => run.write(Tone::Remark, remark),
        });
    };
    let (stage, tone, words) =
        match cancel.run_until_cancelled(install::run(&install, &admin.gateway.redactor, report)).await {
            Some(Ok(Outcome::Installed)) => {
                admin.host.supervisor.restart(&name);
                (Stage::Succeeded, Tone::Good, "succeeded, and the upstream was restarted".to_owned())
            }
            Some(Ok(Outcome::AlreadyThere)) => {
                (Stage::Succeeded, Tone::Remark, "ran nothing, since the directory exists".to_owned())
            }
            Some(Err(failure)) => (Stage::Failed, Tone::Bad, format!("stopped: {failure}")),
            None => (Stage::Cancelled, Tone::Remark, "was cancelled".to_owned()),
        };
    login.record(&name, format_args!("the install {words}"));
    installs.update(&name, |run| {
        run.stage = stage;
        run.write(tone, format!("The install {words}."));
    });
}

async fn cancel(
    State(admin): State<Arc<Admin>>,
    login: Login,
    Path(name): Path<String>,
) -> Result<Done, Problem> {
    let running = admin
        .installs
        .0
        .borrow()
        .get(&name)
        .filter(|run| run.stage == Stage::Running)
        .map(|run| run.cancel.clone());
    let running = running.ok_or_else(|| Problem::new(StatusCode::CONFLICT, "It is not being installed."))?;
    login.record(&name, "cancelled the install");
    running.cancel();
    Ok(Done::said(""))
}
