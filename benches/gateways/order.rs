//! Finding the functions that a start and a call run, which the build puts side by side. It needs valgrind.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Write,
    fs,
    process::Command,
};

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
    let (mut order, mut listed) = (HEADING.to_owned(), HashSet::new());
    // Each adds what those before it did not run, so a gateway that needs less touches less.
    let kinds = [Upstream::Http, Upstream::Sse, Upstream::Stdio, Upstream::Tls].map(|kind| (Portico, kind));
    for (contestant, upstream) in kinds.into_iter().chain([(PorticoWithJwt, Upstream::Http)]) {
        let counts = count_calls(&trace(contestant, upstream, site).await?)?;
        let (often, seldom): (Vec<_>, _) = counts.into_iter().partition(|(_, count)| *count >= CALLS);
        for (when, functions) in [("often", often), ("seldom", seldom)] {
            writeln!(order, "# {}, {} upstream, {when}", contestant.name(), upstream.name())?;
            let names = functions.into_iter().map(|(name, _)| name + "\n");
            order.extend(names.filter(|name| listed.insert(name.clone())));
        }
    }
    Ok(fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/build/order.txt"), order)?)
}

/// How often each of the program's own functions was called, by a pattern for its symbol.
fn count_calls(trace: &str) -> Result<BTreeMap<String, u64>> {
    // A symbol has the hash of its signature or its crate, or a number. All of those change with any build.
    let changing = Regex::new(r"17h[0-9a-f]{16}E.*|Cs[0-9A-Za-z]{9,11}_|\.\d+$")?;
    let (mut counts, mut object, mut callees_object, mut callee) = (BTreeMap::new(), "", None, "");
    for (key, value) in trace.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "ob" => object = value,
            "cob" => callees_object = Some(value),
            "cfn" => callee = value,
            "calls"
                if !callees_object.take().unwrap_or(object).contains(".so")
                    && callee.starts_with(is_symbol) =>
            {
                let count: u64 = value.split(' ').next().unwrap_or_default().parse()?;
                *counts.entry(changing.replace_all(callee, "*").into_owned()).or_default() += count;
            }
            _ => {}
        }
    }
    Ok(counts)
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
    for era in Era::BOTH {
        let (mut client, tools) = Client::first(&gateway, era, "echo").await?;
        for _ in 0..CALLS {
            client.echo(&tools[0], None).await?;
        }
    }
    kill_process(Pid::from_child(&gateway.process.0), Signal::TERM)?;
    gateway.process.0.wait()?;
    Ok(fs::read_to_string(file.path())?)
}
