//! The store that a configuration names, and the leases in it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use portico_config::Config;
use portico_protocol::random_id;
use secrecy::{ExposeSecret, SecretString};

use crate::{
    Change, Replicas, Result, Table,
    backend::SharedBackend,
    cipher::Cipher,
    redis::{self, Redis},
    secret::{self, SecretKey},
    sqlite::{self, Sqlite},
};

/// The gateway's state and its secret key. Nothing is opened or created until it is needed.
#[derive(Clone)]
pub struct Store {
    backend: SharedBackend,
    secret_key: Arc<SecretKey>,
    replicas: Option<Replicas>,
}

impl Store {
    /// Every file that a store may keep in `state_dir`.
    pub fn files(state_dir: &Path) -> Vec<PathBuf> {
        let database = ["", "-wal", "-shm", "-journal"].map(|end| format!("{}{end}", sqlite::FILE_NAME));
        let names = database.iter().map(String::as_str).chain([secret::FILE_NAME]);
        names.map(|name| state_dir.join(name)).collect()
    }

    /// A store in this folder. Without a `secret_key`, one is generated into it.
    pub fn local(folder: &Path, secret_key: Option<SecretString>) -> Self {
        let secret_key = Arc::new(SecretKey::new(folder, secret_key));
        Self { backend: Ok(Arc::new(Sqlite::new(folder))), secret_key, replicas: None }
    }

    /// The store that a configuration names.
    pub fn of(config: &Config) -> Self {
        let local = Self::local(&config.state_dir, config.secret_key.clone());
        let Some(url) = &config.redis_url else { return local };
        Self { backend: local.redis(url).map(|redis| redis as _), ..local }
    }

    /// The store of a gateway that serves. With `redis_url` it joins the other replicas, and needs a runtime.
    pub fn serving(config: &Config) -> Result<Self> {
        let local = Self::local(&config.state_dir, config.secret_key.clone());
        let Some(url) = &config.redis_url else { return Ok(local) };
        let redis = local.redis(url)?;
        let replicas = Replicas::join(Arc::clone(&redis), Cipher::new(&local.key("mail")?)?);
        Ok(Self { backend: Ok(redis), replicas: Some(replicas), ..local })
    }

    /// Checks the secret key and the store that a configuration names, and leaves nothing behind.
    pub async fn check(config: &Config) -> Result<()> {
        let local = Self::local(&config.state_dir, config.secret_key.clone());
        if let Some(url) = &config.redis_url {
            return redis::check(&*local.redis(url)?).await;
        }
        // Damage is reported first, so that a full disk does not hide it.
        let outcomes = [Sqlite::new(&config.state_dir).check().await, local.secret_key.check()];
        let errors = outcomes.into_iter().filter_map(Result::err);
        errors.min_by_key(|error| !error.is_damage()).map_or(Ok(()), Err)
    }

    fn redis(&self, url: &SecretString) -> Result<Arc<Redis>> {
        Redis::new(url.expose_secret(), &self.key("tenancy")?).map(Arc::new)
    }

    /// The other replicas, if this gateway is one.
    pub fn replicas(&self) -> Option<&Replicas> {
        self.replicas.as_ref()
    }

    /// The id of something that lives in this process, [labelled](Replicas::label) if there are replicas.
    pub fn label(&self, id: String) -> String {
        self.replicas.as_ref().map(|replicas| replicas.label(&id)).unwrap_or(id)
    }

    /// A table whose values are JSON.
    pub fn table<T>(&self, name: &'static str) -> Table<T> {
        Table::new(self.backend.clone(), name, None)
    }

    /// A table whose values are encrypted with the secret key. A value that is moved to another key is unreadable.
    pub fn encrypted_table<T>(&self, name: &'static str) -> Table<T> {
        Table::new(self.backend.clone(), name, Some(Arc::clone(&self.secret_key)))
    }

    /// Takes a lease for at most `lifetime`, unless someone holds it.
    pub async fn lease(&self, name: &str, lifetime: Duration) -> Result<Option<Lease>> {
        let lease = Lease { leases: self.table("leases"), name: name.to_owned(), holder: random_id() };
        let is_taken = lease.leases.insert(name, &lease.holder, Some(SystemTime::now() + lifetime)).await?;
        Ok(is_taken.then_some(lease))
    }

    /// Finds out whether the store and the secret key can be read and written.
    pub async fn probe(&self) -> Result<()> {
        self.encrypted_table("probes").put("probe", &(), Some(SystemTime::now())).await
    }

    /// A key for one purpose, which reveals nothing of the secret key or of any other purpose's key.
    pub fn key(&self, purpose: &str) -> Result<[u8; 32]> {
        self.secret_key.derive(purpose)
    }
}

/// A lock that is held until it is released or expires, so a holder that dies blocks nobody for long.
#[must_use = "unless it is released, others wait for it to expire"]
pub struct Lease {
    leases: Table<String>,
    name: String,
    holder: String,
}

impl Lease {
    /// Gives the lease up, unless it has expired and someone else has taken it.
    pub async fn release(self) -> Result<()> {
        let release = |found: Option<String>| {
            (if found.as_ref() == Some(&self.holder) { Change::Remove } else { Change::Keep }, ())
        };
        self.leases.update(&self.name, release).await
    }
}
