//! Ending every login for good when the `admin` settings change.
//!
//! The store holds a random id beside a digest of the settings, and a login is valid only under the id that
//! it began with. Other settings bring a new id, so going back to the earlier ones revives nothing.

use std::{sync::Arc, time::Duration};

use portico_protocol::random_id;
use portico_store::{Change, Result, Table};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use crate::Gateway;

const KEY: &str = "current";
/// How long a start or a reload waits for the store. The change is written later if that is not enough.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Record {
    /// The digest of the settings, or `None` while the UI is off.
    settings: Option<String>,
    id: String,
}

/// The latest settings that this process has run with, and how many it has had.
#[derive(Clone, Default)]
struct SettingsHistory {
    latest: Option<String>,
    count: u64,
}

pub struct Generation {
    gateway: Arc<Gateway>,
    table: Table<Record>,
    seen: parking_lot::Mutex<SettingsHistory>,
    /// The value of `SettingsHistory::count` when the store was last written.
    written: Mutex<u64>,
}

impl Generation {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        let table = gateway.store.table("admin_generation");
        Arc::new(Self { gateway, table, seen: Default::default(), written: Mutex::default() })
    }

    /// A keyed digest of the settings, from which the password cannot be guessed.
    pub fn digest(&self, settings: &portico_config::Admin) -> String {
        let context = ["admin settings", &settings.username, settings.password.expose()];
        self.gateway.signer.sign(&context, &settings.terminal)
    }

    /// Notes the settings that the gateway has just started or reloaded with.
    pub async fn follow_settings(self: &Arc<Self>) {
        let latest = self.gateway.current().config.admin.as_ref().map(|settings| self.digest(settings));
        let count = {
            let mut seen = self.seen.lock();
            if seen.count > 0 && seen.latest == latest {
                return;
            }
            *seen = SettingsHistory { latest, count: seen.count + 1 };
            seen.count
        };
        if !matches!(timeout(WRITE_TIMEOUT, self.write_changes()).await, Ok(Ok(()))) {
            tokio::spawn(Arc::clone(self).retry(count));
        }
    }

    /// Tries until the store has the change, or a later change has taken over.
    async fn retry(self: Arc<Self>, count: u64) {
        while self.seen.lock().count == count
            && let Err(error) = self.write_changes().await
        {
            tracing::debug!("the admin settings are not in the store yet: {error}");
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn write_changes(&self) -> Result<()> {
        let mut written = self.written.lock().await;
        let SettingsHistory { latest, count } = self.seen.lock().clone();
        if count == *written {
            return Ok(());
        }
        // The store may have missed both a change and the change back.
        let has_missed_one = count - *written > 1;
        let decide = |found: Option<Record>| {
            let is_current = match found {
                Some(record) => record.settings == latest && !has_missed_one,
                // A gateway that has never had its UI on writes nothing.
                None => latest.is_none(),
            };
            let next = || Change::Put(Record { settings: latest.clone(), id: random_id() }, None);
            (if is_current { Change::Keep } else { next() }, ())
        };
        self.table.update(KEY, decide).await?;
        *written = count;
        Ok(())
    }

    /// The id under which logins are valid now, if there is one.
    pub async fn current(&self) -> Result<Option<String>> {
        self.write_changes().await?;
        Ok(self.table.get(KEY).await?.map(|record| record.id))
    }

    /// The id for a new login. A store that has lost its data gets a new one.
    pub async fn current_or_new(&self, settings: &portico_config::Admin) -> Result<String> {
        self.write_changes().await?;
        let decide = |found: Option<Record>| match found {
            Some(record) => (Change::Keep, record.id),
            None => {
                let id = random_id();
                (Change::Put(Record { settings: Some(self.digest(settings)), id: id.clone() }, None), id)
            }
        };
        self.table.update(KEY, decide).await
    }
}
