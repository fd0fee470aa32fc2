//! `portico doctor`.

mod certificate;
mod clients;
mod conditions;
mod confinement;
mod incidents;
mod report;
mod rules;
mod secrets;
mod serving;
mod url;

use std::collections::BTreeSet;

use anyhow::ensure;
use portico_config::Sources;
use portico_protocol::Caller;

use self::report::{Finding, Report};
use super::source::Source;
use crate::{executor, one_shot::OneShotGateway, render, telemetry};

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
    let sources = source.sources()?;
    let mut findings = Vec::new();
    // An error in what only serving needs is one more finding, and no reason to leave the upstreams unchecked.
    let loaded = portico_config::load(&sources).or_else(|error| {
        findings.push(serving::cannot_serve(error));
        portico_config::load(&Sources { serves: false, ..sources })
    })?;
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
    findings.extend(serving::relay_certificates(&loaded.config));
    findings.extend(telemetry::span_export().err().map(serving::cannot_serve));
    findings.extend(executor::block_on(serving::check(&loaded.config))?);
    let certificate = executor::block_on(async { anyhow::Ok(certificate::check(&loaded.config).await) })?;
    let certificate = certificate.and_then(|verdict| verdict.map_err(|finding| findings.push(finding)).ok());

    let gateway = OneShotGateway::new(loaded.config)?;
    let incidents = incidents::collect();
    let (statuses, listed, tools, confinement) = gateway.run("Starting the upstreams", async |stacks| {
        let (statuses, failed_urls) =
            tokio::join!(gateway.first_starts(stacks), stacks.supervisor.check_urls());
        findings
            .extend(failed_urls.iter().map(|why| Finding::failure("url_unavailable", gateway.shown(why))));
        let tools = stacks.catalogs.inventory(&Caller::anonymous());
        (statuses, stacks.catalogs.upstream_tools(None), tools, stacks.supervisor.launcher().summary())
    })?;
    // The set drops repeats, and gives an order that does not depend on which upstream was quickest.
    findings.extend(BTreeSet::from_iter(incidents.try_iter()));
    findings.extend(rules::check(&gateway.config, &statuses, &listed));
    findings.extend(conditions::check(&gateway.config, &listed));
    findings.extend(clients::check(&gateway.config, &tools));

    let confinement = confinement.map(|summary| confinement::with_exceptions(summary, &gateway.config));
    let report = Report::new(&gateway, &statuses, findings, confinement, certificate);
    let printed = render::print_report(&report, json);
    let failed = report.failed_starts.len();
    ensure!(failed == 0, "{failed} of {} did not start", render::counted(statuses.len(), "upstream"));
    ensure!(report.failures.is_empty(), "{} failed", render::counted(report.failures.len(), "check"));
    printed
}
