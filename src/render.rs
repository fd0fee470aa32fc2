//! Tables, JSON, times and durations for a terminal.

use std::{
    fmt::{self, Display, Write},
    ops::RangeBounds,
    time::{Duration, SystemTime},
};

use comfy_table::{CellAlignment, Table, presets::NOTHING};
pub use portico_routes::counted;
use serde::Serialize;

use crate::output::{self, STRONG, styled};

/// Aligns columns under their headings. Those in `numeric` are aligned to the right.
pub fn table<const N: usize>(
    headings: [&str; N],
    numeric: impl RangeBounds<usize>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table_of_any_width(headings, numeric, rows.into_iter().map(Vec::from))
}

/// Like [`table`], for columns that are chosen as the command runs.
pub fn table_of_any_width(
    headings: impl IntoIterator<Item = impl Display>,
    numeric: impl RangeBounds<usize>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let headings = headings.into_iter().map(|heading| styled(STRONG, heading));
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(headings).add_rows(rows);
    for (position, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numeric.contains(&position) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(inert_json(&serde_json::to_string_pretty(value)?).to_string())
}

/// Prints a command's report, as JSON if `--json` was given.
pub fn print_report(report: &(impl Serialize + Display), as_json: bool) -> anyhow::Result<()> {
    output::line(if as_json { json(report)? } else { report.to_string() })
}

/// Escapes the control characters that JSON allows in strings, without changing the value.
pub fn inert_json(json: &str) -> impl Display {
    fmt::from_fn(move |f| {
        json.chars().try_for_each(|character| match character {
            '\r' => f.write_char(' '),
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(f, "\\u{:04x}", u32::from(character))
            }
            _ => f.write_char(character),
        })
    })
}

/// Escapes untrusted text but for its line breaks and tabs, and ends it with a line break.
pub fn inert_lines(text: &str) -> String {
    let cells = |line: &str| line.split('\t').map(|cell| output::inert(cell).to_string()).collect::<Vec<_>>();
    text.lines().map(|line| cells(line).join("\t") + "\n").collect()
}

pub fn duration(duration: Duration) -> String {
    portico_routes::latency(duration).replace(' ', "")
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
