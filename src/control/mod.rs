//! The control socket, over which `status`, `reload` and `restart` reach a running gateway.
//!
//! Each gateway has a socket of its own in one folder under `state_dir`. It speaks first, to say which gateway it is or
//! to refuse the peer. It then answers one request. Each message is a line of JSON.

pub mod client;
pub mod message;
pub mod server;
#[cfg_attr(not(unix), path = "socket_fallback.rs")]
mod socket;
mod wire;

use std::path::{Path, PathBuf};

/// The folder that holds the sockets of all the gateways with this `state_dir`.
pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("control")
}
