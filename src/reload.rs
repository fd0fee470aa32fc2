//! Reading the configuration again while the gateway runs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::ensure;
use portico_config::{Config, Input, Secrets, Sources, Supplied, Warning};
use portico_routes::{Admin, ReloadCommand, ReloadReply};
use portico_telemetry::Incident;
use portico_upstream::ReloadDiff;
use portico_webhooks::Notifier;
use tokio::{sync::mpsc, task::spawn_blocking, time::sleep};

use crate::{output, redaction, stack::Stacks};

/// How long changed files must stay as they are, since an editor empties a file before it fills it.
const SETTLE_DELAY: Duration = Duration::from_millis(100);

/// The contents of the files behind a configuration. Times and inodes would miss changes, since Kubernetes
/// swaps a link and some file systems count in whole seconds.
#[derive(Clone, PartialEq, Eq)]
pub struct Contents(pub Vec<Input>);

impl Contents {
    async fn reread(&self) -> Self {
        let paths: Vec<_> = self.0.iter().map(|(path, _)| path.clone()).collect();
        let read = || Self(paths.into_iter().map(portico_config::input).collect());
        spawn_blocking(read).await.unwrap_or_else(|_| self.clone())
    }

    /// Waits until the files differ from these contents and have stopped changing.
    async fn wait_for_change(&self, interval: Option<Duration>) {
        let Some(interval) = interval else { return std::future::pending().await };
        loop {
            sleep(interval).await;
            let changed = self.reread().await;
            if changed != *self {
                sleep(SETTLE_DELAY).await;
                if self.reread().await == changed {
                    return;
                }
            }
        }
    }
}

/// Holds the running configuration, and replaces it.
pub struct Reloader {
    pub sources: Sources,
    pub config: Arc<Config>,
    pub contents: Contents,
    /// What the running configuration took from its files.
    pub supplied: Supplied,
    pub admin: Arc<Admin>,
    pub stacks: Stacks,
    pub notifier: Notifier,
}

impl Reloader {
    /// Reloads on each signal, for the admin UI, and with an `interval` whenever the files change.
    pub async fn run(
        mut self,
        mut signals: mpsc::Receiver<()>,
        mut commands: mpsc::Receiver<(ReloadCommand, ReloadReply)>,
        interval: Option<Duration>,
    ) {
        loop {
            let (command, reply) = tokio::select! {
                biased;
                Some((command, reply)) = commands.recv() => (command, Some(reply)),
                Some(()) = signals.recv() => (ReloadCommand::Reload, None),
                () = self.contents.wait_for_change(interval) => (ReloadCommand::Reload, None),
            };
            let outcome = match command {
                ReloadCommand::Reload => self.reload_and_report(false).await,
                ReloadCommand::ApplyEdit => self.reload_and_report(true).await,
                ReloadCommand::AddSecrets(secrets) => {
                    self.add_secrets(&secrets).map_err(|error| error.to_string())
                }
            };
            drop(reply.map(|reply| reply.send(outcome)));
        }
    }

    /// Adds secrets to those of the running configuration, which every later one inherits.
    fn add_secrets(&mut self, secrets: &Secrets) -> anyhow::Result<String> {
        Arc::make_mut(&mut self.config).secrets.include(secrets);
        self.stacks.layers.redactor.replace(redaction::redactor(&self.config)?);
        Ok(String::new())
    }

    async fn reload_and_report(&mut self, may_be_empty: bool) -> Result<String, String> {
        // The contents are recorded first, so that a file that fails to load is not tried again until it changes.
        self.contents = self.contents.reread().await;
        let outcome = self.reload(may_be_empty).await;
        outcome
            .map_err(|error| format!("the running configuration stays: {}", output::with_causes(&error)))
            .inspect(|summary| Incident::ConfigReloaded.report("", "", summary))
            .inspect_err(|problem| Incident::ConfigRejected.report("", "", problem))
    }

    async fn reload(&mut self, may_be_empty: bool) -> anyhow::Result<String> {
        let sources = self.sources.clone();
        let mut loaded = spawn_blocking(move || portico_config::load(&sources)).await??;
        self.contents = Contents(loaded.inputs.clone());
        ensure!(may_be_empty || !loaded.is_empty(), "it has no upstreams; to stop the last one, disable it");
        loaded.refuse_incomplete(&self.supplied)?;
        let needing_restart = loaded.replace(&self.config)?;
        let widened = portico_config::widenings(&self.config, &loaded.config);
        let config = Arc::new(loaded.config);
        let ReloadDiff { started, restarted, stopped } = self.stacks.reconfigure(&config)?;
        self.notifier.reconfigure(&config);
        self.config = config;
        self.supplied = loaded.supplied;
        report(&loaded.warnings);
        self.admin.note_applied(&loaded.inputs).await;

        // Whoever asked for the reload may have other variables than the gateway, and does not see its log.
        let unset: BTreeSet<_> = loaded.warnings.into_iter().filter_map(|warning| warning.variable).collect();
        let parts = [
            ("started", started),
            ("restarted", restarted),
            ("stopped", stopped),
            ("a restart is needed for", needing_restart),
            ("it has no value for", Vec::from_iter(unset)),
            ("it widens access:", widened),
        ];
        let parts = parts.iter().filter(|(_, names)| !names.is_empty());
        let parts = parts.map(|(verb, names)| format!("; {verb} {}", names.join(", ")));
        Ok(["the configuration is reloaded".to_owned()].into_iter().chain(parts).collect())
    }
}

/// Logs the warnings of a load. An unset variable is also an incident.
pub fn report(warnings: &[Warning]) {
    for warning in warnings {
        let upstream = warning.upstream.as_deref().unwrap_or_default();
        match &warning.variable {
            Some(name) => Incident::UnresolvedSecretVar.report(upstream, name, warning),
            None => tracing::warn!("{warning}"),
        }
    }
}
