//! `portico catalog`.

use std::cmp::Reverse;

use anyhow::{bail, ensure};
use portico_config::Config;
use portico_protocol::Caller;
use portico_upstream::{ToolStatus, UpstreamStatus, estimated_tokens};
use serde::Serialize;

use super::source::Source;
use crate::{
    output::{self, BAD, STRONG, styled},
    render::{self, counted},
    trial::OneShotGateway,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico catalog
  portico catalog --top 25
  portico catalog --as ci --json")]
pub struct Arguments {
    /// How many of the heaviest tools to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Count only what this `clients` entry may use
    #[arg(long = "as", value_name = "CLIENT")]
    client: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Report {
    upstreams: Vec<Upstream>,
    total: Weight,
    /// What `tools/list` holds, with Portico's own tools and under `catalog_mode`.
    listed: Weight,
    heaviest: Vec<Heavy>,
}

#[derive(Serialize)]
struct Upstream {
    name: String,
    #[serde(flatten)]
    weight: Weight,
    error: Option<String>,
}

#[derive(Serialize)]
struct Heavy {
    name: String,
    upstream: String,
    bytes: usize,
    tokens: usize,
}

#[derive(PartialEq, Serialize)]
struct Weight {
    tools: usize,
    bytes: usize,
    tokens: usize,
}

pub fn run(Arguments { top, client, json, source }: Arguments) -> anyhow::Result<()> {
    let loaded = source.load_unserved()?;
    let (skipped, mut config) = (loaded.skipped(), loaded.config);
    if let Some(client) = &client {
        restrict(&mut config, client)?;
    }
    let trial = OneShotGateway::new(config)?;
    let (starts, tools) = trial.run("Starting the upstreams", async |stacks| {
        let starts = stacks.supervisor.first_starts().await;
        (starts, stacks.catalogs.inventory(&Caller::with_entry("operator", client.as_deref())))
    })?;
    let report = Report::new(&trial, &starts, &tools, top);
    let printed = output::line(if json { render::json(&report)? } else { report.text() });
    skipped.iter().for_each(output::warn);
    trial.warn_of_failures(&starts);
    let failed = starts.iter().filter(|start| !start.is_up()).count();
    ensure!(failed == 0, "the figures leave out {} that did not start", counted(failed, "upstream"));
    printed
}

/// Leaves out the upstreams that a client has no part of, which need not be started.
fn restrict(config: &mut Config, client: &str) -> anyhow::Result<()> {
    let names: Vec<_> = config.access.policies.keys().map(String::as_str).collect();
    match names[..] {
        [] => bail!("--as takes the name of a `clients` entry, and this config has none"),
        _ => ensure!(names.contains(&client), "there is no such client; name one of: {}", names.join(", ")),
    }
    if let Some(rules) = config.access.restriction(Some(client)) {
        config.upstreams.retain(|upstream| rules.reveals(&upstream.name));
    }
    Ok(())
}

impl Weight {
    fn of<'a>(tools: impl IntoIterator<Item = &'a ToolStatus>) -> Self {
        let (tools, bytes) =
            tools.into_iter().fold((0, 0), |(tools, bytes), tool| (tools + 1, bytes + tool.bytes()));
        Self { tools, bytes, tokens: estimated_tokens(bytes) }
    }

    fn row(&self, name: impl ToString) -> [String; 4] {
        [name.to_string(), self.tools.to_string(), self.bytes.to_string(), self.tokens.to_string()]
    }
}

impl Report {
    fn new(trial: &OneShotGateway, starts: &[UpstreamStatus], tools: &[ToolStatus], top: usize) -> Self {
        let upstreams = starts.iter().map(|start| Upstream {
            name: start.upstream.name.clone(),
            weight: Weight::of(tools.iter().filter(|tool| *tool.upstream == start.upstream.name)),
            error: trial.cause(start),
        });
        let mut relayed: Vec<_> = tools.iter().filter(|tool| !tool.is_gateways()).collect();
        relayed.sort_by_key(|tool| Reverse(tool.bytes()));
        let heaviest = relayed.iter().take(top).map(|&tool| {
            let Weight { bytes, tokens, .. } = Weight::of([tool]);
            Heavy { name: trial.shown(&tool.merged_name), upstream: tool.upstream.to_string(), bytes, tokens }
        });
        Self {
            upstreams: upstreams.collect(),
            heaviest: heaviest.collect(),
            total: Weight::of(relayed),
            listed: Weight::of(tools.iter().filter(|tool| tool.is_listed)),
        }
    }

    fn text(&self) -> String {
        let upstreams = self.upstreams.iter().map(|upstream| match upstream.error {
            None => upstream.weight.row(&upstream.name),
            Some(_) => [upstream.name.clone(), styled(BAD, "FAIL").to_string(), "-".into(), "-".into()],
        });
        let total = self.total.row(styled(STRONG, "Total"));
        let listed =
            (self.listed != self.total).then(|| self.listed.row(styled(STRONG, "Listed to clients")));
        let rows = upstreams.chain([total]).chain(listed);
        let text = render::table(["UPSTREAM", "TOOLS", "BYTES", "~TOKENS"], 1.., rows);
        if self.heaviest.is_empty() {
            return text;
        }
        let rows = self
            .heaviest
            .iter()
            .map(|tool| [tool.name.clone(), tool.bytes.to_string(), tool.tokens.to_string()]);
        format!("{text}\n\n{}", render::table(["HEAVIEST TOOLS", "BYTES", "~TOKENS"], 1.., rows))
    }
}
