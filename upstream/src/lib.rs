//! Everything behind the call stack.
//!
//! From the inside out: a *wire* moves messages over stdio, Streamable HTTP or HTTP+SSE. A *link* is a
//! wire after its handshake, on which replies find their calls. An *instance* is one running copy of an
//! upstream, and keeps its links alive. The [`Fleet`] holds every upstream and merges what they list
//! into a [`Catalog`], and the [`Router`] is the service that takes a call to its link.

mod catalog;
pub mod credentials;
mod fleet;
pub mod install;
mod mcp;
mod notify;
mod relay;
mod router;
mod supervisor;
mod transport;

pub use catalog::{
    Catalog,
    directory::Section,
    has_dangling_reference,
    names::{merged_tool_name, merged_tool_name_in},
    resolve::Resolved,
    viewer::Viewer,
};
pub use fleet::{Fleet, Health};
pub use notify::listener::{Listener, Notice};
pub use relay::{Forwarder, unless_idle};
pub use router::Router;
pub use supervisor::{
    inspect::{Absence, Condition, OwnTool, Standing, estimated_tokens},
    roster::ReloadDiff,
    survey::{FirstStart, Offer, Tool, candidates},
};
