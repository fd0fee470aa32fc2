//! One module for each command.

mod client_config;
mod completion;
mod hash_password;
mod import;
mod man;
mod printed;
mod schema;
mod skill;
mod token;
mod version;
