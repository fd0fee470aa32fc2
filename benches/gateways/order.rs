//! Finding the functions that a start and a call run, which the build puts side by side. It needs valgrind.

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::{Context, Result};
use regex::Regex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::{
    client::{Client, Era},
    contestant::{Contestant, Contestant::*, Upstream},
    site::Site,
};

const CALLS: u64 = 500;
const HEADING: &str = "# Written by `cargo bench --bench gateways -- order`.\n";

pub async fn write(site: &Site) -> Result<()> {
    // A symbol has the hash of its crate or its signature, and may have a number. Both change with any build.
    let changing = Regex::new(r"17h[0-9a-f]{16}E.*|Cs[0-9A-Za-z]{9,11}_|\.\d+$")?;
    let mut counts = BTreeMap::<String, u64>::new();
    for (contestant, upstream) in
        [(Portico, Upstream::Stdio), (Portico, Upstream::Http), (PorticoWithJwt, Upstream::Http)]
    {
        let (trace, mut in_program, mut callee) = (trace(contestant, upstream, site).await?, false, "");
        let mut callee_in_program = None;
        for (key, value) in trace.lines().filter_map(|line| line.split_once('=')) {
            match key {
                "ob" => in_program = !value.contains(".so"),
                "cob" => callee_in_program = Some(!value.contains(".so")),
                "cfn" => callee = value,
                "calls"
                    if callee_in_program.take().unwrap_or(in_program) && callee.starts_with(is_symbol) =>
                {
                    let count: u64 = value.split(' ').next().unwrap_or_default().parse()?;
                    *counts.entry(changing.replace_all(callee, "*").into_owned()).or_default() += count;
                }
                _ => {}
            }
        }
    }
    let (often, once): (Vec<_>, Vec<_>) = counts.into_iter().partition(|(_, count)| *count >= CALLS);
    let lines =
        |names: Vec<(String, u64)>| names.into_iter().map(|(name, _)| name + "\n").collect::<String>();
    let order = format!("{HEADING}# Often:\n{}# Seldom:\n{}", lines(often), lines(once));
    Ok(fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/build/order.txt"), order)?)
}

/// Callgrind calls code that has no symbol by its address, or by a name in brackets.
fn is_symbol(first: char) -> bool {
    first == '_' || first.is_ascii_alphabetic()
}

/// Which function called which, and how often, from a gateway's start until after calls of both eras.
async fn trace(contestant: Contestant, upstream: Upstream, site: &Site) -> Result<String> {
    let file = NamedTempFile::new()?;
    let gateway = contestant.start_with(upstream, site, |program| {
        let mut valgrind = Command::new("valgrind");
        valgrind.args(["--tool=callgrind", "--demangle=no", "--compress-strings=no", "--separate-recs=1"]);
        valgrind.arg(format!("--callgrind-out-file={}", file.path().display())).arg(program);
        valgrind
    });
    let mut gateway = gateway.context("cannot start valgrind")?;
    for era in [Era::Legacy, Era::Modern] {
        let (mut client, tools) = Client::first(&gateway, era, "echo").await?;
        for _ in 0..CALLS {
            client.echo(&tools[0], None).await?;
        }
    }
    kill_process(Pid::from_child(&gateway.process.0), Signal::TERM)?;
    gateway.process.0.wait()?;
    Ok(fs::read_to_string(file.path())?)
}
