//! The right to do something that only one process may do at a time.

use std::time::{Duration, SystemTime};

use portico_protocol::random_id;

use crate::{Change, Result, Store, Table};

/// Held until it is released or its time is up, so a holder that dies blocks nobody for long.
#[must_use = "unless it is released, others wait for it to expire"]
pub struct Lease {
    leases: Table<String>,
    name: String,
    holder: String,
}

impl Store {
    /// Takes a lease for at most `term`, unless someone holds it.
    pub async fn lease(&self, name: &str, term: Duration) -> Result<Option<Lease>> {
        let lease = Lease { leases: self.shelf("leases"), name: name.to_owned(), holder: random_id() };
        Ok(lease.leases.insert(name, &lease.holder, Some(SystemTime::now() + term)).await?.then_some(lease))
    }
}

impl Lease {
    /// Gives it up, unless it has expired and is another's by now.
    pub async fn release(self) -> Result<()> {
        let release = |found: Option<String>| {
            (if found.as_ref() == Some(&self.holder) { Change::Remove } else { Change::Keep }, ())
        };
        self.leases.update(&self.name, release).await
    }
}
