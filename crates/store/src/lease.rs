//! The right to do something that only one process may do at a time.

use std::time::{Duration, SystemTime};

use portico_protocol::random_id;

use crate::{Change, Result, Table};

/// A lock that is held until it is released or expires, so a holder that dies blocks nobody for long.
#[must_use = "unless it is released, others wait for it to expire"]
pub struct Lease {
    leases: Table<String>,
    name: String,
    holder: String,
}

impl Lease {
    pub(crate) async fn take(leases: Table<String>, name: &str, lifetime: Duration) -> Result<Option<Self>> {
        let holder = random_id();
        let is_taken = leases.insert(name, &holder, Some(SystemTime::now() + lifetime)).await?;
        Ok(is_taken.then(|| Self { leases, name: name.to_owned(), holder }))
    }

    /// Gives the lease up, unless it has expired and someone else has taken it.
    pub async fn release(self) -> Result<()> {
        let release = |found: Option<String>| {
            (if found.as_ref() == Some(&self.holder) { Change::Remove } else { Change::Keep }, ())
        };
        self.leases.update(&self.name, release).await
    }
}
