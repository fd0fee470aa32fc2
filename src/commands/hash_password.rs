//! `portico hash-password`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, ensure};
use argon2::{Argon2, password_hash::PasswordHasher};

use crate::output;

const MAX_BYTES: usize = 4096;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico hash-password
  portico hash-password < password.txt")]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<()> {
    let password = if io::stdin().is_terminal() { prompted() } else { piped() }?;
    ensure!(!password.is_empty(), "the password is empty; type one, or pipe one in");
    output::line(Argon2::default().hash_password(password.as_bytes())?)
}

fn prompted() -> anyhow::Result<String> {
    let password = rpassword::prompt_password("Password: ")?;
    ensure!(password == rpassword::prompt_password("Once more: ")?, "the two passwords differ; try again");
    Ok(password)
}

fn piped() -> anyhow::Result<String> {
    let text =
        io::read_to_string(io::stdin().take(MAX_BYTES as u64 + 1)).context("cannot read the password")?;
    ensure!(text.len() <= MAX_BYTES, "the password is longer than {MAX_BYTES} bytes");
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!password.contains('\n'), "the input has several lines; give the password alone");
    Ok(password.to_owned())
}
