//! What is stored for each caller at an upstream: a session of their own, and the secrets that they have chosen.
//!
//! Every record names its [`Owner`], which the [`Roster`] compares with the callers of the configuration. Each process
//! has a [`Mirror`] of all the records, which one `watcher` keeps in step with the store.

pub mod connection;
pub mod lookup;
mod mirror;
mod owner;
pub mod removal;
mod roster;
pub mod secrets;
pub mod watcher;

pub use self::{
    mirror::{AccountChange, Mirror},
    owner::{Owner, record_key},
    roster::Roster,
};
