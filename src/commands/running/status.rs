//! `portico status`.

use std::{fmt, time::Duration};

use anyhow::anyhow;
use serde::Serialize;

use super::gateways::Gateways;
use crate::{
    commands::source::Source,
    control::message::{Identity, LastError, Request, Status, Upstream, totals},
    executor,
    output::{BAD, DOUBTFUL, GOOD, STRONG, inert, styled},
    render,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico status
  portico status -c gateway/portico.yaml
  portico status --json | jq '.gateways[].upstreams[] | select(.ok | not)'")]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { source, json }: Arguments) -> anyhow::Result<()> {
    let sources = source.sources()?;
    let answers = executor::block_on(async {
        Ok(Gateways::find(&sources).await?.require_any()?.ask(&Request::Status).await)
    })?;
    let gateways = answers.into_iter().map(|(identity, answer)| match answer {
        Ok(status) => Ok(Gateway { identity, status }),
        Err(reason) => Err(anyhow!("{identity}: {}", inert(&reason))),
    });
    render::print_report(&Report { gateways: gateways.collect::<Result<_, _>>()? }, json)
}

#[derive(Serialize)]
struct Report {
    gateways: Vec<Gateway>,
}

#[derive(Serialize)]
struct Gateway {
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    status: Status,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gateways: Vec<_> = self.gateways.iter().map(ToString::to_string).collect();
        f.write_str(&gateways.join("\n\n"))
    }
}

impl fmt::Display for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { identity, status } = self;
        let address = styled(STRONG, inert(identity.url.as_deref().unwrap_or("stdio")));
        let uptime = humantime::format_duration(Duration::from_secs(status.uptime_seconds));
        let stopping = if status.stopping { ", now stopping" } else { "" };
        writeln!(f, "{address}, {identity}, running for {uptime}{stopping}\n")?;

        if !status.upstreams.is_empty() {
            let headings = ["UPSTREAM", "STATE", "TRANSPORT", "INSTANCES", "TOOLS", "RESTARTS"];
            writeln!(f, "{}\n", render::table(headings, 3.., status.upstreams.iter().map(row)))?;
        }
        let errors: Vec<_> = status.upstreams.iter().filter_map(last_error).collect();
        if !errors.is_empty() {
            writeln!(f, "{}\n{}\n", styled(STRONG, "Last errors"), errors.join("\n"))?;
        }
        let calls = render::counted(status.calls_in_flight, "call");
        write!(f, "{}, {calls} in flight", totals(&status.upstreams))
    }
}

fn row(upstream: &Upstream) -> [String; 6] {
    let style = match upstream.state.as_str() {
        _ if upstream.ok => GOOD,
        "starting" | "needs_sign_in" => DOUBTFUL,
        _ => BAD,
    };
    let instances = match upstream.failed_instances {
        0 => upstream.instances.to_string(),
        failed => format!("{} (+{failed} failed)", upstream.instances),
    };
    [
        inert(&upstream.name).to_string(),
        styled(style, inert(&upstream.state)).to_string(),
        inert(upstream.transport.as_deref().unwrap_or("-")).to_string(),
        instances,
        upstream.tools.to_string(),
        upstream.restarts.to_string(),
    ]
}

fn last_error(upstream: &Upstream) -> Option<String> {
    let LastError { time, message } = upstream.last_error.as_ref()?;
    let line = format!("{}  {} {message}", time.as_deref().unwrap_or("now"), upstream.name);
    Some(inert(&line).to_string())
}
