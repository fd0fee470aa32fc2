//! The commands. Most have a module of their own.

pub mod about;
pub mod approvals;
pub mod bridge;
pub mod call;
pub mod catalog;
pub mod client_config;
pub mod demo_upstream;
pub mod doctor;
pub mod editing;
mod events;
pub mod forget;
pub mod grants;
pub mod hash_password;
pub mod import;
pub mod install;
pub mod login;
pub mod logs;
pub mod pins;
pub mod running;
pub mod serve;
pub mod source;
pub mod token;
