//! A sandbox's `network` rule.
//!
//! The child gets a network namespace that holds nothing but a loopback interface of its own, so no packet of any
//! kind leaves it. The launcher opens a listener there and hands it to the gateway, whose `server` speaks HTTP proxy
//! on it. That is the child's only way out, and `dial` connects only where the `policy` allows.

mod dial;
mod forward;
mod own_ports;
mod policy;
mod proxy;
mod registries;
mod server;
mod variables;

#[cfg(target_os = "linux")]
pub use self::variables::PROXY_ADDRESS;
pub use self::{
    own_ports::protect_port,
    proxy::{PreparedProxy, Proxy, prepare_network},
};

/// What one connection holds in each direction. It is also the limit on the head of a request or a response.
const BUFFER_SIZE: usize = 64 << 10;
