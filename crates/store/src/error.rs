//! Why the state could not be read or written.

use std::{io, path::PathBuf, sync::Arc};

use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
/// The result of an operation on the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the state could not be read or written. Its message includes that of its source, and never quotes a value.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Kind>);

#[derive(Debug, thiserror::Error)]
pub enum Kind {
    #[error("cannot keep a key in {}: {source}; set state_dir or secret_key", path.display())]
    KeyFile { path: PathBuf, source: io::Error },
    #[error("cannot use {}: {source}", path.display())]
    Sqlite { path: PathBuf, source: BoxError },
    #[error("redis_url: {0}")]
    RedisUrl(#[source] redis::RedisError),
    #[error("cannot use the store at {address}: {source}")]
    Redis { address: String, source: BoxError },
    #[error("{0}")]
    Other(#[source] BoxError),
}

/// A file that SQLite opens, but whose contents are no use.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DamageError(pub String);

impl Error {
    pub(crate) fn new(kind: Kind) -> Self {
        Self(Arc::new(kind))
    }

    pub(crate) fn other(error: impl Into<BoxError>) -> Self {
        Self::new(Kind::Other(error.into()))
    }

    /// Whether what is stored cannot be understood. Unlike a full disk or an outage, that will not pass.
    pub fn is_damage(&self) -> bool {
        match &*self.0 {
            Kind::KeyFile { source, .. } => source.kind() == io::ErrorKind::InvalidData,
            Kind::Sqlite { source, .. } => {
                let code = source.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
                source.is::<DamageError>() || matches!(code, Some(NotADatabase | DatabaseCorrupt))
            }
            _ => false,
        }
    }
}
