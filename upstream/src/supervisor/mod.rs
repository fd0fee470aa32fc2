//! Starting upstreams, keeping them running, and saying how they are.

pub mod inspect;
pub mod instance;
pub mod pool;
pub mod roster;
pub mod survey;
