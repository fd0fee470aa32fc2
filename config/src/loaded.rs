//! A loaded configuration, and the checks that it must pass to replace a running one.

use std::{collections::BTreeSet, path::PathBuf};

use crate::{
    Config, ConfigError, Result, Warning, debug::debug_only, document::Input, exposure, variables::Variables,
};

/// What a configuration took from its files.
#[derive(Clone, Debug, Default)]
pub struct Supplied {
    /// The files that held more than comments.
    files: Vec<PathBuf>,
    /// The names that its `.env` files set.
    variables: BTreeSet<String>,
}

impl Supplied {
    pub(crate) fn new(inputs: &[Input], variables: &Variables<'_>) -> Self {
        let has_settings = |contents: &[u8]| {
            text_of(contents).lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with('#'))
        };
        let files = inputs.iter().filter(|(_, contents)| contents.as_deref().is_some_and(has_settings));
        Self {
            files: files.map(|(path, _)| path.clone()).collect(),
            variables: variables.dotenv.keys().cloned().collect(),
        }
    }
}

fn text_of(contents: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(contents).0
}

/// A configuration, with where it came from and what the operator should hear about it.
#[derive(Clone)]
pub struct Loaded {
    /// The configuration itself.
    pub config: Config,
    /// The file that was read, if any.
    pub path: Option<PathBuf>,
    /// What was skipped, ignored or left empty.
    pub warnings: Vec<Warning>,
    /// How many upstreams are switched off.
    pub disabled: usize,
    /// Whether the file's list of upstreams is written as `[]` or `{}`, and so is empty on purpose.
    pub lists_none: bool,
    /// The files that it depends on, with what they held just before they were read.
    pub inputs: Vec<Input>,
    /// What those files supplied, which a reload must find again.
    pub supplied: Supplied,
    /// Whether the file, a flag or a variable chose the transport.
    pub has_transport: bool,
}

// The inputs hold every secret that there is.
debug_only!(Loaded { config, warnings });

impl Loaded {
    /// The warnings about servers that are in the file but not in the configuration.
    pub fn skipped(&self) -> Vec<Warning> {
        let is_absent = |name: &String| self.config.upstreams.iter().all(|upstream| upstream.name != *name);
        let is_about_absent = |warning: &&Warning| warning.upstream.as_ref().is_some_and(is_absent);
        self.warnings.iter().filter(is_about_absent).cloned().collect()
    }

    /// Checks that no file was caught in the middle of a save, which would take keys from children or show
    /// hidden tools.
    /// A file behind the `running` configuration must not be gone or empty, or lack a variable that is still used.
    pub fn refuse_incomplete(&self, running: &Supplied) -> Result<()> {
        for path in running.files.iter().filter(|path| Some(*path) != self.path.as_ref()) {
            let state = match self.inputs.iter().find(|(input, _)| input == path) {
                Some((_, Some(contents))) if text_of(contents).trim().is_empty() => "empty",
                Some((_, None)) => "gone",
                None if !path.exists() => "gone",
                _ => continue,
            };
            let is_json = path.extension().is_some_and(|end| end == "json" || end == "lock");
            let remedy = if is_json { "{}" } else { "a comment" };
            return Err(ConfigError::new(format_args!(
                "{} is {state}; if that is meant, leave {remedy} in it, or restart",
                path.display()
            )));
        }
        let mut unset = self.warnings.iter().filter_map(|warning| warning.variable.as_ref());
        match unset.find(|name| running.variables.contains(*name)) {
            Some(name) => Err(ConfigError::new(format_args!(
                "{name} is gone from .env, and the config still uses it; if that is meant, write {name}= there"
            ))),
            None => Ok(()),
        }
    }

    /// Whether the file has no upstreams at all without saying so, which is how a half-written one looks.
    pub fn is_empty(&self) -> bool {
        self.config.upstreams.is_empty() && self.disabled == 0 && !self.lists_none
    }

    /// Prepares the configuration to replace `running`: settings that are fixed at the start keep their
    /// running values. Returns the keys of those that were meant to change.
    /// Fails if the transport differs, or if the running listener would be left without authentication.
    pub fn replace(&mut self, running: &Config) -> Result<Vec<String>> {
        let config = &mut self.config;
        // Who may call is read differently for each transport, so no other change can be applied either.
        if config.transport != running.transport {
            return Err(ConfigError::new("a restart is needed for transport"));
        }
        let needing_restart = config.keep_until_restart(running);
        exposure::refuse_unprotected(config)?;
        // This holds even on loopback, since a proxy or a tunnel may be in front, and a `.env` may be missing for a moment.
        if running.access.is_required() && !config.access.is_required() && !config.allow_unauthenticated {
            return Err(ConfigError::new(
                "it has no authentication any more; if that is meant, set allow_unauthenticated",
            ));
        }
        // A secret that has been replaced may still be valid, and a draining child still knows it.
        config.secrets.include(&running.secrets);
        Ok(needing_restart)
    }
}
