//! What the operator is told. No message holds a configured value, since any of them may be a secret.

use std::{fmt, io, path::Path, rc::Rc, sync::Arc};

/// Why there is no usable configuration. Its text is safe to print, and includes that of its source.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{problem}", .line.as_ref().map_or_else(String::new, |(file, line)| format!("{file}:{line}: ")))]
pub struct ConfigError {
    /// The file and the line at fault, if there is one.
    line: Option<(String, usize)>,
    problem: String,
    source: Option<Arc<io::Error>>,
}

impl PartialEq for ConfigError {
    fn eq(&self, other: &Self) -> bool {
        self.line == other.line && self.problem == other.problem
    }
}

pub type Result<T, E = ConfigError> = std::result::Result<T, E>;

impl ConfigError {
    pub(crate) fn new(problem: impl fmt::Display) -> Self {
        Self { line: None, problem: printable(problem), source: None }
    }

    /// An operation on a file that failed. `what` is a phrase such as "cannot read portico.yaml".
    pub(crate) fn io(what: impl fmt::Display, source: io::Error) -> Self {
        let error = Self::new(format_args!("{what}: {source}"));
        Self { source: Some(source.into()), ..error }
    }

    /// Leaves the line out if it is in `path`.
    pub(crate) fn without_line_in(self, path: &Path) -> Self {
        Self { line: self.line.filter(|(file, _)| *file != printable(path.display())), ..self }
    }
}

/// Something that the operator should know, though the gateway can run. Its text is safe to print.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    /// The upstream that it concerns.
    pub upstream: Option<String>,
    /// The variable whose absence caused it.
    pub variable: Option<String>,
    /// Whether it says that a server which is meant to run was left out, because its entry cannot be used.
    pub loses_upstream: bool,
    /// Why the upstream was left out, if it was.
    pub(crate) skipped_for: Option<ConfigError>,
    pub(crate) message: String,
}

impl Warning {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        let message = printable(message);
        Self { upstream: None, variable: None, loses_upstream: false, skipped_for: None, message }
    }

    pub(crate) fn skipped(upstream: &str, cause: ConfigError) -> Self {
        let warning = Self::new(format_args!("skipped: {cause}")).about(upstream);
        Self { skipped_for: Some(cause), ..warning }
    }

    pub(crate) fn about(self, upstream: &str) -> Self {
        Self { upstream: Some(upstream.to_owned()), ..self }
    }

    pub(crate) fn for_unset(self, variable: &str) -> Self {
        Self { variable: Some(variable.to_owned()), ..self }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(upstream) = &self.upstream {
            write!(f, "upstream `{upstream}`: ")?;
        }
        f.write_str(&self.message)
    }
}

/// Where a value was written.
#[derive(Clone)]
pub(crate) enum Location {
    Line(Rc<Path>, usize),
    /// A flag or an environment variable.
    Setting(&'static str),
}

impl Location {
    /// Whether a value from here is taken as it is. Only a config file's values hold variables.
    pub fn is_literal(&self) -> bool {
        matches!(self, Self::Setting(_))
    }

    pub fn error(&self, problem: impl fmt::Display) -> ConfigError {
        match self {
            Self::Line(file, line) => {
                ConfigError { line: Some((printable(file.display()), *line)), ..ConfigError::new(problem) }
            }
            Self::Setting(name) => ConfigError::new(format_args!("{name}: {problem}")),
        }
    }

    pub fn warning(&self, problem: impl fmt::Display) -> Warning {
        Warning::new(format_args!("{self}: {problem}"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(f, "{}:{line}", file.display()),
            Self::Setting(name) => f.write_str(name),
        }
    }
}

/// A key in backticks, cut where a slip such as `TOKEN=abc` or `token:abc` would have joined a value to it.
pub(crate) fn quoted(key: &str) -> String {
    match key.split_once(['=', ':', ' ']) {
        Some((start, _)) => format!("`{start}...`"),
        None => format!("`{key}`"),
    }
}

/// Escapes control characters, so that a file cannot forge a line of the log.
pub(crate) fn printable(message: impl fmt::Display) -> String {
    let mut text = String::new();
    for c in message.to_string().chars() {
        // `escape_debug` also knows the invisible characters that make a key look right.
        if matches!(c, '\\' | '\'' | '"') {
            text.push(c);
        } else {
            text.extend(c.escape_debug());
        }
    }
    text
}
