//! Portico's Tower layers, one to a module. Each works alone around any service of the right type; their
//! order is the binary's business.
//!
//! [`request_id`], [`origin`], [`cors`] and [`auth`] wrap an HTTP service. The rest wrap a `Service<Call>`, and
//! share their plumbing through [`CallLayer`].

pub mod audit;
pub mod auth;
pub mod branch;
pub mod concurrency;
pub mod cors;
mod gate;
mod layer;
pub mod metrics;
pub mod origin;
pub mod payloads;
pub mod policy;
mod queue;
pub mod rate;
pub mod redact;
mod refusal;
pub mod request_id;
pub mod retry;
pub mod rewrite;
#[cfg(test)]
mod stub;
pub mod timeout;
pub mod trace;
pub mod truncate;

pub use gate::{Holders, Limited};
pub use layer::{CallFuture, CallLayer, Concern, Inner, Layered};
