//! The gateway as an MCP client of its upstreams.

pub mod conversation;
pub mod errors;
pub mod input;
pub mod link;
mod progress;
mod task;
mod task_messages;
mod task_questions;
pub mod url_mark;
