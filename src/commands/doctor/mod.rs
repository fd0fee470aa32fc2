//! `portico doctor`.

mod clients;
mod incidents;
mod report;
mod rules;
mod secrets;
mod serving;
mod url;

use anyhow::ensure;
use portico_config::{Loaded, Sources};
use portico_protocol::Caller;

use self::{
    incidents::Incidents,
    report::{Finding, Report},
};
use super::source::Source;
use crate::{executor, render, telemetry, trial::OneShotGateway};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico doctor
  portico doctor -c claude_desktop_config.json
  portico doctor --json | jq '.upstreams[] | select(.ok | not)'
  portico doctor --url https://gw.example.com/mcp
  portico doctor --url https://gw.example.com/mcp --token-env PORTICO_TOKEN")]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    remote: url::Arguments,
}

pub fn run(Arguments { json, source, remote }: Arguments) -> anyhow::Result<()> {
    if let Some(probe) = remote.probe().unwrap_or_else(|usage| usage.exit()) {
        return probe.run(json);
    }
    let (loaded, refusal) = load(source.sources()?)?;
    let mut findings = Vec::from_iter(refusal);
    findings.extend(loaded.warnings.iter().map(|warning| {
        if warning.loses_upstream {
            Finding::failure("unusable_entry", warning)
        } else {
            Finding::new("config", warning)
        }
    }));
    if loaded.config.upstreams.is_empty() {
        findings.push(Finding::failure("no_upstream", "there is no upstream, so clients would get no tools"));
    }
    findings.extend(secrets::check(&loaded));
    findings.extend(telemetry::span_export().err().map(serving::cannot_serve));
    findings.extend(executor::block_on(serving::check(&loaded.config))?);

    let (trial, incidents) = (OneShotGateway::new(loaded.config)?, Incidents::collect());
    let (starts, listed, tools) = trial.run("Starting the upstreams", async |stacks| {
        let starts = stacks.supervisor.first_starts().await;
        (starts, stacks.catalogs.upstream_tools(None), stacks.catalogs.inventory(&Caller::anonymous()))
    })?;
    findings.extend(incidents.findings());
    findings.extend(rules::check(&trial.config, &starts, &listed));
    findings.extend(clients::check(&trial.config, &tools));

    let report = Report::new(&trial, &starts, findings);
    let printed = render::print_report(&report, json);
    let failed = starts.iter().filter(|start| !start.is_up()).count();
    ensure!(failed == 0, "{failed} of {} did not start", render::counted(starts.len(), "upstream"));
    ensure!(report.failures.is_empty(), "{} failed", render::counted(report.failures.len(), "check"));
    printed
}

/// A fault in what only serving needs is one more finding, and no reason to leave the upstreams unchecked.
fn load(sources: Sources) -> anyhow::Result<(Loaded, Option<Finding>)> {
    Ok(match portico_config::load(&sources) {
        Ok(loaded) => (loaded, None),
        Err(error) => {
            (portico_config::load(&Sources { serves: false, ..sources })?, Some(serving::cannot_serve(error)))
        }
    })
}
