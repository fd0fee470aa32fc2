//! List results, a page at a time.
//!
//! A cursor is made from the name of its page's first entry. Unlike an offset, it still finds its place after the list
//! has changed, and on another replica.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_protocol::{Json, ListKind, Object};

/// The page that starts with these entries, each of which is a name and a definition. A `size` of 0 takes them all.
/// `ttl` is how long a client may keep the page, which only the modern era is told.
pub fn page<'a>(
    kind: ListKind,
    size: usize,
    ttl: Option<Duration>,
    mut entries: impl Iterator<Item = (&'a str, Json)>,
) -> Object {
    let on_page = entries.by_ref().take(if size == 0 { usize::MAX } else { size });
    let mut page = Object::new().with(kind.member(), Json::array(on_page.map(|(_, definition)| definition)));
    if let Some((name, _)) = entries.next() {
        page.set("nextCursor", BASE64_URL_SAFE_NO_PAD.encode(name));
    }
    if let Some(ttl) = ttl {
        page.set("ttlMs", u64::try_from(ttl.as_millis()).unwrap_or(0));
        page.set("cacheScope", "private");
    }
    page
}

/// The name of the entry that a cursor leads to.
pub fn name_in(cursor: &Json) -> Option<String> {
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(&*cursor.string()?).ok()?).ok()
}
