//! The `portico` command.

mod bridge;
mod commands;
mod key;
mod listener;
mod logging;
mod output;
mod stack;
mod telemetry;
mod tls;
mod watchdog;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An MCP gateway: any number of stdio, HTTP and SSE servers behind one endpoint.
#[derive(Parser)]
#[command(name = "portico", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(commands::serve::Arguments),
    /// Serve a gateway's tools to an agent on this machine, over standard input and output
    #[command(long_flag = "mcp")]
    Bridge(commands::bridge::Arguments),
    /// Print the events of a watch that the bridge has prepared
    #[command(long_flag = "watch")]
    Watch(commands::watch::Arguments),
    /// The upstream that `serve --demo` starts
    #[command(hide = true)]
    DemoUpstream,
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(arguments) => commands::serve::run(arguments),
        Command::Bridge(arguments) => commands::bridge::run(arguments),
        Command::Watch(arguments) => commands::watch::run(arguments),
        Command::DemoUpstream => commands::demo_upstream::run(),
    };
    output::conclude(outcome)
}
