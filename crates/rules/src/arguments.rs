//! A call's arguments, as far as its conditions read them.

use crate::{
    Mentions,
    reader::{ArgumentError, Selection, Value, differs_only_in_case, read_object},
};

/// Arguments that every JSON parser reads alike, so that the upstream gets what a condition has seen.
#[derive(Debug)]
pub struct Arguments<'a> {
    pub(crate) value: Value<'a>,
    /// The length of the longest text that has been kept.
    pub(crate) longest_text: usize,
}

impl<'a> Arguments<'a> {
    /// Checks all of a JSON object, and keeps the members that any of these conditions reads.
    pub fn read(json: &'a str, conditions: &[&Mentions]) -> Result<Self, ArgumentError> {
        read_object(json, &conditions).map(|(value, longest_text)| Self { value, longest_text })
    }
}

impl Selection for &[&Mentions] {
    fn needs(&self, name: &str) -> bool {
        self.iter().any(|mentions| mentions.reads_all_arguments || mentions.arguments.contains(name))
    }

    /// Otherwise `{"Force": true}` would pass a rule against `force`, and a server in Go would still obey it.
    fn is_in_other_case(&self, name: &str, is_top_level: bool) -> bool {
        self.iter().any(|mentions| {
            let mut expected = mentions.names_at(is_top_level);
            expected.clone().any(|expected| differs_only_in_case(expected, name))
                && expected.all(|expected| expected != name)
        })
    }
}
