//! Medians, tables, and whether each target is met.

use std::{fmt, time::Duration};

/// One figure from each round, in order.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, figure: f64) {
        self.0.push(figure);
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn range(&self) -> (f64, f64) {
        (self.quantile(0.0), self.quantile(1.0))
    }

    /// Divides each round's figure by the other's of the same round, which ran under the same machine load.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }

    fn quantile(&self, share: f64) -> f64 {
        let rank = ((self.0.len() - 1) as f64 * share).round() as usize;
        *self.0.clone().select_nth_unstable_by(rank, f64::total_cmp).1
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(1);
        let (least, most) = self.range();
        write!(f, "{:.digits$} ({least:.digits$}–{most:.digits$})", self.median())
    }
}

pub fn percentile(latencies: &mut [Duration], percent: usize) -> Duration {
    *latencies.select_nth_unstable(latencies.len() * percent / 100).1
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// The performance targets, each as its name, the measured figure and the limit.
#[derive(Default)]
pub struct Targets(Vec<(String, f64, f64)>);

impl Targets {
    pub fn at_most(&mut self, measure: impl fmt::Display, figure: f64, limit: f64) {
        self.0.push((measure.to_string(), figure, limit));
    }

    pub fn print(&self) {
        heading(&["Measure", "Figure", "Aim, at most", "Met"]);
        for (measure, figure, limit) in &self.0 {
            println!(
                "| {measure} | {figure:.2} | {limit:.2} | {} |",
                if figure <= limit { "yes" } else { "**no**" }
            );
        }
    }
}
