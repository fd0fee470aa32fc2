//! One validated [`Config`], read from YAML, `mcpServers` JSON and the environment.
//!
//! Both file forms parse into one tree whose nodes know where they came from. `mcpServers` entries are
//! rewritten into Portico's keys, flags and environment settings are laid on top, and a single schema
//! validates the result. Messages name keys and lines but never quote a value, which may be a secret.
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

mod access;
mod address;
mod admin;
mod bare_variables;
mod document;
mod dotenv;
pub mod edit;
mod env_files;
mod environment;
mod exposure;
mod gateway;
pub mod import;
mod isolation;
mod literal;
mod load;
mod locate;
mod login;
mod mcp_servers;
mod paths;
mod replace;
mod report;
mod schema;
mod secrets;
mod sources;
mod upstream;
mod variables;
mod widening;

pub use access::*;
pub use address::{is_loopback, is_public};
pub use admin::{Admin, Password};
pub use document::input;
pub use gateway::*;
pub use load::{Loaded, load, load_single, skill_file};
pub use login::*;
pub use paths::{Area, ISSUER_METADATA, Paths, RESOURCE_METADATA, Routed};
pub use portico_protocol::{CatalogMode, Limits, Rate, Retry, Rules, glob};
pub use replace::Supplied;
pub use report::{Error, Warning};
pub use schema::json_schema;
pub use secrets::Secrets;
pub use sources::{Process, Sources, create_private_folder};
pub use upstream::*;
pub use widening::widenings;
