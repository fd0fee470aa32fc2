//! What the gateway records about itself: the journal of calls and events, its log on standard error, and the
//! statistics behind the admin UI's charts.

pub mod call_stats;
mod incident;
pub mod journal;
pub mod stderr;

pub use incident::Incident;
