//! Each caller as themselves at an upstream.

pub mod page;
mod refusals;
mod relay;
