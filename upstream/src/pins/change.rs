//! One difference between what an upstream lists and its baseline.

use std::time::{Duration, SystemTime};

use portico_config::{PinKey, PinMode, Pins};
use portico_oauth::hashed;
use portico_protocol::{Json, with_visible_characters};
use serde::Serialize;
use similar::TextDiff;

use crate::catalog::meaning::{Likeness, closest, meaning};

const CONTEXT_LINES: usize = 3;
/// After this, a diff is still right, but may be longer than it need be.
const DIFF_TIMEOUT: Duration = Duration::from_millis(100);

/// How something differs from its baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// The baseline does not have it.
    New,
    /// Only titles, descriptions and the like differ.
    Reworded,
    /// Its schema, its hints or anything else does.
    Redefined,
    /// The upstream no longer lists it.
    Gone,
}

/// A tool, a prompt or the instructions, which differ from their baseline.
#[derive(Clone, Debug)]
pub struct Change {
    /// What has changed.
    pub key: PinKey,
    /// How.
    pub kind: ChangeKind,
    /// When a running gateway saw it, if it is not what the upstream lists now.
    pub seen: Option<SystemTime>,
    before: Option<Json>,
    pub(super) after: Option<Json>,
}

/// A line of a diff, which is safe to print.
#[derive(Clone, Debug)]
pub struct DiffLine {
    /// `+`, `-`, or a space.
    pub sign: char,
    /// The line without its sign.
    pub text: String,
}

impl Change {
    /// The change that a definition is, unless the baseline has one that means the same.
    pub(super) fn of(baseline: &Pins, key: &PinKey, listed: &Json) -> Option<Self> {
        let closest = closest(baseline.get(key), listed);
        let kind = match closest.map(|(likeness, _)| likeness) {
            Some(Likeness::Same) => return None,
            Some(Likeness::Reworded) => ChangeKind::Reworded,
            Some(Likeness::Different) => ChangeKind::Redefined,
            None => ChangeKind::New,
        };
        let before = closest.map(|(_, before)| before.clone());
        Some(Self { key: key.clone(), kind, seen: None, before, after: Some(listed.clone()) })
    }

    /// All that is listed, and is new or differs.
    pub(super) fn all(baseline: &Pins, listed: &Pins) -> Vec<Self> {
        let each = listed.definitions.iter().flat_map(|(key, all)| all.iter().map(move |one| (key, one)));
        each.filter_map(|(key, definition)| Self::of(baseline, key, definition)).collect()
    }

    pub(super) fn gone(baseline: &Pins, key: &PinKey) -> Self {
        let before = baseline.get(key).last().cloned();
        Self { key: key.clone(), kind: ChangeKind::Gone, seen: None, before, after: None }
    }

    /// Whether only a running gateway has seen it. It may have been listed to one caller, or for a while.
    pub fn is_sighting(&self) -> bool {
        self.seen.is_some()
    }

    /// It is the same for two changes that have the same diff.
    pub fn digest(&self) -> String {
        let [before, after] = [&self.before, &self.after].map(|side| side.as_ref().map(meaning));
        hashed(Json::of(&(&self.key, before, after)).text())
    }

    /// What has happened, and what clients get under this mode, as in "new, and withheld".
    pub fn summary(&self, mode: PinMode) -> &'static str {
        match (self.kind, mode == PinMode::Enforce) {
            (ChangeKind::New, false) => "new",
            (ChangeKind::New, true) => "new, and withheld",
            (ChangeKind::Reworded, false) => "reworded",
            (ChangeKind::Reworded, true) => "reworded; clients get the accepted wording",
            (ChangeKind::Redefined, false) => "changed in more than its wording",
            (ChangeKind::Redefined, true) => "changed in more than its wording, and withheld",
            (ChangeKind::Gone, _) => "no longer listed",
        }
    }

    /// The lines that differ, with a few around them. What is only written differently does not show.
    pub fn diff(&self) -> Vec<DiffLine> {
        let [before, after] =
            [&self.before, &self.after].map(|side| side.as_ref().map(lines).unwrap_or_default());
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&before, &after);
        let mut shown = Vec::new();
        for (index, group) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
            shown.extend((index > 0).then(|| DiffLine { sign: ' ', text: "…".into() }));
            shown.extend(group.iter().flat_map(|operation| diff.iter_changes(operation)).map(|line| {
                DiffLine {
                    sign: match line.tag() {
                        similar::ChangeTag::Delete => '-',
                        similar::ChangeTag::Insert => '+',
                        similar::ChangeTag::Equal => ' ',
                    },
                    text: line.value().trim_end_matches('\n').into(),
                }
            }));
        }
        shown
    }
}

/// A definition as indented JSON, in which a long description has a line for each of its own.
fn lines(definition: &Json) -> String {
    const BACKSLASH: &str = r"\\";
    let json = format!("{:#}\n", meaning(definition));
    let broken = json.split(BACKSLASH).map(|part| part.replace(r"\n", "\\n\n      "));
    with_visible_characters(&Vec::from_iter(broken).join(BACKSLASH)).into_owned()
}
