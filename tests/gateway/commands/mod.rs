//! One module for each command.

mod call;
mod catalog;
mod client_config;
mod completion;
mod conventions;
mod doctor;
mod doctor_serving;
mod doctor_url;
mod hash_password;
mod import;
mod install;
mod logs;
mod man;
mod one_shot;
pub mod printed;
mod schema;
mod skill;
mod token;
mod version;
