//! One validated [`Config`], read from YAML, `mcpServers` JSON and the environment.
//!
//! Both file forms parse into one tree whose nodes know where they came from. `mcpServers` entries are
//! rewritten into Portico's keys, flags and environment settings are laid on top, and the tables of keys in
//! `settings` validate the result. Messages name keys and lines but never a value, which may be a secret.
//!
//! ```no_run
//! use portico_config::{Process, Sources};
//!
//! let loaded = portico_config::load(&Sources::new(Process::current()?))?;
//! for warning in &loaded.warnings {
//!     eprintln!("warning: {warning}");
//! }
//! println!("{} upstreams", loaded.config.upstreams.len());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod bare_variables;
mod debug;
mod document;
mod dotenv;
pub mod edit;
mod env_files;
mod exposure;
mod files;
mod host_pattern;
pub mod import;
mod isolation;
mod load;
mod loaded;
mod locate;
mod lock;
mod mcp_servers;
mod paths;
mod pins;
mod report;
mod secrets;
mod settings;
mod sources;
mod template;
mod value;
mod variables;
mod widening;

pub use address::{is_cleartext, is_loopback, is_public};
pub use document::{Input, input};
pub use env_files::read_env_file;
pub use files::Files;
pub use host_pattern::{HostPattern, Hosts, host_of, parse_host};
pub use isolation::Isolation;
pub use load::{load, load_single, skill_file};
pub use loaded::{Loaded, Supplied};
pub use lock::Lock;
pub use paths::{
    ACCOUNT, ACCOUNT_SIGNED_IN, AccountHandler, Area, Handler, ISSUER_METADATA, OAuthHandler, Paths,
    ROUTE_TABLE, Route, Routed, request_url,
};
pub use pins::{PinKey, Pins};
pub use portico_protocol::{CatalogMode, Limits, Rate, Retry, Rules, glob};
use report::Result;
pub use report::{ConfigError, Warning};
pub use secrets::Secrets;
pub use settings::{
    Access, Acme, Action, Admin, Allow, ApiDocument, Balance, CallRule, ClaimRule, ClaimValues,
    ClientCapabilities, Command, CommandTemplate, Config, Confinement, EmbeddingEndpoint, GOOGLE, GrantType,
    HealthChecks, Install, Instancing, IssuerSignIn, Kept, Launch, LogFormat, LogLevel, Login, Metrics,
    Notify, OAuth, OpenApi, Password, PinMode, Policy, Profile, Protocol, Provider, RESOURCE_METADATA, Relay,
    Remote, RemoteKind, Restart, Sandbox, Search, Sessions, StaticToken, Tls, ToolRules, Transport,
    UpstreamConfig, UpstreamOAuth, UpstreamTls, User, Webhook, json_schema,
};
pub use sources::{Process, Sources, check_folder, create_private_folder};
pub use template::{
    CALLER_JWT_PREFIX, CallerValues, FillError, HeaderTemplates, JwtParties, SecretValues, Template,
};
pub use value::is_scope;
pub use widening::widenings;
