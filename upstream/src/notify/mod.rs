//! Which client is subscribed to what, for the messages that belong to no call.

pub mod hub;
pub mod listener;
