//! What a caller's software can do.

use crate::{Capabilities, Json, Object, Revision};

/// What a client said of itself: in `initialize`, or on this very request.
#[derive(Clone, Debug)]
pub struct Client {
    /// The revision that it speaks.
    pub revision: Revision,
    /// What it can be asked.
    pub capabilities: Capabilities,
    /// Its `clientInfo`.
    pub info: Option<Json>,
    /// The least severe log message that it asked for.
    pub log_level: Option<LogLevel>,
}

impl Client {
    /// A client that has declared nothing but its revision.
    pub fn bare(revision: Revision) -> Self {
        Self { revision, capabilities: Capabilities::empty(), info: None, log_level: None }
    }

    /// Its `name/version`, if it gave a name.
    pub fn label(&self) -> Option<String> {
        let [name, version] = self.info.as_ref()?.strings(["name", "version"]);
        let version = version.unwrap_or_default();
        Some([&*name?, if version.is_empty() { "" } else { "/" }, &*version].concat())
    }

    /// Whether it wants a log message with these parameters. A legacy client that set no level takes
    /// them all; a modern one takes none.
    pub fn wants_log(&self, params: &Object) -> bool {
        match self.log_level {
            Some(least) => params.get("level").and_then(LogLevel::parse).is_none_or(|level| level >= least),
            None => self.revision < Revision::MODERN,
        }
    }
}

/// The severity of a log message, least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "these are the levels of syslog")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

impl LogLevel {
    /// The level that a value names.
    pub fn parse(value: &Json) -> Option<Self> {
        value.read()
    }
}
