//! The commands that edit the config file: `add` and `remove`.

pub mod add;
mod change;
pub mod remove;
mod server;
mod trial;
