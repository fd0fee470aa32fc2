//! A JSON tree that is parsed only as far as it is read. Most of a large document is responses and examples,
//! which stay slices of its text.

use std::{borrow::Cow, cell::OnceCell};

use indexmap::IndexMap;
use serde_json::value::RawValue;

/// A valid JSON value. Reading it as a type that it does not have gives nothing.
pub struct Node<'a> {
    source: &'a str,
    content: OnceCell<Box<Content<'a>>>,
}

enum Content<'a> {
    Object(IndexMap<Box<str>, Node<'a>>),
    Array(Vec<Node<'a>>),
    Text(Cow<'a, str>),
    Other,
}

impl<'a> Node<'a> {
    pub fn new(value: &'a RawValue) -> Self {
        Self { source: value.get(), content: OnceCell::new() }
    }

    /// The value as JSON text.
    pub fn source(&self) -> &'a str {
        self.source
    }

    pub fn is_object(&self) -> bool {
        self.source.starts_with('{')
    }

    pub fn is_array(&self) -> bool {
        self.source.starts_with('[')
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        match self.content() {
            Content::Object(members) => members.get(key),
            _ => None,
        }
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, &Self)> {
        let members = match self.content() {
            Content::Object(members) => Some(members),
            _ => None,
        };
        members.into_iter().flatten().map(|(key, value)| (&**key, value))
    }

    pub fn items(&self) -> &[Self] {
        match self.content() {
            Content::Array(items) => items,
            _ => &[],
        }
    }

    /// A string, or the spelling of a number, since YAML reads an unquoted `3.0` as one.
    pub fn text(&self) -> Option<&str> {
        match self.content() {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn boolean(&self) -> Option<bool> {
        self.source.parse().ok()
    }

    /// A member's [`text`](Self::text).
    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    /// A member's [`items`](Self::items).
    pub fn items_of(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    /// A member's [`members`](Self::members).
    pub fn members_of(&self, key: &str) -> impl Iterator<Item = (&str, &Self)> + use<'_, 'a> {
        self.get(key).into_iter().flat_map(Self::members)
    }

    /// Whether a member is `true`.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(Self::boolean) == Some(true)
    }

    fn content(&self) -> &Content<'a> {
        self.content.get_or_init(|| Box::new(parse(self.source).unwrap_or(Content::Other)))
    }
}

/// Parses one level. It fails only on half of a surrogate pair, since the text is known to be JSON.
fn parse(source: &str) -> serde_json::Result<Content<'_>> {
    Ok(match source.as_bytes().first() {
        Some(b'{') => {
            let members: IndexMap<Box<str>, &RawValue> = serde_json::from_str(source)?;
            Content::Object(members.into_iter().map(|(key, value)| (key, Node::new(value))).collect())
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(source)?;
            Content::Array(items.into_iter().map(Node::new).collect())
        }
        Some(b'"') if source.contains('\\') => Content::Text(Cow::Owned(serde_json::from_str(source)?)),
        Some(b'"') => Content::Text(Cow::Borrowed(serde_json::from_str(source)?)),
        Some(b'-' | b'0'..=b'9') => Content::Text(source.into()),
        _ => Content::Other,
    })
}
