//! Everything behind the call stack, in four parts.
//!
//! - [`Catalogs`] merges what the upstreams list, and names are [resolved](resolve) in it.
//! - [`Subscriptions`] carries the messages that belong to no call.
//! - The [`Supervisor`] keeps the upstreams running, and reports to the first two through a [`Sink`].
//! - The [`Router`] is the service that takes a call to its upstream. With replicas, [`Placement`] finds the one
//!   that has the caller's instance.
//!
//! The supervisor has a *pool* for each upstream. A pool has one *instance*, which is a process or a remote
//! session, or one for each caller. An instance is reached over a *link*, which is a *transport* (stdio,
//! Streamable HTTP or HTTP+SSE) after its handshake.

mod catalog;
pub mod credentials;
pub mod folders;
pub mod install;
mod mcp;
mod notify;
pub mod pins;
mod placement;
mod refusals;
mod relay;
mod relay_headers;
mod router;
mod status;
mod supervisor;
mod transport;

pub use catalog::{
    Absence, Catalog, Catalogs, Lookup, Resolved, Skills, ToolStatus, candidates, directory,
    estimated_tokens, has_dangling_reference, list_page, names::merged_tool_name_in, rename_uris, resolve,
};
pub use notify::{Listener, Notice, Subscriptions};
pub use placement::Placement;
pub use relay::{Forwarder, unless_idle};
pub use relay_headers::RelayHeaders;
pub use router::Router;
pub use status::{InstanceCounts, StateNames, UpstreamState, UpstreamStatus};
pub use supervisor::{ReloadDiff, Sink, Supervisor};
