//! Finding the running gateways that a command is meant for.

use std::path::{Path, PathBuf};

use anyhow::bail;
use futures_util::future::join_all;
use portico_config::{Sources, edit};
use serde::de::DeserializeOwned;

use crate::{
    control::{
        client::Connection,
        message::{Answer, Identity, Request},
    },
    output,
};

/// The gateways that serve a config file, or all of a `state_dir` if there is no such file.
pub struct Gateways {
    config: Option<PathBuf>,
    state_dir: PathBuf,
    meant: Vec<Connection>,
    others: Vec<Identity>,
}

impl Gateways {
    /// It fails if none is found and one could not be asked, since that may be the one.
    pub async fn find(sources: &Sources) -> anyhow::Result<Self> {
        let file = edit::config_file(sources)?;
        let config = (sources.config.is_some() || file.exists()).then_some(file);
        let state_dir = edit::state_dir(sources)?;
        let mut found = Self { config, state_dir, meant: Vec::new(), others: Vec::new() };
        let mut errors = Vec::new();
        for connection in Connection::to_all(&found.state_dir).await? {
            match connection {
                Ok(connection) if found.is_meant(&connection.identity) => found.meant.push(connection),
                Ok(connection) => found.others.push(connection.identity),
                Err(error) => errors.push(error),
            }
        }
        found.meant.sort_by_key(|connection| connection.identity.pid);
        let fatal = errors.pop_if(|_| found.meant.is_empty());
        errors.iter().map(output::with_causes).for_each(output::warn);
        fatal.map_or(Ok(found), Err)
    }

    fn is_meant(&self, gateway: &Identity) -> bool {
        // Links are followed now and not when the gateway started, since Kubernetes swaps them.
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let served = gateway.config.as_ref().map(|path| real(Path::new(path)));
        self.config.as_ref().is_none_or(|config| served == Some(real(config)))
    }

    /// Fails, with a plain account of it, if no gateway is running.
    pub fn require_any(self) -> anyhow::Result<Self> {
        if !self.meant.is_empty() {
            return Ok(self);
        }
        let scope = match &self.config {
            Some(config) => format!("with {}", config.display()),
            None => format!("with its state in {}", self.state_dir.display()),
        };
        let advice = self.choice_among_others().unwrap_or("`portico serve` starts one".into());
        bail!("no gateway is running {scope}; {advice}")
    }

    /// Advice that names the gateways which run with other files, if there are any.
    pub fn choice_among_others(&self) -> Option<String> {
        (!self.others.is_empty()).then(|| choice_among(&self.others))
    }

    /// Fails if the gateways have different config files, since a change is then unlikely to be meant for all.
    pub fn require_one_config(self) -> anyhow::Result<Self> {
        let identities: Vec<_> = self.meant.iter().map(|connection| connection.identity.clone()).collect();
        if self.config.is_none() && identities.windows(2).any(|pair| pair[0].config != pair[1].config) {
            bail!("several gateways are running; {}", choice_among(&identities));
        }
        Ok(self)
    }

    /// Sends a request to all of them at once.
    pub async fn ask<T: DeserializeOwned>(self, request: &Request) -> Vec<(Identity, Answer<T>)> {
        join_all(self.meant.into_iter().map(async |mut connection| {
            let answer = connection.ask(request).await;
            (connection.identity, answer)
        }))
        .await
    }
}

fn choice_among(gateways: &[Identity]) -> String {
    let names: Vec<_> = gateways.iter().map(ToString::to_string).collect();
    format!("name the file of one of these with --config: {}", names.join(", "))
}
