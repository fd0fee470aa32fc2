//! Cells of a CSV file that a spreadsheet will open.

/// A name as a cell. An apostrophe goes before one that a spreadsheet could take for a formula, a number or a date.
pub fn text(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        || name.strip_prefix('(').is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    format!("\"{}{}\"", if is_plain { "" } else { "'" }, name.replace('"', "\"\""))
}

/// A date as a cell, which a spreadsheet is meant to take for one.
pub fn date(day: &str) -> String {
    let is_date = humantime::parse_rfc3339(&format!("{day}T00:00:00Z")).is_ok();
    if is_date { day.to_owned() } else { text(day) }
}
