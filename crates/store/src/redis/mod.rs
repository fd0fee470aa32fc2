//! The store of replicas: Valkey or Redis.

mod check;
mod client;
mod dial;
mod tables;

pub use self::{
    check::check,
    client::{Redis, Subscription, timed_script},
};
