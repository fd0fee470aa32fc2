//! The commands that talk to a running gateway: `status`, `reload` and `restart`.

pub mod action;
pub mod gateways;
pub mod status;
