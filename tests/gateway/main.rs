//! The gateway as its users meet it: the real binary, between raw clients and scripted upstreams.
//!
//! `cargo test` builds all that this needs. A filtered run builds no examples, so on a new checkout it
//! needs `cargo build --examples` first.

#![cfg(unix)]
#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod fixture;
mod harness;

mod admin;
mod apps;
mod bad_entries;
mod bad_input;
mod bridge;
mod callers;
mod caps;
mod catalog;
mod cli;
mod client_certificates;
mod commands;
mod config_files;
#[cfg(target_os = "linux")]
mod confinement;
mod connecting;
mod coverage;
mod debug_log;
mod edge;
mod eras;
#[cfg(target_os = "linux")]
mod exhaustion;
#[cfg(target_os = "linux")]
mod faults;
mod folders;
mod git;
mod health;
mod journal;
mod large_catalog;
mod limits;
mod manual;
mod matrix;
mod messages;
mod modes;
mod network;
mod oauth;
mod oauth_keys;
mod openapi;
mod overload;
mod own_accounts;
mod own_instances;
mod pins;
mod policy;
mod profiles;
mod questions;
mod redaction;
mod relay;
mod relay_lfs;
mod relay_streams;
mod reload;
mod remotes;
mod rest;
mod retries;
mod revisions;
mod routing;
mod rules;
mod rust_sdk;
mod saved_lists;
mod secret_sources;
mod secrets;
mod sessions;
mod several_urls;
mod shared_tables;
mod shutdown;
mod sign_in;
mod skills;
mod standard_error;
mod stored_accounts;
mod strict_servers;
mod supervision;
mod tasks;
mod telemetry;
mod timeouts;
mod tls;
mod tokens;
mod translation;
mod truncation;
mod upstream_oauth;
mod write_back;
