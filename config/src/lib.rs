//! One validated [`Config`], read from YAML, `mcpServers` JSON and the environment.

mod gateway;
mod upstream;

pub use gateway::*;
pub use upstream::*;
