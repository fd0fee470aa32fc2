//! Everything that a client can reach.
//!
//! `router` gives each path its handler. For MCP, a `transport` turns HTTP requests or lines into messages, and
//! `mcp` answers them in either era: from the catalog if it can, and otherwise through the call stack. `rest` and
//! `relay` use the same stack. Every handler has a `RequestContext`, which leads to the shared [`Gateway`].

mod account;
mod admin;
mod admission;
mod base_url;
mod body;
mod connect_link;
mod context;
mod cookies;
mod discovery;
mod drain;
mod error;
mod gateway;
mod mcp;
mod oauth;
mod pages;
mod parked;
mod password;
mod relay;
mod request_link;
mod response;
mod rest;
mod router;
mod running;
mod scrape;
mod session;
mod signer;
mod task_store;
mod transport;

use std::sync::Arc;

pub use self::{
    account::{TokenCheck, end_account_sessions},
    admin::{
        Admin, AdminParts, ReloadCommand, ReloadReply, Snippet, Supervised,
        words::{counted, latency},
    },
    context::ConnectionPermit,
    drain::Drain,
    gateway::{Gateway, GatewayParts},
    mcp::call_tool_as_operator,
    oauth::{Grant, Grants, Person, check_provider},
    relay::ReadTimeout,
    router::{metrics_router, router},
    signer::Signer,
    task_store::TaskStore,
    transport::{reply::AlreadyCharged, stdio::serve as serve_stdio},
};

/// Has a gateway serve what other replicas send it, if there are any.
pub fn serve_replicas(gateway: &Arc<Gateway>) {
    if let Some(replicas) = gateway.store.replicas() {
        mcp::shared::serve(replicas, Arc::clone(gateway));
        gateway.tasks.serve(replicas);
        transport::forward::serve(replicas, gateway);
    }
}
