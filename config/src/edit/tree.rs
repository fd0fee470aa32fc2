//! A document as plain data, and carrying the difference between two of them over to its syntax.

use serde_json::{Map, Value};

pub fn text(value: &Value) -> Option<&str> {
    match value {
        Value::Bool(switch) => Some(if *switch { "true" } else { "false" }),
        other => other.as_str(),
    }
}

/// The map that `value` is, or else an empty one in its place.
pub fn map(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(members) => members,
        other => {
            *other = Map::new().into();
            map(other)
        }
    }
}

/// Sets what `path` leads to, or removes it along with the maps that this leaves empty.
pub fn put(tree: &mut Value, path: &[&str], value: Option<Value>) {
    match (path, value) {
        ([], value) => *tree = value.unwrap_or_default(),
        ([key, rest @ ..], Some(value)) => {
            put(map(tree).entry(*key).or_insert(Value::Null), rest, Some(value))
        }
        ([key, rest @ ..], None) => {
            let Some(member) = tree.get_mut(key) else { return };
            if !rest.is_empty() {
                let had_members = member.as_object().is_some_and(|members| !members.is_empty());
                put(member, rest, None);
                if !had_members || member.as_object().is_some_and(|members| !members.is_empty()) {
                    return;
                }
            }
            map(tree).shift_remove(*key);
        }
    }
}

/// Changes a key and keeps its place.
pub fn rename(members: &mut Map<String, Value>, old: &str, new: &str) {
    if let Some(position) = members.keys().position(|key| key == old)
        && let Some(value) = members.shift_remove(old)
    {
        let last = members.len() - usize::from(members.contains_key(new));
        members.shift_insert(position.min(last), new.into(), value);
    }
}

pub fn same(one: &Value, other: &Value) -> bool {
    agree(one, other, None)
}

/// Whether a document is the intended one. A key that an upstream has from a merge can only be made null.
pub fn fulfils(found: &Value, intended: &Value) -> bool {
    agree(found, intended, Some(UPSTREAM_DEPTH))
}

/// How deep an upstream's entry is: below the root, and below `upstreams`.
pub const UPSTREAM_DEPTH: usize = 2;

fn agree(found: &Value, intended: &Value, nulls_at: Option<usize>) -> bool {
    let below = nulls_at.and_then(|depth| depth.checked_sub(1));
    match (found, intended) {
        (Value::Array(found), Value::Array(intended)) => {
            found.len() == intended.len() && found.iter().zip(intended).all(|(a, b)| agree(a, b, below))
        }
        (Value::Object(found), Value::Object(intended)) => {
            intended.iter().all(|(key, b)| found.get(key).is_some_and(|a| agree(a, b, below)))
                && found
                    .iter()
                    .all(|(key, a)| intended.contains_key(key) || (nulls_at == Some(0) && a.is_null()))
        }
        _ => found == intended || text(found).is_some_and(|found| text(intended) == Some(found)),
    }
}

/// A node of a syntax tree that keeps comments and layout. `None` means that it cannot do what was asked.
pub trait Syntax: Sized {
    /// Whether it is written out here in a way that lets it become `new` piece by piece.
    fn can_become(&self, old: &Value, new: &Value) -> bool;
    fn member(&self, key: &str) -> Option<Self>;
    fn set_member(&self, key: &str, value: &Value) -> Option<()>;
    fn rename_member(&self, old: &str, new: &str) -> Option<()>;
    fn remove_member(&self, key: &str) -> Option<()>;
    fn item(&self, index: usize) -> Option<Self>;
    fn set_item(&self, index: usize, value: &Value) -> Option<()>;
    fn insert_item(&self, index: usize, value: &Value) -> Option<()>;
    fn remove_item(&self, index: usize) -> Option<()>;
}

/// Makes the smallest changes that turn `syntax` from `old` into `new`.
pub fn reconcile(syntax: &impl Syntax, old: &Value, new: &Value) -> Option<()> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => reconcile_maps(syntax, old, new),
        (Value::Array(old), Value::Array(new)) => reconcile_lists(syntax, old, new),
        _ => None,
    }
}

fn reconcile_maps(syntax: &impl Syntax, old: &Map<String, Value>, new: &Map<String, Value>) -> Option<()> {
    let mut gone: Vec<_> = old.keys().filter(|key| !new.contains_key(*key)).collect();
    for (position, (key, value)) in new.iter().enumerate() {
        let mut before = old.get(key);
        // A key in the place of one that has gone is that one renamed, if its value is alike.
        if before.is_none()
            && let Some((former, held)) = old.iter().nth(position)
            && gone.contains(&former)
            && (same(held, value) || (held.is_object() && value.is_object()))
            && syntax.rename_member(former, key).is_some()
        {
            gone.retain(|key| *key != former);
            before = Some(held);
        }
        if before.is_some_and(|before| same(before, value)) {
            continue;
        }
        match before.zip(syntax.member(key)).filter(|(before, member)| member.can_become(before, value)) {
            Some((before, member)) => reconcile(&member, before, value)?,
            None => syntax.set_member(key, value)?,
        }
    }
    // Keys are removed last, since a block that is empty even for a moment loses its form.
    gone.into_iter().try_for_each(|key| syntax.remove_member(key))
}

fn reconcile_lists(syntax: &impl Syntax, mut old: &[Value], new: &[Value]) -> Option<()> {
    for (index, value) in new.iter().enumerate() {
        let later = &new[index + 1..];
        let is_wanted_later = |item: &Value| later.iter().any(|other| same(item, other));
        // Items that stay keep their comments, so those in the way are removed and not overwritten.
        let kept = old.iter().position(|item| same(item, value));
        if let Some(kept) = kept.filter(|&kept| !old[..kept].iter().any(is_wanted_later)) {
            (0..kept).try_for_each(|_| syntax.remove_item(index))?;
            old = &old[kept + 1..];
        } else if let [before, rest @ ..] = old
            && (old.len() > later.len() || !is_wanted_later(before))
        {
            match syntax.item(index).filter(|item| item.can_become(before, value)) {
                Some(item) => reconcile(&item, before, value)?,
                None => syntax.set_item(index, value)?,
            }
            old = rest;
        } else {
            syntax.insert_item(index, value)?;
        }
    }
    old.iter().try_for_each(|_| syntax.remove_item(new.len()))
}
