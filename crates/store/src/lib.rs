//! State that outlives a process: OAuth clients, grants, upstreams' tokens and logins.
//!
//! A [`Backend`] keeps bytes on named shelves and has one way to change them, compare-and-swap. All else is
//! built on that: a typed [`Table`], which may be encrypted, and a [`Lease`]. One gateway keeps them in SQLite.
//! Several keep them in Valkey or Redis, through which they also talk and share their limits: see [`Replicas`].
//!
//! ```
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! # let folder = tempfile::tempdir().unwrap();
//! let store = portico_store::Store::local(folder.path(), None);
//! let visits = store.shelf::<u32>("visits");
//! visits.put("ada", &1, None).await.unwrap();
//! assert_eq!(visits.take("ada").await.unwrap(), Some(1));
//! assert_eq!(visits.take("ada").await.unwrap(), None);
//! # });
//! ```

mod check;
mod lease;
mod redis;
mod replicas;
mod seal;
mod secret;
mod shelf;
mod sqlite;

use std::{fmt::Display, path::Path, sync::Arc, time::SystemTime};

use async_trait::async_trait;
use portico_config::Config;
use secrecy::{ExposeSecret, SecretString};

pub use self::{
    check::check_folder,
    lease::Lease,
    replicas::{ReplicaId, Replicas, ReplicatedLog, Slot, Topic, Unanswered},
    shelf::{Change, Table},
};
use self::{redis::Link, seal::Seal, secret::Secret, sqlite::Sqlite};

/// Why the state could not be read or written. It never quotes a value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{why}")]
pub struct Error {
    why: String,
    is_damage: bool,
}

impl Error {
    fn new(why: impl Display) -> Self {
        Self { why: why.to_string(), is_damage: false }
    }

    /// Whether what is stored cannot be understood. Unlike a full disk or an outage, that will not pass.
    pub fn is_damage(&self) -> bool {
        self.is_damage
    }
}

/// What an operation on the store comes to.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A value to keep.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its bytes.
    pub value: Vec<u8>,
    /// From this time on it is as if it had been removed.
    pub expires: Option<SystemTime>,
}

/// Where the bytes are kept. A change that has been confirmed survives the end of the process.
#[async_trait]
pub trait Backend: Send + Sync {
    /// The value of a key.
    async fn get(&self, shelf: &'static str, key: &str) -> Result<Option<Vec<u8>>>;

    /// Replaces or removes a value if it is still the one `expected`, and says whether it was.
    async fn swap(
        &self,
        shelf: &'static str,
        key: &str,
        expected: Option<Vec<u8>>,
        new: Option<Record>,
    ) -> Result<bool>;

    /// Every key of a shelf with its value, in no order.
    async fn list(&self, shelf: &'static str) -> Result<Vec<(String, Vec<u8>)>>;

    /// How many keys a shelf has.
    async fn count(&self, shelf: &'static str) -> Result<usize>;
}

/// A store that could not be set up fails whoever needs it, and nobody else.
#[async_trait]
impl Backend for Error {
    async fn get(&self, _: &'static str, _: &str) -> Result<Option<Vec<u8>>> {
        Err(self.clone())
    }

    async fn swap(&self, _: &'static str, _: &str, _: Option<Vec<u8>>, _: Option<Record>) -> Result<bool> {
        Err(self.clone())
    }

    async fn list(&self, _: &'static str) -> Result<Vec<(String, Vec<u8>)>> {
        Err(self.clone())
    }

    async fn count(&self, _: &'static str) -> Result<usize> {
        Err(self.clone())
    }
}

/// The gateway's state and its secret key. Nothing is opened or created until it is needed.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    secret: Arc<Secret>,
    replicas: Option<Replicas>,
}

impl Store {
    /// The store that a configuration names.
    pub fn of(config: &Config) -> Self {
        let local = Self::local(&config.state_dir, config.secret_key.clone());
        match local.link(config) {
            Ok(Some(link)) => Self { backend: link, ..local },
            Ok(None) => local,
            Err(error) => Self { backend: Arc::new(error), ..local },
        }
    }

    /// The same for a gateway that serves. With `redis_url` it joins the other replicas, and needs a runtime.
    pub fn serving(config: &Config) -> Result<Self> {
        let local = Self::local(&config.state_dir, config.secret_key.clone());
        let Some(link) = local.link(config)? else { return Ok(local) };
        let replicas = Replicas::join(Arc::clone(&link), Seal::new(&local.key("mail")?)?);
        Ok(Self { backend: link, replicas: Some(replicas), ..local })
    }

    fn link(&self, config: &Config) -> Result<Option<Arc<Link>>> {
        let link = |url: &SecretString| Link::new(url.expose_secret(), &self.key("tenancy")?).map(Arc::new);
        config.redis_url.as_ref().map(link).transpose()
    }

    /// The other replicas, if this gateway is one.
    pub fn replicas(&self) -> Option<&Replicas> {
        self.replicas.as_ref()
    }

    /// The id of something that lives in this process, [labelled](Replicas::label) if there are replicas.
    pub fn label(&self, id: String) -> String {
        self.replicas.as_ref().map(|replicas| replicas.label(&id)).unwrap_or(id)
    }

    /// A store in this folder. Without a `secret_key`, one is generated into it.
    pub fn local(folder: &Path, secret_key: Option<SecretString>) -> Self {
        Self {
            backend: Arc::new(Sqlite::new(folder)),
            secret: Arc::new(Secret::new(folder, secret_key)),
            replicas: None,
        }
    }

    /// A shelf whose values are JSON.
    pub fn shelf<T>(&self, name: &'static str) -> Table<T> {
        Table::new(self.clone(), name, false)
    }

    /// A shelf whose values are encrypted with the secret key, each bound to its own place.
    pub fn sealed_shelf<T>(&self, name: &'static str) -> Table<T> {
        Table::new(self.clone(), name, true)
    }

    /// Finds out whether the store and the secret key can be read and written.
    pub async fn probe(&self) -> Result<()> {
        self.sealed_shelf("probes").put("probe", &(), Some(SystemTime::now())).await
    }

    /// A key for one purpose, which says nothing of the secret key or of any other purpose's.
    pub fn key(&self, purpose: &str) -> Result<[u8; 32]> {
        self.secret.derive(purpose)
    }
}
