//! The store of a single gateway: one SQLite file, which its commands may use at the same time.

use std::{
    fs::OpenOptions,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use portico_config::{check_folder, create_private_folder};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use tokio::sync::Mutex;

use crate::{
    Error, Result,
    backend::{Backend, Swap},
    error::{BoxError, DamageError, Kind},
};

pub const FILE_NAME: &str = "state.db";
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// Migration `n` takes the schema from version `n` to the next, so none may change. `shelf` holds a table's name.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE records (
        shelf TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,
        expires_ms INTEGER NOT NULL,
        PRIMARY KEY (shelf, key)
    ) STRICT;
    CREATE INDEX records_by_expiry ON records (expires_ms);
"];

pub struct Sqlite {
    folder: Arc<Path>,
    connection: Arc<Mutex<Option<Connection>>>,
}

fn milliseconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
}

impl Sqlite {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), connection: Arc::default() }
    }

    /// Runs `work` off the runtime, giving it the present time. Only a write creates the file.
    async fn run<T: Default + Send + 'static>(
        &self,
        writes: bool,
        work: impl FnOnce(&mut Connection, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        // The lock is awaited here, so that waiting occupies no thread and ends if the request does.
        let mut cached = Arc::clone(&self.connection).lock_owned().await;
        let folder = Arc::clone(&self.folder);
        let blocking = tokio::task::spawn_blocking(move || {
            let path = folder.join(FILE_NAME);
            let attempt = || -> Result<T, BoxError> {
                // A connection that fails is not kept, since one that was opened on a read-only disk stays read-only.
                let mut connection = match cached.take() {
                    Some(connection) => connection,
                    None if !writes && is_empty(&path)? => return Ok(T::default()),
                    None => open(&folder, &path)?,
                };
                let outcome = work(&mut connection, milliseconds(SystemTime::now()))?;
                *cached = Some(connection);
                Ok(outcome)
            };
            attempt().map_err(|source| Error::new(Kind::Sqlite { path, source }))
        });
        blocking.await.map_err(Error::other)?
    }

    /// Reads the whole file and writes to it. If there is none yet, it finds out whether one could be written.
    pub async fn check(&self) -> Result<()> {
        let error = |source| Error::new(Kind::Sqlite { path: self.folder.join(FILE_NAME), source });
        let query = "PRAGMA integrity_check";
        let integrity: Option<String> =
            self.run(false, |connection, _| connection.query_row(query, [], |row| row.get(0))).await?;
        match integrity.as_deref() {
            None => check_folder(&self.folder).map_err(|source| error(source.into())),
            Some("ok") => {
                let expired =
                    Swap { expected: None, new: Some(Vec::new()), expires: Some(SystemTime::UNIX_EPOCH) };
                self.swap("probes", "probe", expired).await.map(drop)
            }
            Some(_) => Err(error(DamageError("it is damaged".into()).into())),
        }
    }
}

/// A full disk can leave a file with nothing in it.
fn is_empty(path: &Path) -> std::io::Result<bool> {
    Ok(!path.try_exists()? || path.metadata()?.len() == 0)
}

fn open(folder: &Path, path: &Path) -> Result<Connection, BoxError> {
    create_private_folder(folder)?;
    // SQLite would create it readable by all. Its journal takes the mode of this file.
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }

    // The default rollback journal, unlike a write-ahead log, also works on a network volume.
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.pragma_update(None, "secure_delete", true)?;
    // A file that is up to date needs no write, so it can be read from a disk that is full or read-only.
    if schema_version(&connection)? < MIGRATIONS.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (version, migration) in (1_u16..).zip(MIGRATIONS).skip(schema_version(&transaction)?) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", version)?;
        }
        transaction.commit()?;
    }
    Ok(connection)
}

fn schema_version(connection: &Connection) -> Result<usize, BoxError> {
    let version: u16 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = MIGRATIONS.len();
    if usize::from(version) > known {
        let why =
            format!("a later Portico wrote it: its schema is version {version}, and this one knows {known}");
        return Err(DamageError(why).into());
    }
    Ok(version.into())
}

fn read(connection: &Connection, table: &str, key: &str, now: i64) -> rusqlite::Result<Option<Vec<u8>>> {
    let query = "SELECT value FROM records WHERE shelf = ? AND key = ? AND expires_ms > ?";
    connection.query_row(query, params![table, key, now], |row| row.get(0)).optional()
}

fn remove_expired(connection: &Connection, now: i64) -> rusqlite::Result<()> {
    connection.execute("DELETE FROM records WHERE expires_ms <= ?", [now]).map(drop)
}

#[async_trait]
impl Backend for Sqlite {
    async fn get(&self, table: &'static str, key: &str) -> Result<Option<Vec<u8>>> {
        let key = key.to_owned();
        self.run(false, move |connection, now| read(connection, table, &key, now)).await
    }

    async fn swap(&self, table: &'static str, key: &str, swap: Swap) -> Result<bool> {
        let key = key.to_owned();
        self.run(true, move |connection, now| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if read(&transaction, table, &key, now)? != swap.expected {
                return Ok(false);
            }
            remove_expired(&transaction, now)?;
            match swap.new {
                Some(value) => transaction.execute(
                    "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)",
                    params![table, key, value, swap.expires.map_or(i64::MAX, milliseconds)],
                ),
                None => transaction
                    .execute("DELETE FROM records WHERE shelf = ? AND key = ?", params![table, key]),
            }?;
            transaction.commit().map(|()| true)
        })
        .await
    }

    /// One transaction takes them all, since each waits for the disk.
    async fn insert_all(
        &self,
        table: &'static str,
        records: Vec<(String, Vec<u8>)>,
        expires: SystemTime,
    ) -> Result<()> {
        self.run(true, move |connection, now| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            remove_expired(&transaction, now)?;
            let mut insert = transaction.prepare("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?)")?;
            for (key, value) in records {
                insert.execute(params![table, key, value, milliseconds(expires)])?;
            }
            drop(insert);
            transaction.commit()
        })
        .await
    }

    async fn list(&self, table: &'static str) -> Result<Vec<(String, Vec<u8>)>> {
        self.run(false, move |connection, now| {
            let mut query =
                connection.prepare("SELECT key, value FROM records WHERE shelf = ? AND expires_ms > ?")?;
            query.query_map(params![table, now], |row| row.try_into())?.collect()
        })
        .await
    }

    async fn count(&self, table: &'static str) -> Result<usize> {
        let query = "SELECT count(*) FROM records WHERE shelf = ? AND expires_ms > ?";
        let count = self.run(false, move |connection, now| {
            connection.query_row(query, params![table, now], |row| row.get::<_, u32>(0))
        });
        Ok(count.await? as usize)
    }
}
