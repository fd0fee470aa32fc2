//! The ways in which MCP messages reach the gateway.

mod duplex;
pub mod forward;
mod mirrored;
pub mod reply;
pub mod sse;
pub mod stdio;
pub mod streamable;
