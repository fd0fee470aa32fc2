//! Starts child processes so that they cannot read the gateway, and confines those that have a `sandbox`.
//!
//! A process can enter a user namespace only while it has one thread. So the gateway runs its own binary again as
//! the *launcher*, and sends it a plan. The launcher confines itself and then executes the child's program, which
//! keeps its process id, its pipes and its process group.

mod error;
mod launcher;
#[cfg_attr(not(target_os = "linux"), path = "fallback.rs")]
mod linux;
mod network;
mod policy;
mod summary;

pub use self::{
    error::LaunchError,
    launcher::Launcher,
    linux::{Covers, run_if_launcher},
    network::{PreparedProxy, Proxy, prepare_network, protect_port},
    policy::{Access, Protected},
    summary::Summary,
};
