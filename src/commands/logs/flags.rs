//! The flags that choose among the journal's lines.

use std::{sync::Arc, time::SystemTime};

use portico_config::Config;
use portico_telemetry::journal::{Filter, Name};
use portico_upstream::merged_tool_name_in;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Flags {
    /// Only this upstream's lines; here and in --tool and --caller, part of a name or a pattern with * will do
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
    /// Only calls of this tool, by the name that clients see or by its upstream's own
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only this caller's calls, and the events about them
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only calls that ended this way
    #[arg(long)]
    status: Option<Status>,
    /// Only lines this recent: a duration such as 15m, or a date or time in UTC
    #[arg(long, value_name = "WHEN", value_parser = Filter::moment)]
    since: Option<SystemTime>,
    /// Only events
    #[arg(long, conflicts_with_all = ["tool", "status"])]
    events: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Status {
    Ok,
    Err,
}

impl Flags {
    /// With no `config` to say otherwise, tools are taken to have their default names.
    pub fn into_filter(self, config: Option<Arc<Config>>) -> Filter {
        Filter {
            upstream: self.upstream.map(Name::from),
            tool: self.tool.map(Name::from),
            caller: self.caller.map(Name::from),
            ok: self.status.map(|status| status == Status::Ok),
            since: self.since,
            events: self.events,
            merged_name: Box::new(move |upstream, tool| match &config {
                Some(config) => merged_tool_name_in(config, upstream, tool),
                None => format!("{upstream}__{tool}"),
            }),
        }
    }
}
