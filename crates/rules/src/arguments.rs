//! A call's arguments, as far as its conditions read them.

use crate::{
    Mentions,
    reader::{ArgumentError, Selection, Value, differs_only_in_case, read_object},
};

/// Arguments that every JSON parser reads alike, so that the upstream gets what a condition has seen.
#[derive(Debug)]
pub struct Arguments<'a>(pub(crate) Value<'a>);

impl<'a> Arguments<'a> {
    /// Checks all of a JSON object, and keeps the members that any of these conditions reads.
    pub fn read(json: &'a str, conditions: &[&Mentions]) -> Result<Self, ArgumentError> {
        read_object(json, &conditions).map(Self)
    }
}

impl Selection for &[&Mentions] {
    fn needs(&self, name: &str) -> bool {
        self.iter().any(|mentions| mentions.reads_all_arguments || mentions.arguments.contains(name))
    }

    /// Otherwise `{"Force": true}` would pass a rule against `force`, and a server in Go would still obey it.
    fn is_in_other_case(&self, name: &str, is_top_level: bool) -> bool {
        self.iter().any(|mentions| {
            // Such a condition may pass the arguments on under another name, and then read their members.
            let inner = (!is_top_level || mentions.reads_all_arguments).then_some(&mentions.inner_members);
            let expected = is_top_level.then_some(&mentions.arguments).into_iter().chain(inner).flatten();
            expected.clone().any(|expected| differs_only_in_case(expected, name))
                && expected.into_iter().all(|expected| expected != name)
        })
    }
}
