//! What the UI is handed by the program that runs the gateway.

use std::sync::Arc;

use portico_config::{Config, Secrets, Sources};
use portico_telemetry::{call_stats::CallStats, journal::Journal};
use portico_upstream::{Supervisor, credentials::Accounts};
use tokio::sync::{mpsc, oneshot};

/// The parts of a running gateway that the UI needs, and that lie outside the routes.
pub struct AdminParts {
    /// Where the configuration comes from, unless it has no file.
    pub sources: Option<Sources>,
    /// The channel to the task that reloads the gateway.
    pub reloads: ReloadSender,
    /// What runs the upstreams.
    pub supervisor: Arc<Supervisor>,
    /// The gateway's OAuth sessions at the upstreams.
    pub accounts: Arc<Accounts>,
    /// The journal that the Activity page reads.
    pub journal: Journal,
    /// The counts that the charts are drawn from.
    pub call_stats: Arc<CallStats>,
    /// Makes each kind of client's snippet for a gateway that serves this configuration over HTTP.
    pub snippets: fn(&Config) -> Vec<Snippet>,
}

/// Work for the task that reloads, which does one thing at a time.
pub enum ReloadCommand {
    /// Reads the files again.
    Reload,
    /// Reads the files that the UI has just written. They are complete, so they may have no upstreams.
    ApplyEdit,
    /// Redacts these secrets from now on, though the configuration does not have them.
    AddSecrets(Secrets),
}

pub type ReloadSender = mpsc::Sender<(ReloadCommand, ReloadReply)>;

/// Takes the outcome of a [`ReloadCommand`], as a phrase that is fit to show.
pub type ReloadReply = oneshot::Sender<Result<String, String>>;

/// What to paste into one kind of client to connect it.
pub struct Snippet {
    /// The client's name.
    pub title: &'static str,
    /// Where the text goes.
    pub place: &'static str,
    /// The text, or why this client cannot connect.
    pub text: Result<String, &'static str>,
}
