//! Why a document or a call's arguments cannot be used.

use std::{fmt, str::Utf8Error};

use portico_protocol::printable;

/// Shows a name that came from a document or a caller.
pub fn quoted(name: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "`{}`", printable(name, 200)))
}

/// Why a document cannot be used at all. It is shown as a phrase.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    /// Its bytes are not text.
    #[error("the document is not UTF-8")]
    Encoding(#[source] Utf8Error),
    /// It begins as JSON does, but is not JSON.
    #[error("the document is not valid JSON: {0}")]
    Json(#[source] serde_json::Error),
    /// It is not YAML, or not YAML that JSON can express.
    #[error("the document is not valid YAML: {reason} at line {line}")]
    Yaml {
        /// The line, counted from 1.
        line: usize,
        /// What is wrong there.
        reason: String,
    },
    /// It is no OpenAPI document of a known version. The text is a phrase whose subject is the document.
    #[error("the document {0}")]
    Unsupported(String),
    /// It exceeds a limit. The text is a phrase whose subject is the document.
    #[error("the document {0}")]
    TooLarge(&'static str),
    /// Its first server gives no URL to call. The text is a phrase whose subject is the server.
    #[error("the document's server {0}")]
    Server(String),
}

/// Why no request can be made from a call's arguments. It is shown as a sentence for the model.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgumentError {
    /// The arguments as a whole have another type.
    #[error("The arguments must be an object.")]
    NotAnObject,
    /// A required argument is absent.
    #[error("The argument {} is required.", quoted(.0))]
    Missing(String),
    /// The tool has no argument of this name.
    #[error("This tool has no argument {}.", quoted(.0))]
    Unknown(String),
    /// An argument's value cannot be sent.
    #[error("The argument {} {reason}.", quoted(.name))]
    Invalid {
        /// The argument.
        name: String,
        /// A phrase whose subject is the argument.
        reason: String,
    },
    /// The values together make a longer URL than an HTTP client sends.
    #[error("The arguments make the URL too long.")]
    UrlTooLong,
}

impl ArgumentError {
    pub(crate) fn invalid(name: &str, reason: impl Into<String>) -> Self {
        Self::Invalid { name: name.into(), reason: reason.into() }
    }
}
