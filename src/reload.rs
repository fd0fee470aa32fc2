//! Reading the configuration again while the gateway runs.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::ensure;
use portico_config::{Config, Loaded, Secrets, Sources, Supplied, Warning};
use portico_protocol::Incident;
use portico_routes::{Admin, ReloadCommand, ReloadReply};
use portico_upstream::ReloadDiff;
use tokio::{sync::mpsc, task::spawn_blocking, time::sleep};

use crate::{redaction, stack::Stacks};

/// How long changed files must stay as they are, since an editor empties a file before it fills it.
const SETTLE: Duration = Duration::from_millis(100);

/// The contents of the files behind a configuration. Times and inodes say too little: Kubernetes swaps
/// a link, and some file systems count in whole seconds.
#[derive(Clone, PartialEq, Eq)]
pub struct Contents(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Contents {
    fn read(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(paths.into_iter().map(portico_config::input).collect())
    }

    /// The files as a configuration was made from them.
    pub fn of(loaded: &Loaded) -> Self {
        Self(loaded.inputs.clone())
    }

    async fn now(&self) -> Self {
        let paths: Vec<_> = self.0.iter().map(|(path, _)| path.clone()).collect();
        spawn_blocking(|| Self::read(paths)).await.unwrap_or_else(|_| self.clone())
    }

    /// Resolves once they differ and have stopped changing.
    async fn change(&self, interval: Option<Duration>) {
        let Some(interval) = interval else { return std::future::pending().await };
        loop {
            sleep(interval).await;
            let changed = self.now().await;
            if changed != *self {
                sleep(SETTLE).await;
                if self.now().await == changed {
                    return;
                }
            }
        }
    }
}

pub struct Reloader {
    pub sources: Sources,
    pub config: Arc<Config>,
    pub contents: Contents,
    /// What the running configuration took from its files.
    pub supplied: Supplied,
    pub admin: Arc<Admin>,
    pub stacks: Stacks,
}

impl Reloader {
    /// Reloads on each signal, for the admin UI, and with an `interval` whenever the files change.
    pub async fn run(
        mut self,
        mut signals: mpsc::Receiver<()>,
        mut errands: mpsc::Receiver<(ReloadCommand, ReloadReply)>,
        interval: Option<Duration>,
    ) {
        loop {
            let (errand, receipt) = tokio::select! {
                biased;
                Some((errand, receipt)) = errands.recv() => (errand, Some(receipt)),
                Some(()) = signals.recv() => (ReloadCommand::Reload, None),
                () = self.contents.change(interval) => (ReloadCommand::Reload, None),
            };
            let outcome = match errand {
                ReloadCommand::Reload => self.reload_and_report(false).await,
                ReloadCommand::ApplyEdit => self.reload_and_report(true).await,
                ReloadCommand::AddSecrets(secrets) => {
                    self.conceal(&secrets).map_err(|error| error.to_string())
                }
            };
            drop(receipt.map(|receipt| receipt.send(outcome)));
        }
    }

    /// They join the running configuration's, which every later one inherits.
    fn conceal(&mut self, secrets: &Secrets) -> anyhow::Result<String> {
        Arc::make_mut(&mut self.config).secrets.include(secrets);
        self.stacks.redactor().replace(redaction::redactor(&self.config)?);
        Ok(String::new())
    }

    async fn reload_and_report(&mut self, may_be_empty: bool) -> Result<String, String> {
        // Whatever comes of them, these contents have had their try.
        self.contents = self.contents.now().await;
        let outcome = self.reload(may_be_empty).await;
        outcome
            .map_err(|error| format!("the running configuration stays: {error:#}"))
            .inspect(|summary| Incident::ConfigReloaded.report("", "", summary))
            .inspect_err(|problem| Incident::ConfigRejected.report("", "", problem))
    }

    async fn reload(&mut self, may_be_empty: bool) -> anyhow::Result<String> {
        let sources = self.sources.clone();
        let mut loaded = spawn_blocking(move || portico_config::load(&sources)).await??;
        self.contents = Contents::of(&loaded);
        ensure!(may_be_empty || !loaded.is_empty(), "it has no upstreams; to stop the last one, disable it");
        loaded.refuse_incomplete(&self.supplied)?;
        let fixed = loaded.replace(&self.config)?;
        let widened = portico_config::widenings(&self.config, &loaded.config);
        let config = Arc::new(loaded.config);
        let ReloadDiff { started, restarted, stopped } = self.stacks.reconfigure(&config)?;
        self.config = config;
        self.supplied = loaded.supplied;
        report(&loaded.warnings);
        self.admin.note_applied(&loaded.inputs).await;

        let parts = [
            ("started", started),
            ("restarted", restarted),
            ("stopped", stopped),
            ("a restart is needed for", fixed),
            ("it widens access:", widened),
        ];
        let parts = parts
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(verb, names)| format!("; {verb} {}", names.join(", ")));
        Ok(["the configuration is reloaded".to_owned()].into_iter().chain(parts).collect())
    }
}

pub fn report(warnings: &[Warning]) {
    for warning in warnings {
        match &warning.variable {
            Some(name) => Incident::UnresolvedSecretVar.report(
                warning.upstream.as_deref().unwrap_or_default(),
                name,
                warning,
            ),
            None => tracing::warn!("{warning}"),
        }
    }
}
