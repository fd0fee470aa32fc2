//! `portico call`.

mod dry_run;

use std::io;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use portico_config::{Config, Loaded};
use portico_protocol::{CallError, Caller, Era, Json, Object};
use portico_upstream::{Absence, ToolStatus, candidates};

use super::source::Source;
use crate::{
    one_shot::{OneShotGateway, failed_starts},
    output, render,
};

const SUGGESTIONS: usize = 3;
const MIN_SIMILARITY: f64 = 0.6;

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  portico call time__get_current_time '{"timezone": "UTC"}'
  portico call files__write_file - < arguments.json
  portico call list_issues --json | jq .structuredContent
  portico call files__write_file '{"path": "/etc/hosts"}' --as support --dry-run"#)]
pub struct Arguments {
    /// The name that clients use, or the upstream's own if no other upstream has it
    tool: String,
    /// The arguments as a JSON object; - reads them from standard input
    #[arg(value_name = "JSON", default_value = "{}", value_parser = input)]
    arguments: Input,
    /// Print the whole result, or the error, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    dry_run: dry_run::Arguments,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone)]
enum Input {
    Given(Json),
    Stdin,
}

fn input(text: &str) -> Result<Input, String> {
    if text == "-" { Ok(Input::Stdin) } else { object(text).map(Input::Given) }
}

fn object(text: &str) -> Result<Json, String> {
    match Json::check(text.trim_start_matches('\u{feff}')) {
        Ok(json) if json.is_object() => Ok(json),
        Ok(_) => Err(r#"expected a JSON object, such as {"name": "value"}"#.into()),
        Err(why) => Err(format!("expected a JSON object: {why}")),
    }
}

pub fn run(Arguments { tool, arguments, json, dry_run, source }: Arguments) -> anyhow::Result<()> {
    let arguments = match arguments {
        Input::Given(arguments) => arguments,
        Input::Stdin => io::read_to_string(io::stdin())
            .map_err(|error| error.to_string())
            .and_then(|text| object(&text))
            .map_err(anyhow::Error::msg)
            .context("cannot read the arguments from standard input")?,
    };
    if dry_run.dry_run {
        return dry_run::run(dry_run, source, &tool, arguments, json);
    }
    let loaded = source.load_unserved()?;
    let skipped = loaded.skipped();
    let Loaded { config, warnings, .. } = loaded;
    let gateway = OneShotGateway::new(Config { upstreams: candidates(&config, &tool), ..config })?;
    // Nobody is there to answer a question, so an upstream must not think that it may ask one.
    let gateway = OneShotGateway { has_one_client: true, ..gateway };
    let is_started = |name: &String| gateway.config.upstreams.iter().any(|upstream| upstream.name == *name);
    for warning in warnings.iter().filter(|warning| warning.upstream.as_ref().is_some_and(is_started)) {
        output::warn(gateway.shown(&warning.to_string()));
    }

    let (outcome, statuses, tools) = gateway.run("Calling", async |stacks| {
        let call = || portico_routes::call_tool_as_operator(&stacks.gateway, &tool, arguments.clone());
        match call().await {
            // Nothing has been sent, and an upstream that is slow to start may yet have the name.
            Err(CallError::Unknown(_)) => {
                let statuses = gateway.first_starts(stacks).await;
                (call().await, statuses, stacks.catalogs.inventory(&Caller::anonymous()))
            }
            outcome => (outcome, Vec::new(), Vec::new()),
        }
    })?;
    let error = match outcome {
        Ok(result) => return show(&result, json),
        Err(error) => error,
    };
    let mut message = error.to_string();
    if let CallError::Unknown(error) = &error {
        skipped.iter().for_each(output::warn);
        failed_starts(&statuses).iter().for_each(output::warn);
        message = format!("{}; {}", error.message(), advice(&tool, &tools));
    }
    if json {
        let error = Object::new().with("error", error.into_rpc(Era::Legacy).members().clone());
        // The call has failed whether or not anyone reads this.
        drop(output::line(render::inert_json(error.to_json().text())));
    }
    bail!(gateway.shown(&message))
}

fn show(result: &Object, json: bool) -> anyhow::Result<()> {
    let printed = match json {
        true => output::line(render::inert_json(result.to_json().text())),
        false => output::print(readable(result)),
    };
    ensure!(!result.flag("isError"), "the tool reported an error");
    printed
}

/// A result's text, with a note in the place of whatever is not text.
fn readable(result: &Object) -> String {
    let blocks = result.get("content").and_then(Json::items).unwrap_or_default();
    match result.get("structuredContent") {
        Some(data) if blocks.is_empty() => format!("{}\n", render::inert_json(data.text())),
        _ => blocks.iter().map(|block| render::inert_lines(&block_text(block))).collect(),
    }
}

fn block_text(json: &Json) -> String {
    let block = json.object().unwrap_or_default();
    let body = block.object("resource").unwrap_or_else(|| block.clone());
    if let Some(text) = body.string("text") {
        return text.into_owned();
    }
    let size = body.string("data").or_else(|| body.string("blob"));
    let size =
        size.map(|base64| ByteSize(base64.trim_end_matches('=').len() as u64 * 3 / 4).to_string().into());
    let facts = [block.string("type"), body.string("uri"), body.string("mimeType"), size];
    format!("[{}]", facts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn advice(asked: &str, tools: &[ToolStatus]) -> String {
    let is_withheld = |tool: &ToolStatus| {
        matches!(tool.shown, Err(Absence::Withheld)) && [&*tool.merged_name, &*tool.name].contains(&asked)
    };
    if tools.iter().any(is_withheld) {
        return "the gateway withholds it, and `portico doctor` says why".into();
    }
    let asked = asked.to_lowercase();
    let similarity = |name: &str| {
        let name = name.to_lowercase();
        let floor = if name.contains(&asked) { MIN_SIMILARITY } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&asked, &name).max(floor)
    };
    let mut near: Vec<_> = tools
        .iter()
        .map(|tool| (similarity(&tool.merged_name).max(similarity(&tool.name)), &*tool.merged_name))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .collect();
    near.sort_by(|one, other| other.0.total_cmp(&one.0));
    let names: Vec<_> = near.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect();
    match names[..] {
        [] => "`portico catalog --top 1000` lists the tools".into(),
        _ => format!("did you mean {}?", names.join(" or ")),
    }
}
