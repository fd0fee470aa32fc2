//! State that outlives a process: OAuth clients, grants, upstreams' tokens and logins.
//!
//! A [`Store`] hands out typed [`Table`]s, which may be encrypted, and [`Lease`]s. One gateway keeps them in SQLite.
//! Several keep them in Valkey or Redis, through which they also exchange messages and share limits: see [`Replicas`].
//! Words such as `shelf`, `board` and `mail` in keys and labels are part of the stored format, and must not change.
//!
//! ```
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! # let folder = tempfile::tempdir().unwrap();
//! let store = portico_store::Store::local(folder.path(), None);
//! let visits = store.table::<u32>("visits");
//! visits.put("ada", &1, None).await.unwrap();
//! assert_eq!(visits.take("ada").await.unwrap(), Some(1));
//! assert_eq!(visits.take("ada").await.unwrap(), None);
//! # });
//! ```

mod backend;
mod cipher;
mod error;
mod redis;
mod replicas;
mod secret;
mod sqlite;
mod store;
mod table;

pub use self::{
    error::{Error, Result},
    replicas::{
        Channel, ChannelError, Claim, Holder, Incoming, ReplicaError, ReplicaId, Replicas, ReplicatedLog,
        Slot, Topic,
    },
    store::{Lease, Store},
    table::{Change, Table},
};
