//! Portico's model of MCP. It does no I/O and spawns nothing.
//!
//! On the wire there are [`Message`]s in five [`Revision`]s. Inside the gateway there is one model: a
//! [`Call`] goes into a [`CallService`] and a [`Reply`] comes out. Arguments, results and schemas travel
//! through both as the bytes that arrived ([`Json`]), so nothing is rounded, reordered or dropped.

mod call;
mod caller;
mod capabilities;
mod client;
pub mod entries;
mod error;
pub mod forwarding;
pub mod framing;
pub mod git;
pub mod glob;
pub mod headers;
mod json;
mod list;
mod message;
pub mod meta;
mod method;
mod question;
mod random;
mod record;
pub mod redact;
mod refusal;
mod relayed;
mod reply;
mod revision;
mod rules;
#[cfg(test)]
mod samples;
mod scan;
pub mod server;
mod target;
mod task;
mod text;
pub mod translate;
mod view;

pub use call::{Call, CallService, ListenerId, RequestOrigin, Via};
pub use caller::{Caller, CallerDetails, Credential, RequestId};
pub use capabilities::{Capabilities, QuestionKind};
pub use client::{Client, LogLevel};
pub use error::{CallError, FailureReason, Limit, LimitExceeded, RpcError, UpstreamFailure, code};
pub use json::{Json, Object, canonical, indented, with_visible_characters};
pub use list::ListKind;
pub use message::{
    Id, Message, MessageBuffer, MessageSummary, Packet, ParseError, Request, Unparsed, with_guard,
};
pub use method::Method;
pub use question::{Answer, Question};
pub use random::{random_bytes, random_id};
pub use record::CallRecord;
pub use refusal::{PendingRequest, Refusal, RefusalReason};
pub use relayed::{RelayPart, Relayed, Transfer, Upload};
pub use reply::{Event, Outcome, Reply};
pub use revision::{Era, Revision};
pub use rules::{RelayAccess, Rules};
pub use scan::MAX_DEPTH;
pub use target::{CallSettings, Limits, Rate, Retry, Target, ToolHints};
pub use task::{TaskReport, TaskSupport, UpstreamTask};
pub use text::printable;
pub use view::{CatalogMode, Naming, View};

/// Property tests run from one seed, so a failure repeats on every machine.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x706f_7274),
        failure_persistence: None,
        ..Default::default()
    }
}
