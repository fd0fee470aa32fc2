//! A child process: as the config describes it for every caller, and as one instance runs it.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use portico_protocol::Caller;

use crate::{
    CallerValues, Confinement, FillError, SecretValues, Template,
    bare_variables::is_shell,
    debug::debug_only,
    template::{PersonalValues, Setting},
};

/// A child process as it is configured.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct CommandTemplate {
    /// A path, or a bare name to look up in the child's `PATH`.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<Template>,
    /// The variables of its own `env`.
    pub env: BTreeMap<String, Template>,
    /// The gateway's variables that `env_isolation` lets through, and that `env` does not replace.
    pub inherited: BTreeMap<OsString, OsString>,
    /// Its working directory, if not the gateway's.
    pub cwd: Option<Template>,
    /// What it is kept from.
    pub confinement: Confinement<Template>,
}

/// A child process that is ready to start.
#[derive(Clone, PartialEq, Eq)]
pub struct Command {
    /// A path, or a bare name to look up in the child's `PATH`.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// Its whole environment.
    pub env: BTreeMap<OsString, OsString>,
    /// Its working directory, if not the gateway's.
    pub cwd: Option<PathBuf>,
    /// What it is kept from.
    pub confinement: Confinement,
}

// Arguments and variables hold secrets too often to be printed.
debug_only!(CommandTemplate { program });
debug_only!(Command { program });

impl CommandTemplate {
    /// Whether any of its values differs from caller to caller.
    pub fn varies(&self) -> bool {
        let sandbox = self.confinement.sandbox().into_iter();
        let paths = sandbox.flat_map(|sandbox| sandbox.read.iter().chain(&sandbox.write));
        self.args.iter().chain(self.env.values()).chain(&self.cwd).chain(paths).any(Template::varies)
    }

    /// Each argument after a shell's name is read by that shell.
    fn argument_settings(&self) -> impl Iterator<Item = Setting> {
        self.args.iter().scan(is_shell(&self.program.to_string_lossy()), |follows_shell, argument| {
            let setting = if *follows_shell { Setting::Script } else { Setting::Argument };
            *follows_shell |= is_shell(&argument.to_string());
            Some(setting)
        })
    }

    /// The values that may hold personal variables.
    pub(super) fn templates(&self) -> impl Iterator<Item = (&Template, Setting)> {
        let args = self.args.iter().zip(self.argument_settings());
        args.chain(self.env.values().map(|value| (value, Setting::Environment)))
    }

    /// The same command with a caller's name, claims and secrets filled in. Only `${caller.dir}` is left.
    pub fn for_caller(&self, caller: &Caller, secrets: &SecretValues) -> Result<Self, FillError> {
        let values = PersonalValues { caller, secrets, jwt: None };
        let mut command = self.clone();
        for (argument, setting) in command.args.iter_mut().zip(self.argument_settings()) {
            *argument = argument.for_caller(values, setting)?;
        }
        for value in command.env.values_mut() {
            *value = value.for_caller(values, Setting::Environment)?;
        }
        Ok(command)
    }

    /// The same command with this text for every name, claim and secret, for a child that is nobody's.
    pub fn with_placeholder(&self, text: &str) -> Self {
        let mut command = self.clone();
        for value in command.args.iter_mut().chain(command.env.values_mut()) {
            *value = value.with_placeholder(text);
        }
        command
    }

    /// The command for the caller whose folder this is.
    pub fn fill(&self, values: CallerValues<'_>) -> Command {
        let own = self.env.iter().map(|(name, value)| (name.into(), value.fill(values)));
        Command {
            program: self.program.clone(),
            args: self.args.iter().map(|argument| argument.fill(values)).collect(),
            env: self.inherited.clone().into_iter().chain(own).collect(),
            cwd: self.cwd.as_ref().map(|cwd| cwd.fill_path(values)),
            confinement: self.confinement.fill(values),
        }
    }

    /// Its environment without the variables that differ from caller to caller.
    pub(crate) fn common_env(&self) -> BTreeMap<OsString, OsString> {
        let mut common = self.clone();
        common.env.retain(|_, value| !value.varies());
        common.fill(CallerValues::as_written()).env
    }
}
