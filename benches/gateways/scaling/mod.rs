//! How the work grows with the number of policies, grants, tools, sessions, children and servers, and with the size of a
//! result. Each measurement is made at two sizes, the larger of which has the target.

mod bridge;
mod import;
mod logs;
mod policies;
mod restart;
mod results;
mod sign_in;
mod stall;
pub mod upstream;

use std::fmt::Display;

use anyhow::{Result, ensure};

use crate::{
    figures::{Targets, heading},
    gateway::Running,
};

/// The flag that picks one of the [`MEASUREMENTS`]. It may be repeated.
const ONLY: &str = "--only=";
const MEASUREMENTS: [&str; 8] =
    ["policies", "sign-in", "bridge", "logs", "redaction", "restart", "truncation", "import"];
/// How much longer work may take at a thousand times the size, and still count as the same.
const SAME: f64 = 1.5;

pub async fn run(targets: &mut Targets, arguments: &[String]) -> Result<()> {
    let only: Vec<_> = arguments.iter().filter_map(|argument| argument.strip_prefix(ONLY)).collect();
    ensure!(only.iter().all(|name| MEASUREMENTS.contains(name)), "{ONLY} takes {}", MEASUREMENTS.join(", "));
    heading(&["Measure", "Figure", "Aim, at most"]);
    let table = &mut Table(targets);
    for name in MEASUREMENTS.into_iter().filter(|name| only.is_empty() || only.contains(name)) {
        match name {
            "policies" => policies::run(table).await?,
            "sign-in" => sign_in::run(table).await?,
            "bridge" => bridge::run(table).await?,
            "logs" => logs::run(table).await?,
            "redaction" => results::redaction(table).await?,
            "restart" => restart::run(table).await?,
            "truncation" => results::truncation(table).await?,
            _ => import::run(table)?,
        }
    }
    Ok(())
}

/// Prints each figure as soon as it is known.
struct Table<'a>(&'a mut Targets);

impl Table<'_> {
    /// A gateway's peak memory so far. How much of that is code depends on the build, so the row says.
    fn peak_memory(&mut self, case: impl Display, gateway: &Running, limit: Option<f64>) -> Result<()> {
        let code = gateway.process.file_memory()? / 1e6;
        self.row(
            format!("{case}: peak MB, with {code:.0} of code"),
            gateway.process.peak_memory()? / 1e6,
            limit,
        );
        Ok(())
    }

    fn row(&mut self, measure: impl Display, figure: f64, limit: Option<f64>) {
        println!(
            "| {measure} | {figure:.2} | {} |",
            limit.map(|limit| limit.to_string()).unwrap_or_default()
        );
        if let Some(limit) = limit {
            self.0.at_most(measure, figure, limit);
        }
    }
}
