//! Portico's model of MCP, free of I/O.
//!
//! On the wire there are [`Message`]s in five [`Revision`]s. Inside the gateway there is one model: a
//! [`Call`] goes into a [`CallService`] and a [`Reply`] comes out. Arguments, results and schemas travel
//! through both as the bytes that arrived ([`Json`]), so nothing is rounded, reordered or dropped.

mod call;
mod client;
mod error;
pub mod framing;
pub mod headers;
mod json;
mod message;
pub mod meta;
mod outline;
mod reply;
mod revision;
mod text;
pub mod translate;

pub use call::{Call, CallService, ListKind, ListenerId, Method, Target, Via};
pub use client::{Caller, Capabilities, Client, LogLevel};
pub use error::{CallError, Failure, Reason, RpcError, code};
pub use json::{Json, Object};
pub use message::{Id, MAX_DEPTH, Malformed, Message, Packet, Request};
pub use outline::Outline;
pub use reply::{Answer, Ask, Event, Outcome, Question, Reply};
pub use revision::{Era, Revision};
pub use text::printable;

/// Property tests run from one seed, so a failure repeats on every machine.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x706f_7274),
        failure_persistence: None,
        ..Default::default()
    }
}
