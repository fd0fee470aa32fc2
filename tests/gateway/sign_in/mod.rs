//! The gateway as an authorization server.

mod clients;
mod codes;
mod documents;
pub mod flow;
mod grants;
mod journal;
pub mod mock_host;
mod outage;
mod pages;
mod provider;
mod retries;
