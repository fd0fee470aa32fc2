//! The ways in which MCP messages reach the gateway.

pub mod body;
mod duplex;
pub mod forward;
pub mod http;
mod mirrored;
pub mod reply;
pub mod sse;
pub mod stdio;
pub mod streamable;
