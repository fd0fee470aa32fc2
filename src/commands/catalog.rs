//! `portico catalog`.

use std::{
    cmp::Reverse,
    fmt::{self, Display},
};

use anyhow::{bail, ensure};
use portico_config::{Config, Sources};
use portico_protocol::{Caller, entries};
use portico_upstream::{ToolStatus, UpstreamStatus, estimated_tokens};
use serde::Serialize;

use super::source::Source;
use crate::{
    one_shot::{OneShotGateway, failed_starts},
    output::{self, BAD, STRONG, styled},
    render::{self, counted},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico catalog
  portico catalog --top 25
  portico catalog --profile support
  portico catalog --as ci --json")]
pub struct Arguments {
    /// How many of the heaviest tools to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Count only what this `clients` entry may use; repeat it for someone who matches several
    #[arg(long = "as", value_name = "CLIENT")]
    clients: Vec<String>,
    /// Count only what this profile has
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Report {
    upstreams: Vec<Upstream>,
    total: Size,
    /// What `tools/list` holds, with Portico's own tools and under `catalog_mode`.
    listed: Size,
    heaviest: Vec<HeavyTool>,
}

#[derive(Serialize)]
struct Upstream {
    name: String,
    #[serde(flatten)]
    size: Size,
    error: Option<String>,
}

#[derive(Serialize)]
struct HeavyTool {
    name: String,
    upstream: String,
    bytes: usize,
    tokens: usize,
}

#[derive(PartialEq, Serialize)]
struct Size {
    tools: usize,
    bytes: usize,
    tokens: usize,
}

pub fn run(Arguments { top, clients, profile, json, source }: Arguments) -> anyhow::Result<()> {
    let loaded =
        portico_config::load(&Sources { serves: false, profile: profile.clone(), ..source.sources()? })?;
    let skipped = loaded.skipped();
    let mut config = loaded.config;
    let entry = entry_of(&config, &clients)?;
    // The upstreams that the client may not use at all need not be started.
    if let Some(rules) = config.access.restriction(entry.as_deref()) {
        config.upstreams.retain(|upstream| rules.reveals(&upstream.name));
    }
    let gateway = OneShotGateway::new(config)?;
    let (statuses, tools) = gateway.run("Starting the upstreams", async |stacks| {
        let statuses = gateway.first_starts(stacks).await;
        let caller = Caller::with_entry("operator", entry.as_deref());
        (statuses, stacks.catalogs.inventory_of_profile(&caller, profile.as_deref()))
    })?;
    let report = Report::new(&gateway, &statuses, &tools, top);
    let printed = render::print_report(&report, json);
    let failed = failed_starts(&statuses);
    skipped.iter().for_each(output::warn);
    failed.iter().for_each(output::warn);
    for status in statuses.iter().filter(|status| status.lists_only_for_callers()) {
        let name = &status.upstream.name;
        output::warn(format_args!(
            "{name} lists nothing without a person's account, so the figures leave it out"
        ));
    }
    let count = counted(failed.len(), "upstream");
    ensure!(failed.is_empty(), "the figures leave out {count} that did not start");
    printed
}

/// The entry of a caller who matches these `clients` entries.
fn entry_of(config: &Config, clients: &[String]) -> anyhow::Result<Option<String>> {
    let policies = &config.access.policies;
    let names = Vec::from_iter(policies.keys().map(String::as_str)).join(", ");
    let mut matching = Vec::new();
    for client in clients {
        ensure!(!policies.is_empty(), "--as takes the name of a `clients` entry, and this config has none");
        let Some(policy) = policies.get(client) else {
            bail!("there is no such client; name one of: {names}")
        };
        let position = config.access.claim_entries.iter().position(|entry| entry == client);
        ensure!(
            position.is_some() || clients.len() == 1,
            "`{client}` has a token, so no caller matches it and another"
        );
        matching.push((position, client.as_str(), policy.additive));
    }
    // Of the ordinary entries, the first in the config applies.
    matching.sort();
    matching.dedup();
    Ok(entries::join(matching.into_iter().map(|(_, name, is_additive)| (name, is_additive))))
}

impl Size {
    fn of<'a>(tools: impl IntoIterator<Item = &'a ToolStatus>) -> Self {
        let sizes: Vec<_> = tools.into_iter().map(ToolStatus::bytes).collect();
        let bytes = sizes.iter().sum();
        Self { tools: sizes.len(), bytes, tokens: estimated_tokens(bytes) }
    }

    fn row(&self, name: impl ToString) -> [String; 4] {
        [name.to_string(), self.tools.to_string(), self.bytes.to_string(), self.tokens.to_string()]
    }
}

impl Report {
    fn new(gateway: &OneShotGateway, statuses: &[UpstreamStatus], tools: &[ToolStatus], top: usize) -> Self {
        let upstreams = statuses.iter().map(|status| Upstream {
            name: status.upstream.name.clone(),
            size: Size::of(tools.iter().filter(|tool| *tool.upstream == status.upstream.name)),
            error: status.error.clone(),
        });
        let mut relayed: Vec<_> = tools.iter().filter(|tool| !tool.is_gateways()).collect();
        relayed.sort_by_key(|tool| Reverse(tool.bytes()));
        let heaviest = relayed.iter().take(top).map(|&tool| {
            let Size { bytes, tokens, .. } = Size::of([tool]);
            let name = gateway.shown(&tool.merged_name);
            HeavyTool { name, upstream: tool.upstream.to_string(), bytes, tokens }
        });
        Self {
            upstreams: upstreams.collect(),
            heaviest: heaviest.collect(),
            total: Size::of(relayed),
            listed: Size::of(tools.iter().filter(|tool| tool.is_listed)),
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let upstreams = self.upstreams.iter().map(|upstream| match upstream.error {
            None => upstream.size.row(&upstream.name),
            Some(_) => [upstream.name.clone(), styled(BAD, "FAIL").to_string(), "-".into(), "-".into()],
        });
        let total = self.total.row(styled(STRONG, "Total"));
        let listed =
            (self.listed != self.total).then(|| self.listed.row(styled(STRONG, "Listed to clients")));
        let rows = upstreams.chain([total]).chain(listed);
        f.write_str(&render::table(["UPSTREAM", "TOOLS", "BYTES", "~TOKENS"], 1.., rows))?;
        if self.heaviest.is_empty() {
            return Ok(());
        }
        let row = |tool: &HeavyTool| [tool.name.clone(), tool.bytes.to_string(), tool.tokens.to_string()];
        let rows = self.heaviest.iter().map(row);
        write!(f, "\n\n{}", render::table(["HEAVIEST TOOLS", "BYTES", "~TOKENS"], 1.., rows))
    }
}
