//! Starts child processes so that they cannot read the gateway, and confines those that have a `sandbox`.
//!
//! A process can enter a user namespace only while it has one thread. So the gateway runs its own binary again as
//! the *launcher*, and sends it a plan. The launcher confines itself and then executes the child's program, which
//! keeps its process id, its pipes and its process group.

mod error;
#[cfg(not(target_os = "linux"))]
mod fallback;
mod launcher;
#[cfg(target_os = "linux")]
mod linux;
mod network;
mod policy;
mod spawner;
mod summary;

#[cfg(not(target_os = "linux"))]
use self::fallback as platform;
#[cfg(target_os = "linux")]
use self::linux as platform;
pub use self::{
    error::LaunchError,
    launcher::Launcher,
    network::{PreparedProxy, Proxy, prepare_network, protect_port},
    platform::{Covers, Lineage, run_if_launcher},
    policy::{Access, Protected},
    summary::Summary,
};
