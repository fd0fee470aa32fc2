//! Putting back the comments that an edit took along with the values near them.
//!
//! A comment on a line of its own always stays, since it may be about anything, or be an entry that is
//! commented out. One at the end of a line stays for as long as that line's key does.

use std::ops::Range;

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

/// Finds where the comments of a text are.
pub type Find = fn(&str) -> Vec<Range<usize>>;

struct Comment<'a> {
    /// The number of its first line.
    line: usize,
    /// What stands before it there.
    before: &'a str,
    text: &'a str,
}

/// The comments that `new` lacks, each with the change that took it.
fn lost<'a>(old: &'a str, new: &str, find: Find, changes: &[DiffOp]) -> Vec<(Comment<'a>, DiffOp)> {
    let comments = find(old).into_iter().filter_map(|range| {
        let above = old.get(..range.start)?;
        let text = old.get(range)?;
        let comment = Comment { line: above.matches('\n').count(), before: above.rsplit('\n').next()?, text };
        let change = changes.iter().find(|change| change.old_range().contains(&comment.line))?;
        Some((comment, *change))
    });
    // Of several comments with one text, those on unchanged lines are the ones that are still there.
    let mut comments: Vec<_> = comments.collect();
    comments.sort_by_key(|(_, change)| change.tag() != DiffTag::Equal);
    let mut kept: Vec<_> = find(new).into_iter().filter_map(|range| new.get(range)).collect();
    comments.retain(|(comment, _)| {
        let position = kept.iter().position(|text| *text == comment.text);
        position.map(|position| kept.swap_remove(position)).is_none()
    });
    comments
}

/// A line as far as its first colon, if it has one and is no comment.
fn key(line: &str) -> Option<&str> {
    line.split_once(':').map(|(key, _)| key).filter(|key| !key.trim_start().starts_with(['#', '/', '*']))
}

/// `new`, with the comments of `old` that it lacks. Without `keeps_indent`, they begin their lines.
pub fn restore(old: &str, new: &str, find: Find, keeps_indent: bool) -> String {
    let [old_lines, new_lines] = [old, new].map(|text| text.split('\n').collect::<Vec<_>>());
    let changes = capture_diff_slices(Algorithm::Myers, &old_lines, &new_lines);
    // What goes above each new line, and at its end.
    let mut additions = vec![(String::new(), String::new()); new_lines.len() + 1];
    for (Comment { line, before, text }, change) in lost(old, new, find, &changes) {
        let replaced = change.old_range();
        let mut replacement = change.new_range();
        if before.trim().is_empty() {
            let is_first = old_lines[replaced.start..line].iter().all(|above| key(above).is_none());
            let above = &mut additions[if is_first { replacement.start } else { replacement.end }].0;
            above.extend([if keeps_indent { before } else { "" }, text, "\n"]);
        } else if let Some(same_key) =
            replacement.find(|&at| key(before).is_some() && key(new_lines[at]) == key(before))
        {
            additions[same_key].1.extend([&before[before.trim_end().len()..], text]);
        }
    }
    let mut text = String::new();
    for (line, (above, end)) in new_lines.iter().zip(&additions) {
        text.extend([above, *line, end, "\n"]);
    }
    // The last line has no line break of its own.
    match &additions[new_lines.len()].0[..] {
        "" => _ = text.pop(),
        below => text += below,
    }
    text
}
