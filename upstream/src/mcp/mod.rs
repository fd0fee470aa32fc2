//! The gateway as an MCP client of its upstreams.

pub mod conversation;
pub mod errors;
mod input;
pub mod link;
