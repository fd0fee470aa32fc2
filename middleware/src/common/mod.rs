//! What several layers share. Every other module of this crate is one layer.

pub mod layer;
pub mod limiter;
pub mod outcome;
mod queue;
pub mod rejection;
#[cfg(test)]
pub mod stub;
