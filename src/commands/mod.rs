//! One module for each command.

pub mod bridge;
pub mod demo_upstream;
pub mod serve;
pub mod watch;
pub mod source;
