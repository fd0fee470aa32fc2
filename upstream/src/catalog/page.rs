//! List results, a page at a time.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_protocol::{Json, ListKind, Object, RpcError};

/// One list as clients see it, serialised once.
pub struct Pages {
    kind: ListKind,
    /// How many entries a page has, or 0 for all of them.
    page_size: usize,
    /// How long a client may keep a page. Only the modern era is told.
    ttl: Option<Duration>,
    /// Each entry with the cursor that leads to it. Unlike an offset, a cursor made from the name still
    /// finds its place after the list has changed, and on another replica.
    pub entries: Vec<(String, Json)>,
    positions: HashMap<String, usize>,
    pub first: Object,
}

impl Pages {
    /// `entries` are the names and the definitions of the list's entries.
    pub fn new<'a>(
        kind: ListKind,
        page_size: usize,
        ttl: Option<Duration>,
        entries: impl Iterator<Item = (&'a str, Json)>,
    ) -> Self {
        let entries: Vec<_> =
            entries.map(|(name, entry)| (BASE64_URL_SAFE_NO_PAD.encode(name), entry)).collect();
        let cursors = entries.iter().filter(|_| page_size > 0).map(|(cursor, _)| cursor.clone());
        let positions = cursors.zip(0..).collect();
        let pages = Self { kind, page_size, ttl, entries, positions, first: Object::new() };
        Self { first: pages.starting_at(0), ..pages }
    }

    pub fn get(&self, cursor: Option<&Json>) -> Result<Object, RpcError> {
        let Some(cursor) = cursor.filter(|cursor| **cursor != Json::NULL) else {
            return Ok(self.first.clone());
        };
        let start = cursor.string().and_then(|cursor| self.positions.get(&*cursor).copied());
        let start =
            start.ok_or_else(|| RpcError::invalid_params("Invalid cursor; list again from the start"))?;
        Ok(self.starting_at(start))
    }

    fn starting_at(&self, start: usize) -> Object {
        let rest = &self.entries[start..];
        let size = if self.page_size == 0 { rest.len() } else { self.page_size };
        let definitions = rest.iter().take(size).map(|(_, entry)| entry.clone());
        let mut page = Object::new().with(self.kind.member(), Json::array(definitions));
        if let Some((cursor, _)) = rest.get(size) {
            page.set("nextCursor", cursor.as_str());
        }
        if let Some(ttl) = self.ttl {
            page.set("ttlMs", u64::try_from(ttl.as_millis()).unwrap_or(0));
            page.set("cacheScope", "private");
        }
        page
    }
}
