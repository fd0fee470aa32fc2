//! Lays a release's code out in the order of `order.txt`: what every call runs, then what a start runs.
//!
//! The kernel maps a program in 64 KiB at a time. Left scattered, those few functions would keep most of
//! it in memory. One that is missing from the list costs only its own 64 KiB.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build");
    if env::var("PROFILE")? != "release" || env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let names = include_str!("order.txt").lines().filter(|line| !line.starts_with('#'));
    let rules: String = names.map(|name| format!("*(.text.{name} .text.unlikely.{name})\n")).collect();
    let script = folder.join("order.ld");
    fs::write(&script, format!("SECTIONS {{ .text.used : {{\n{rules}}} }} INSERT BEFORE .text;\n"))?;
    let argument = format!("-T{}", script.display());
    if links_with(&argument, &folder)? {
        println!("cargo::rustc-link-arg-bins={argument}");
    } else {
        println!("cargo::warning=this linker does not take {argument}, so the gateway will hold more memory");
    }
    Ok(())
}

/// lld and GNU ld take such a script, but mold and gold do not, and users choose their own linker.
fn links_with(argument: &str, folder: &Path) -> Result<bool, Box<dyn Error>> {
    fs::write(folder.join("empty.rs"), "fn main() {}")?;
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["--target", &env::var("TARGET")?, &format!("-Clink-arg={argument}")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    Ok(rustc.arg("empty.rs").current_dir(folder).stderr(Stdio::null()).status()?.success())
}
