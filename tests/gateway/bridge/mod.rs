//! The bridge, between a raw client and a real gateway.

mod commands;
mod connection;
mod files_in;
mod files_out;
mod git;
mod rig;
mod serving;
mod settings;
mod watching;
