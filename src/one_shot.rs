//! A gateway that lasts for one command. It listens nowhere, records nothing and restarts nothing.

use std::{fs, path::Path, sync::Arc, time::Duration};

use indicatif::ProgressBar;
use portico_config::{Config, Restart, Transport};
use portico_protocol::{Caller, Client, Revision, random_id, redact::Redactor};
use portico_routes::Signer;
use portico_store::Store;
use portico_upstream::{UpstreamStatus, folders};

use crate::{executor, output, redaction, signals, stack::Stacks, telemetry::Telemetry};

pub struct OneShotGateway {
    pub config: Arc<Config>,
    pub redactor: Arc<Redactor>,
    /// Whether upstreams are started for one client, which declares nothing. Otherwise they are offered all that
    /// `serve` offers, on which their tools and even their start may depend.
    pub has_one_client: bool,
}

impl OneShotGateway {
    pub fn new(mut config: Config) -> anyhow::Result<Self> {
        config.upstreams.iter_mut().for_each(|upstream| Arc::make_mut(upstream).restart = Restart::NEVER);
        // Nobody authenticates, so there is no reason to reach the issuer.
        Arc::make_mut(&mut config.access).oauth = None;
        // A command ends too soon to gain from vectors that nobody has asked for.
        config.search.embeds_ahead = false;
        Ok(Self {
            redactor: Arc::new(redaction::redactor(&config)?),
            has_one_client: config.transport == Transport::Stdio,
            config: Arc::new(config),
        })
    }

    /// Starts the upstreams and does `work`. However that ends, Ctrl-C included, no child is left.
    pub fn run<T>(&self, activity: &'static str, work: impl AsyncFnOnce(&Stacks) -> T) -> anyhow::Result<T> {
        executor::block_on(async {
            let spinner = ProgressBar::new_spinner().with_message(activity);
            spinner.enable_steady_tick(Duration::from_millis(80));

            let had_state_dir = self.config.state_dir.exists();
            let telemetry = Telemetry::silent(Arc::clone(&self.redactor));
            let signer = Signer::new(random_id().as_bytes());
            let stacks = Stacks::new(&self.config, &telemetry, Store::of(&self.config), signer);
            let client = (Caller::anonymous(), Client::bare(Revision::LAST_LEGACY));
            let working = async {
                stacks.supervisor.start(self.has_one_client.then_some(client));
                Ok(work(&stacks).await)
            };
            let outcome = signals::unless_stopped(working).await;
            spinner.set_message("Stopping");
            stacks.supervisor.stop().await;
            if !had_state_dir {
                remove_if_unused(&self.config.state_dir);
            }
            spinner.finish_and_clear();
            outcome
        })
    }

    /// Makes untrusted text safe to print: it masks secrets, and escapes what could control a terminal.
    pub fn shown(&self, text: &str) -> String {
        output::inert(&self.redactor.text(text)).to_string()
    }

    /// Waits for each upstream's first start, and returns statuses that are safe to print.
    pub async fn first_starts(&self, stacks: &Stacks) -> Vec<UpstreamStatus> {
        let statuses = stacks.supervisor.first_starts().await;
        statuses.into_iter().map(|status| status.redacted(|cause| self.shown(cause))).collect()
    }
}

/// Removes a `state_dir` that was made only for the children's sake. A folder that holds anything stays.
fn remove_if_unused(state_dir: &Path) {
    let [children_dir, _] = folders::roots(state_dir);
    let inner = fs::read_dir(&children_dir).into_iter().flatten().flatten().map(|entry| entry.path());
    inner.chain([children_dir, state_dir.to_owned()]).for_each(|folder| drop(fs::remove_dir(folder)));
}

/// A line for each upstream that did not start, with its name and the cause.
pub fn failed_starts(statuses: &[UpstreamStatus]) -> Vec<String> {
    let line = |status: &UpstreamStatus| Some(format!("{} {}", status.upstream.name, status.error.as_ref()?));
    statuses.iter().filter_map(line).collect()
}
