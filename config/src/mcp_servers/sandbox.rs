//! Portico's `sandbox` in a client's entry, where other programs have keys of the same name.

use super::values::Translator;
use crate::document::{Entry, Node, Value};

pub const KEY: &str = "sandbox";

/// The entry's `sandbox`, if it is an object or `off`. Any other value, such as `false`, is meant for another
/// program. An object that is meant for one has keys that Portico refuses, which stops the server.
pub fn entry(values: Translator<'_>) -> Option<Entry> {
    let node = values.server.field.node.get(KEY)?;
    let Some(members) = node.as_map() else {
        return node
            .as_text()
            .filter(|word| word.eq_ignore_ascii_case("off"))
            .map(|_| values.entry(KEY, node));
    };
    let members = members.iter().map(|member| rule(values, member)).collect();
    Some(Entry::new(KEY, &node.location, Value::Map(members)))
}

/// One member, whose variables and paths are rewritten as those of `cwd` are.
fn rule(values: Translator<'_>, member: &Entry) -> Entry {
    let Some(items) = member.node.as_list() else { return member.clone() };
    let rewrite = |item: &Node| {
        let entry = values.entry(&member.key, item);
        let is_path = &*member.key != "network" && !entry.node.is_empty();
        if is_path { values.anchored(entry).node } else { entry.node }
    };
    Entry::new(&member.key, &member.node.location, Value::List(items.iter().map(rewrite).collect()))
}
