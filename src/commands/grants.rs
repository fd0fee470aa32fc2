//! `portico grants`.

use anyhow::ensure;
use portico_config::Access;
use portico_routes::{Grant, Grants, end_account_sessions};
use portico_store::Store;
use serde::Serialize;

use super::{events::with_events, source::Source};
use crate::{executor, output, render};

const HEADINGS: [&str; 6] = ["ID", "CALLER", "CLIENT", "RESOURCE", "REFRESHED", "STATE"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico grants
  portico grants --revoke 3kTq9XbR2mVw7LcP0aZs
  portico grants --revoke user:ada")]
pub struct Arguments {
    /// End the grant with this id, or every grant of this caller; a running gateway notices within seconds
    #[arg(long, value_name = "ID|CALLER")]
    revoke: Option<String>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Row {
    id: String,
    caller: String,
    client: String,
    client_id: String,
    resource: String,
    created: String,
    refreshed: String,
    expires: String,
    /// Why the configuration keeps the grant from working, if it does.
    suspended: Option<&'static str>,
}

impl Row {
    fn new((id, grant): (String, Grant), access: &Access) -> Self {
        Self {
            id,
            suspended: grant.person.entry(access).err(),
            caller: grant.person.name,
            client: grant.client_name,
            client_id: grant.client_id,
            resource: grant.resource,
            created: render::timestamp(grant.created),
            refreshed: render::timestamp(grant.refreshed),
            expires: render::timestamp(grant.expires),
        }
    }

    fn cells(&self) -> [String; 6] {
        let client = if self.client.is_empty() { &self.client_id } else { &self.client };
        [&*self.id, &self.caller, client, &self.resource, &self.refreshed, self.suspended.unwrap_or("active")]
            .map(|text| output::inert(text).to_string())
    }
}

pub fn run(Arguments { revoke, json, source }: Arguments) -> anyhow::Result<()> {
    let config = portico_config::load(&source.sources()?)?.config;
    let store = Store::of(&config);
    let grants = Grants::new(&store);
    let mut sessions = 0;
    let found = match &revoke {
        Some(name) => with_events(&config, async {
            sessions = end_account_sessions(&store, name).await?;
            Ok(grants.revoke_named(name, "the operator ended it").await?)
        })?,
        None => executor::block_on(async { Ok(grants.list().await?) })?,
    };
    let rows: Vec<_> = found.into_iter().map(|grant| Row::new(grant, &config.access)).collect();
    let is_unknown = revoke.is_some() && rows.is_empty() && sessions == 0;
    ensure!(!is_unknown, "no grant has that id or caller; `portico grants` lists them");
    match revoke {
        _ if json => output::line(render::json(&rows)?),
        Some(_) if rows.is_empty() => {
            output::line(format_args!("Ended {} at /account.", render::counted(sessions, "session")))
        }
        Some(_) => output::line(format_args!("Revoked {}.", render::counted(rows.len(), "grant"))),
        None if rows.is_empty() => output::line("Nobody is signed in."),
        None => output::line(render::table(HEADINGS, 0..0, rows.iter().map(Row::cells))),
    }
}
