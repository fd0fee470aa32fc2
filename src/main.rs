//! The `portico` command.

mod commands;
mod key;
mod listener;
mod logging;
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
    /// The upstream that `serve --demo` starts
    #[command(hide = true)]
    DemoUpstream,
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(arguments) => commands::serve::run(arguments),
        Command::DemoUpstream => commands::demo_upstream::run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
