//! Portico's Tower layers, one to a module. Each works alone around any service of the right type; the
//! binary's `stack.rs` puts them in order.
//!
//! [`request_id`], [`origin`], [`cors`] and [`auth`] wrap an HTTP service. The rest wrap a `Service<Call>`, and
//! each of those is a [`Concern`], which [`CallLayer`] makes a Tower layer. [`branch`] is the shortest.

pub mod audit;
pub mod auth;
pub mod branch;
mod common;
pub mod concurrency;
pub mod cors;
pub mod metrics;
pub mod origin;
pub mod payloads;
pub mod policy;
pub mod rate;
pub mod redact;
pub mod request_id;
pub mod retry;
pub mod rewrite;
pub mod rules;
pub mod timeout;
pub mod trace;
pub mod truncate;

pub use common::{
    layer::{CallFuture, CallLayer, Concern, Inner},
    limiter::{LimitScope, Limiters},
};

// Runs CONTRIBUTING.md's example as a doctest.
#[cfg(doctest)]
#[doc = include_str!("../../CONTRIBUTING.md")]
mod contributing {}
