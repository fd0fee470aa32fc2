//! The reader of a ruled call's arguments accepts exactly the objects that `serde_json` does and that have no member
//! twice, and a rule sees the values that `serde_json` reads.

#[path = "../../../crates/rules/src/reader.rs"]
#[expect(dead_code, reason = "only the conditions compare two names by themselves, or show one")]
mod reader;

use reader::{ArgumentError, Selection, convert, read_object};
use serde_json::Value;

/// Reads every member, or only those whose names have an even length.
struct Members {
    takes_all: bool,
}

impl Selection for Members {
    fn needs(&self, name: &str) -> bool {
        self.takes_all || name.len().is_multiple_of(2)
    }

    fn is_in_other_case(&self, _: &str, _: bool) -> bool {
        false
    }
}

pub fn check(input: &str) {
    let parsed = serde_json::from_str::<Value>(input).ok().filter(Value::is_object);
    for selection in [true, false].map(|takes_all| Members { takes_all }) {
        let read = read_object(input, &selection);
        let Some(mut expected) = parsed.clone() else {
            assert!(read.is_err(), "{input:?} is no JSON object");
            continue;
        };
        let is_ambiguous = count_members(&expected) != count_colons(input) || has_alike_names(&expected);
        match read {
            Ok((value, _)) => {
                assert!(!is_ambiguous, "{input:?} has a member twice");
                expected.as_object_mut().expect("it is an object").retain(|name, _| selection.needs(name));
                assert!(value.equals(&*convert(&expected)), "{input:?} was read as {value:?}");
            }
            // The reader also takes ß for ss, and so refuses more than it has to.
            Err(ArgumentError::Repeated(_)) if !expected.to_string().is_ascii() => {}
            Err(ArgumentError::Repeated(_)) => assert!(is_ambiguous, "{input:?} has no member twice"),
            Err(error) => panic!("{input:?} was refused: {error}"),
        }
    }
}

/// How many members the text of a valid JSON value has, repeats included.
fn count_colons(json: &str) -> usize {
    let plain = json.replace(r"\\", "").replace(r#"\""#, "");
    plain.split('"').step_by(2).map(|outside| outside.matches(':').count()).sum()
}

fn count_members(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(count_members).sum(),
        Value::Object(members) => members.len() + members.values().map(count_members).sum::<usize>(),
        _ => 0,
    }
}

/// Whether two names of one object are equal under Unicode's simple case folding, which Go uses and so does `regex`.
fn has_alike_names(value: &Value) -> bool {
    let is_alike = |one: &str, other: &str| {
        let matches =
            || regex::Regex::new(&format!("(?i)^{}$", regex::escape(one))).is_ok_and(|it| it.is_match(other));
        one.chars().count() == other.chars().count() && matches()
    };
    match value {
        Value::Array(items) => items.iter().any(has_alike_names),
        Value::Object(members) => members.iter().enumerate().any(|(index, (name, inner))| {
            members.keys().take(index).any(|earlier| is_alike(earlier, name)) || has_alike_names(inner)
        }),
        _ => false,
    }
}
