//! The ways in which MCP messages reach the gateway.

mod duplex;
pub mod forward;
mod mirrored;
pub mod reply;
pub mod sse;
pub mod stdio;
pub mod streamable;

pub(crate) use crate::body;

pub mod http {
    pub use crate::{error::Rejection, response::json};

    pub fn not_found() -> Rejection {
        Rejection::not_found()
    }
}
