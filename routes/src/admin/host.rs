//! What the UI is handed by the program that runs the gateway.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use portico_config::{Config, Secrets, Sources};
use portico_telemetry::{call_stats::CallStats, journal::Journal};
use portico_upstream::{Supervisor, credentials::Accounts};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{Applied, Problem};

const ERRAND_LIMIT: Duration = Duration::from_secs(30);

/// The parts of a running gateway that lie outside its routes.
pub struct Host {
    /// Where its configuration comes from, unless it has no file.
    pub sources: Option<Sources>,
    /// The way to whatever reloads it.
    pub errands: mpsc::Sender<(ReloadCommand, Receipt)>,
    /// What that has put into effect.
    pub applied: Arc<Applied>,
    /// What runs its upstreams.
    pub supervisor: Arc<Supervisor>,
    /// Its OAuth sessions at those upstreams.
    pub accounts: Arc<Accounts>,
    /// Its journal.
    pub journal: Journal,
    /// Its counts of calls.
    pub pulse: Arc<CallStats>,
    /// What each kind of client has to be told to reach a gateway with this configuration over HTTP.
    pub snippets: fn(&Config) -> Vec<Snippet>,
}

/// Something that must take its turn with reloads.
pub enum ReloadCommand {
    /// Reads the files again.
    Reload,
    /// Reads the files that the UI has just written. They are whole, even if they have no upstreams.
    ApplyEdit,
    /// Keeps these out of all output from now on, though the configuration does not have them.
    Conceal(Secrets),
}

/// Takes what became of an errand, in words for a person.
pub type Receipt = oneshot::Sender<Result<String, String>>;

/// What one kind of client has to be told.
pub struct Snippet {
    /// The client's name.
    pub title: &'static str,
    /// Where the text goes.
    pub place: &'static str,
    /// The text, or why this client cannot connect.
    pub text: Result<String, &'static str>,
}

impl Host {
    pub(super) async fn run(&self, errand: ReloadCommand) -> Result<String, Problem> {
        let (receipt, outcome) = oneshot::channel();
        let running = async {
            self.errands.send((errand, receipt)).await.ok()?;
            outcome.await.ok()
        };
        let outcome = timeout(ERRAND_LIMIT, running).await.ok().flatten();
        outcome
            .ok_or_else(|| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "The gateway cannot reload now."))?
            .map_err(|problem| Problem::invalid(super::words::sentence(&problem)))
    }
}
