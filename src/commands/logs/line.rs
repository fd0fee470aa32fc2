//! One line of the journal, as a terminal shows it.

use portico_protocol::printable;
use portico_telemetry::journal::Entry;

use crate::{
    output::{BAD, DOUBTFUL, GOOD, styled},
    render,
};

const MAX_NAME_CHARS: usize = 200;
const MAX_DETAIL_CHARS: usize = 5000;

/// A name from the journal, fit to be shown.
pub fn name(text: Option<&str>) -> String {
    printable(text.unwrap_or("-"), MAX_NAME_CHARS).to_string()
}

pub fn text(entry: &Entry) -> String {
    let (status, measure, what, whose, detail) = match &entry.event {
        Some(event) => {
            let repeats = if entry.count() == 1 { String::new() } else { format!("x{}", entry.count()) };
            (styled(DOUBTFUL, "EVT"), repeats, &**event, &entry.subject, &entry.detail)
        }
        None => {
            let status = if entry.ok == Some(true) { styled(GOOD, "OK") } else { styled(BAD, "ERR") };
            (status, render::duration(entry.duration()), entry.action(), &entry.caller, &entry.error)
        }
    };
    let [time, upstream, what, whose] =
        [Some(&*entry.time), entry.upstream.as_deref(), Some(what), whose.as_deref()].map(name);
    let detail = printable(detail.as_deref().unwrap_or_default(), MAX_DETAIL_CHARS);
    // The widths are fixed, since `--follow` prints each line before it knows the later ones.
    let line = format!("{time}  {status:<3} {measure:>7}  {upstream:<12}  {what:<24}  {whose:<10}  {detail}");
    line.trim_end().to_owned()
}
