//! The store of replicas: Valkey or Redis.

mod check;
mod dial;
mod link;
mod shelves;

pub use self::link::{Link, Subscription};
