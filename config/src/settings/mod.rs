//! Portico's keys and the structs that they fill. Each key is one row of a `declare!` table, in [`gateway`] for
//! the top level and in [`upstream`] for an upstream; [`declare`](mod@declare) explains the rows.

mod access;
mod admin;
mod call_rules;
mod caller_dir;
mod command;
mod credentials;
mod declare;
pub mod environment;
mod field;
mod gateway;
mod headers;
mod health;
mod install;
mod instancing;
mod issuer_sign_in;
mod json_schema;
mod launch;
mod limits;
mod login;
mod openapi;
mod output;
mod personal;
mod profile;
mod relay;
pub(crate) mod remote;
mod rules;
mod sandbox;
mod search;
mod tls;
mod tools;
mod upstream;
mod upstream_oauth;
mod upstream_tls;
mod webhook;

pub use self::{
    access::*,
    admin::*,
    call_rules::{Action, CallRule},
    command::*,
    gateway::*,
    health::*,
    install::*,
    instancing::Instancing,
    issuer_sign_in::IssuerSignIn,
    json_schema::json_schema,
    launch::*,
    login::*,
    openapi::{ApiDocument, OpenApi},
    personal::Kept,
    profile::Profile,
    relay::Relay,
    remote::{Balance, Remote, RemoteKind},
    sandbox::*,
    search::{EmbeddingEndpoint, Search},
    tls::{Acme, Tls},
    tools::*,
    upstream::*,
    upstream_oauth::*,
    upstream_tls::UpstreamTls,
    webhook::{Notify, Webhook},
};
pub(crate) use self::{
    call_rules::asks_people,
    field::{Field, Scope, Table},
    limits::retry_of_kind,
    personal::{apply_needs, mentions, warn_of_unmet_needs},
};
