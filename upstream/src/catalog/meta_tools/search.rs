//! The answer of `gate_search_tools`, and the names that are offered in place of an unknown one.

use std::sync::Arc;

use portico_protocol::{CallError, Json, ListKind, RpcError, Target};
use serde_json::{Value, json};

use crate::catalog::{Catalog, Entry, Lookup, resolve::find_named, tool::shorten};

const SEARCH_RESULTS: usize = 10;
const SUMMARY_LENGTH: usize = 300;
const NEAR_NAMES: usize = 3;
const NOTHING_FITS: &str = "No tool fits. Try other words, or an empty query to list every tool's name.";
const ONLY_GUESSES: &str = "No tool has the words of this query. These are the nearest, and may not fit.";

pub async fn answer(lookup: &Lookup<'_>, query: &str) -> Json {
    let catalog = lookup.catalog(ListKind::Tools).await;
    if query.trim().is_empty() {
        let names: Vec<_> = catalog.tools_for_models().map(|(name, _)| name).collect();
        return Json::of(&json!({"tools": names}));
    }
    let embedder = lookup.catalogs.embedder();
    let (results, ranking) =
        catalog.searchable().await.search(query, embedder.as_deref(), SEARCH_RESULTS).await;
    let tools: Vec<_> = results.best.iter().map(|tool| summary(&catalog, tool)).collect();
    let mut found = json!({"tools": tools, "matches": results.matches});
    if !results.has_exact_match {
        found["note"] = if results.best.is_empty() { NOTHING_FITS } else { ONLY_GUESSES }.into();
    }
    if embedder.is_some() {
        found["ranking"] = json!(ranking);
    }
    // Any of these may lead to what is sought, whatever the query was.
    let stand_ins: Vec<_> = catalog.connect_tools().collect();
    if !stand_ins.is_empty() {
        found["more_tools_after_calling"] = json!(stand_ins);
    }
    Json::of(&found)
}

fn summary(catalog: &Catalog, tool: &Entry) -> Value {
    let mut summary =
        json!({"name": catalog.name_of(tool), "description": shorten(&tool.description(), SUMMARY_LENGTH)});
    if tool.target.hints.is_read_only {
        summary["read_only"] = true.into();
    }
    summary
}

/// Finds a tool by its name. The error for an unknown name offers near ones. Those come from the caller's view alone,
/// so a forbidden name gets the same answer as it would if there were no such tool.
pub async fn find_or_suggest(lookup: &Lookup<'_>, name: &str) -> Result<Arc<Target>, CallError> {
    let unknown = match find_named(lookup, ListKind::Tools, name).await {
        Err(CallError::Unknown(unknown)) => unknown,
        outcome => return outcome,
    };
    let catalog = lookup.catalog_now();
    let near = catalog.searchable().await.near(name, NEAR_NAMES).await;
    let names: Vec<_> = near.iter().map(|tool| catalog.name_of(tool)).collect();
    Err(CallError::Unknown(match names[..] {
        [] => unknown,
        _ => RpcError::invalid_params(format_args!(
            "{}. Did you mean {}?",
            unknown.message(),
            names.join(" or ")
        )),
    }))
}
