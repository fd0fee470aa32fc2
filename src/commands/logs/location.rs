//! Finding the journal that the command is to read.

use std::{path::PathBuf, sync::Arc};

use anyhow::anyhow;
use portico_config::{Config, Sources, edit};

use crate::output::{self, inert};

/// What the journal is called in the `state_dir`, unless `log_file` is set.
const DEFAULT_NAME: &str = "calls.jsonl";

pub struct Location {
    /// There is none if the journal goes to standard error.
    pub path: Option<PathBuf>,
    pub config: Option<Arc<Config>>,
    /// What to do if there is no journal at the path.
    pub advice: &'static str,
}

impl Location {
    pub fn of_file(path: PathBuf) -> Self {
        Self { path: Some(path), config: None, advice: "check the path" }
    }

    /// A gateway goes on running while its file has a mistake, and that is when its journal is wanted.
    pub fn of_config(sources: &Sources) -> anyhow::Result<Self> {
        let loaded = match edit::load_if_any(sources) {
            Ok(loaded) => loaded,
            Err(error) => return Self::despite(&output::with_causes(&error.into()), sources),
        };
        let advice = match loaded.path {
            None => "no config file was found either, so name one with --config, or the journal with --file",
            Some(_) => "`portico serve` begins one at its first call or event",
        };
        Ok(Self { path: loaded.config.log_file.clone(), config: Some(Arc::new(loaded.config)), advice })
    }

    fn despite(mistake: &str, sources: &Sources) -> anyhow::Result<Self> {
        let has_file = edit::config_file(sources).is_ok_and(|file| file.exists());
        let path = edit::state_dir(sources).ok().map(|folder| folder.join(DEFAULT_NAME));
        let path = path
            .filter(|path| has_file && path.exists())
            .ok_or_else(|| anyhow!("{mistake}; to do without the config, name the journal with --file"))?;
        output::warn(inert(mistake));
        output::remark(format_args!(
            "Reading {}. If `log_file` names another journal, give that with --file.",
            path.display()
        ));
        Ok(Self::of_file(path))
    }
}
