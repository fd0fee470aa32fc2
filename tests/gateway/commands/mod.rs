//! One module for each command.

mod add;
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
mod reload;
mod remove;
mod restart;
mod schema;
mod skill;
mod status;
mod token;
mod totals;
mod usage;
mod version;
