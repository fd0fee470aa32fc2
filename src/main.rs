//! The `portico` command.

mod commands;
mod confinement;
mod control;
mod executor;
mod listener;
mod logging;
mod one_shot;
mod output;
mod redaction;
mod reload;
mod render;
mod signals;
mod stack;
mod telemetry;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    /// Try a server, and add it to the config and to the running gateway
    Add(Box<commands::editing::add::Arguments>),
    /// Remove an upstream from the config and from the running gateway
    Remove(commands::editing::remove::Arguments),
    /// Show what the running gateway is doing
    Status(commands::running::status::Arguments),
    /// Have the running gateway read its config again
    Reload(commands::running::action::ReloadArgs),
    /// Have the running gateway start an upstream again
    Restart(commands::running::action::RestartArgs),
    /// Start each upstream once, and check the config against what they offer
    Doctor(commands::doctor::Arguments),
    /// Call one tool
    Call(commands::call::Arguments),
    /// Show how much of a model's context the tools take
    Catalog(commands::catalog::Arguments),
    /// Show the tools that have changed since they were pinned, or accept that
    Pins(commands::pins::Arguments),
    /// List the calls that wait for a person, or answer one
    Approvals(commands::approvals::Arguments),
    /// Sign in to an upstream that needs OAuth
    Login(commands::login::Arguments),
    /// Forget the sign-in to an upstream, and revoke its tokens
    Logout(commands::login::LogoutArgs),
    /// Read the journal of calls and events
    Logs(commands::logs::Arguments),
    /// Serve a gateway's tools to an agent on this machine, over standard input and output
    #[command(long_flag = "mcp")]
    Bridge(commands::bridge::Arguments),
    /// Print the events of a watch that the bridge has prepared
    #[command(long_flag = "watch")]
    Watch(commands::bridge::WatchArgs),
    /// Write a config from the servers that your MCP clients already have
    Import(commands::import::Arguments),
    /// Run an upstream's install commands
    Install(commands::install::Arguments),
    /// Print what to paste into a client to connect it
    ClientConfig(commands::client_config::Arguments),
    /// Print the configured token, or a new one
    Token(commands::token::Arguments),
    /// List who is signed in with which client, or revoke that
    Grants(commands::grants::Arguments),
    /// Delete all that is stored for a caller: tokens, secrets, grants and folders
    Forget(commands::forget::Arguments),
    /// Print the argon2id hash of a password from a prompt or standard input
    HashPassword(commands::hash_password::Arguments),
    /// Print a SKILL.md that teaches an agent to use the gateway
    Skill(commands::about::SkillArgs),
    /// Print the YAML config's JSON Schema, for editors
    Schema(commands::about::SchemaArgs),
    /// Print a completion script for a shell
    Completion(commands::about::CompletionArgs),
    /// Print the manual page
    Man(commands::about::ManArgs),
    /// Print the version, and the MCP revisions that it speaks
    Version(commands::about::VersionArgs),
    /// The upstream that `serve --demo` starts
    #[command(hide = true)]
    DemoUpstream,
}

fn main() -> ExitCode {
    if let Some(status) = portico_sandbox::run_if_launcher() {
        return status;
    }
    let outcome = match Cli::parse().command {
        Command::Serve(arguments) => commands::serve::run(arguments),
        Command::Add(arguments) => commands::editing::add::run(*arguments),
        Command::Remove(arguments) => commands::editing::remove::run(arguments),
        Command::Status(arguments) => commands::running::status::run(arguments),
        Command::Reload(arguments) => commands::running::action::reload(arguments),
        Command::Restart(arguments) => commands::running::action::restart(arguments),
        Command::Doctor(arguments) => commands::doctor::run(arguments),
        Command::Call(arguments) => commands::call::run(arguments),
        Command::Catalog(arguments) => commands::catalog::run(arguments),
        Command::Pins(arguments) => commands::pins::run(arguments),
        Command::Approvals(arguments) => commands::approvals::run(arguments),
        Command::Login(arguments) => commands::login::run(arguments),
        Command::Logout(arguments) => commands::login::logout(arguments),
        Command::Logs(arguments) => commands::logs::run(arguments),
        Command::Bridge(arguments) => commands::bridge::run(arguments),
        Command::Watch(arguments) => commands::bridge::watch(arguments),
        Command::Import(arguments) => commands::import::run(arguments),
        Command::Install(arguments) => commands::install::run(arguments),
        Command::ClientConfig(arguments) => commands::client_config::run(arguments),
        Command::Token(arguments) => commands::token::run(arguments),
        Command::Grants(arguments) => commands::grants::run(arguments),
        Command::Forget(arguments) => commands::forget::run(arguments),
        Command::HashPassword(arguments) => commands::hash_password::run(arguments),
        Command::Skill(arguments) => commands::about::skill(arguments),
        Command::Schema(arguments) => commands::about::schema(arguments),
        Command::Completion(arguments) => commands::about::completion(arguments, Cli::command()),
        Command::Man(arguments) => commands::about::man(arguments, Cli::command()),
        Command::Version(arguments) => commands::about::version(arguments),
        Command::DemoUpstream => commands::demo_upstream::run(),
    };
    output::conclude(outcome)
}
