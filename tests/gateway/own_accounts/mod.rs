//! Each caller as themselves at an upstream.

mod instances;
pub mod page;
mod refusals;
mod relay;
mod variables;
