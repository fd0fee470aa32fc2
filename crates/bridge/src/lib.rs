//! The agent's end of a gateway: a stdio MCP server that calls the REST API.
//!
//! It runs on the agent's machine, so it can do for a tool what the gateway cannot: read and write files, run
//! commands, and leave a watcher behind. Each of those is a *convention*, and `stack.rs` orders them.

mod access;
mod convention;
mod error;
mod exec;
mod files;
mod rest;
mod server;
mod settings;
mod stack;
mod tool;
mod watch;

pub use self::{server::serve, settings::Settings, watch::follow};
