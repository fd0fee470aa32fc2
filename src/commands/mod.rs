//! One module for each command.

pub mod demo_upstream;
pub mod serve;
