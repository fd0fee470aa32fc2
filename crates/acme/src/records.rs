//! What the store holds about one certificate. All of it is encrypted.

use std::time::{Duration, SystemTime};

use instant_acme::AccountCredentials;
use portico_config::Acme;
use portico_store::{Result, Store, Table};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Certificate;

/// With these, at most five attempts fail in the first twenty minutes, which is within Let's Encrypt's limits.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const PAUSE_FACTOR: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// One value in the store.
pub(crate) struct Record<T> {
    table: Table<T>,
    key: String,
}

impl<T: Serialize + DeserializeOwned> Record<T> {
    fn new(store: &Store, table: &'static str, key: String) -> Self {
        Self { table: store.encrypted_table(table), key }
    }

    /// A value that cannot be read, as after a change of `secret_key`, counts as absent, since each can be made anew.
    pub async fn get(&self) -> Result<Option<T>> {
        Ok(self.table.read(&self.key).await?.and_then(Result::ok))
    }

    pub async fn put(&self, value: &T, expires: Option<SystemTime>) -> Result<()> {
        self.table.put(&self.key, value, expires).await
    }

    pub async fn remove(&self) -> Result<()> {
        self.table.remove(&self.key).await.map(drop)
    }
}

pub(crate) struct Records {
    pub account: Record<AccountCredentials>,
    pub certificate: Record<Certificate>,
    /// The answer to the challenge of the order that is under way.
    pub challenge: Record<Certificate>,
    pub failure: Record<Failure>,
}

impl Records {
    pub fn new(Acme { email, directory, domain }: &Acme, store: &Store) -> Self {
        // The keys have the directory, so that a staging authority's certificate does not stand in for a real one.
        let key = format!("{directory} {domain}");
        let owner = format!("{directory} {}", email.as_deref().unwrap_or_default());
        Self {
            account: Record::new(store, "acme_accounts", owner),
            certificate: Record::new(store, "acme_certificates", key.clone()),
            challenge: Record::new(store, "acme_challenges", domain.clone()),
            failure: Record::new(store, "acme_failures", key),
        }
    }
}

/// The latest of the orders that have failed since the last one that did not.
#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    /// How many have failed.
    pub count: u32,
    /// When the latest did.
    pub time: SystemTime,
    /// Why. It may quote the authority.
    pub cause: String,
}

impl Failure {
    /// How long after it the next order waits.
    pub(crate) fn pause(&self) -> Duration {
        let factor = PAUSE_FACTOR.saturating_pow(self.count.saturating_sub(1));
        FIRST_PAUSE.saturating_mul(factor).min(LONGEST_PAUSE)
    }
}

/// The state of a certificate.
pub struct Status {
    /// The latest, which may have expired.
    pub certificate: Option<Certificate>,
    /// What keeps it from being issued or renewed.
    pub failure: Option<Failure>,
}

impl Status {
    /// Reads it from the store, and asks the authority nothing.
    pub async fn read(settings: &Acme, store: &Store) -> Result<Self> {
        let records = Records::new(settings, store);
        Ok(Self { certificate: records.certificate.get().await?, failure: records.failure.get().await? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_with_each_failure_up_to_an_hour() {
        let pause =
            |count| Failure { count, time: SystemTime::now(), cause: String::new() }.pause().as_secs();
        assert_eq!([1, 2, 3, 4, 5, 6, u32::MAX].map(pause), [5, 20, 80, 320, 1280, 3600, 3600]);
    }
}
