//! Reading the configuration again while the gateway runs.

use std::{path::PathBuf, sync::Arc, time::Duration};

use portico_config::{Config, Loaded, Sources, Warning};
use portico_protocol::Incident;
use portico_upstream::Turnover;
use tokio::{sync::mpsc, task::spawn_blocking, time::sleep};

use crate::stack::Stacks;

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

    /// Resolves, with the new contents, once they differ and have stopped changing.
    async fn change(&self, interval: Option<Duration>) -> Self {
        let Some(interval) = interval else { return std::future::pending().await };
        loop {
            sleep(interval).await;
            let changed = self.now().await;
            if changed != *self {
                sleep(SETTLE).await;
                if self.now().await == changed {
                    return changed;
                }
            }
        }
    }
}

pub struct Reloader {
    pub sources: Sources,
    pub config: Arc<Config>,
    pub contents: Contents,
    pub stacks: Stacks,
}

impl Reloader {
    /// Reloads on each request, and with an `interval` whenever the files change.
    pub async fn run(mut self, mut requests: mpsc::Receiver<()>, interval: Option<Duration>) {
        loop {
            // Whatever comes of them, these contents have had their try.
            self.contents = tokio::select! {
                Some(()) = requests.recv() => self.contents.now().await,
                changed = self.contents.change(interval) => changed,
            };
            match self.reload().await {
                Ok(summary) => Incident::ConfigReloaded.report("", "", summary),
                Err(error) => Incident::ConfigRejected.report(
                    "",
                    "",
                    format_args!("the running configuration stays: {error:#}"),
                ),
            }
        }
    }

    async fn reload(&mut self) -> anyhow::Result<String> {
        let sources = self.sources.clone();
        let mut loaded = spawn_blocking(move || portico_config::load(&sources)).await??;
        self.contents = Contents::of(&loaded);
        let fixed = loaded.replace(&self.config)?;
        let config = Arc::new(loaded.config);
        let Turnover { started, restarted, stopped } = self.stacks.reconfigure(&config)?;
        self.config = config;
        report(&loaded.warnings);

        let parts = [
            ("started", started),
            ("restarted", restarted),
            ("stopped", stopped),
            ("a restart is needed for", fixed),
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
