//! `portico approvals`.

use portico_approvals::{Answerer, Approvals, Request};
use portico_store::Store;
use serde::Serialize;

use super::{events::with_events, source::Source};
use crate::{executor, output, render};

const HEADINGS: [&str; 7] = ["ID", "CALLER", "TOOL", "RULE", "NEEDS", "STATE", "EXPIRES"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico approvals
  portico approvals 3f9c2a71d04be856
  portico approvals 3f9c2a71d04be856 --approve")]
pub struct Arguments {
    /// Show this request, with its arguments
    id: Option<String>,
    /// Say yes to the request; its call then runs when the caller makes it again
    #[arg(long, requires = "id", conflicts_with = "decline")]
    approve: bool,
    /// Say no to the request, or take back a yes that has not been used
    #[arg(long, requires = "id")]
    decline: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Row {
    id: String,
    caller: String,
    tool: String,
    rule: String,
    needs: &'static str,
    state: &'static str,
    created: String,
    expires: String,
    approver: Option<String>,
    /// JSON as text, since a program that parsed it might round its numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<String>,
}

impl Row {
    fn new(request: Request, arguments: Option<String>) -> Self {
        Self {
            tool: request.tool_path(),
            state: request.state(),
            needs: request.kind.name(),
            created: render::timestamp(request.created),
            expires: render::timestamp(request.expires),
            id: request.id,
            caller: request.caller,
            rule: request.rule,
            approver: request.answer.map(|answer| answer.by),
            arguments,
        }
    }

    fn cells(&self) -> [String; 7] {
        [&*self.id, &self.caller, &self.tool, &self.rule, self.needs, self.state, &self.expires]
            .map(|text| output::inert(text).to_string())
    }
}

pub fn run(Arguments { id, approve, decline, json, source }: Arguments) -> anyhow::Result<()> {
    let config = source.load_with_store()?.config;
    let approvals = Approvals::new(Store::of(&config));
    let Some(id) = id else {
        let requests =
            executor::block_on(async { Ok(approvals.list(&Answerer::Operator, &config.rules).await?) })?;
        let rows: Vec<_> = requests.into_iter().map(|request| Row::new(request, None)).collect();
        return match &rows[..] {
            _ if json => output::line(render::json(&rows)?),
            [] => output::line("No call is waiting for an answer."),
            rows => output::line(render::table(HEADINGS, 0..0, rows.iter().map(Row::cells))),
        };
    };
    let (row, may_grant) = with_events(&config, async {
        let (mut request, arguments) = approvals.find(&id, &Answerer::Operator, &config.rules).await?;
        if approve || decline {
            request = approvals.answer(&id, &Answerer::Operator, approve, &config.rules).await?;
        }
        let may_grant = request.answer.is_none() && Answerer::Operator.may_grant(&request, &config.rules);
        Ok((Row::new(request, Some(arguments)), may_grant))
    })?;
    if json {
        return output::line(render::json(&row)?);
    }
    let table = render::table(HEADINGS, 0..0, [row.cells()]);
    output::line(format_args!("{table}\n\n{}", row.arguments.unwrap_or_default()))?;
    if may_grant {
        output::remark("\nTo answer it, add --approve or --decline.");
    }
    Ok(())
}
