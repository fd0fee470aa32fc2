//! The gateway's own log, which goes to standard error because standard output may carry MCP.

use std::io::{self, IsTerminal};

use portico_config::LogLevel;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

pub fn start(level: LogLevel) {
    let level = match level {
        LogLevel::Off => LevelFilter::OFF,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    };
    // Libraries' debug lines may hold headers and URLs.
    let filter = Targets::new().with_target("portico", level).with_default(level.min(LevelFilter::WARN));
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines =
        fmt::layer().with_writer(io::stderr).with_target(false).with_ansi(colour).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
