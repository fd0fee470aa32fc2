//! One module for each command.

pub mod bridge;
pub mod client_config;
pub mod completion;
pub mod demo_upstream;
pub mod hash_password;
pub mod import;
pub mod man;
pub mod schema;
pub mod serve;
pub mod watch;
pub mod skill;
pub mod source;
pub mod token;
pub mod version;
