//! Answering a list in several pages, for a client that cannot wait as long as upstreams may take to start.
//!
//! The OpenAI Agents SDK gives each request five seconds, but follows a list's cursors for as long as there are any.
//! So the first page has the upstreams that are ready, and its cursor names the rest. Other clients get one late page,
//! since many never ask for a second.

use std::{fmt, sync::Arc, time::Duration};

use portico_protocol::{Client, Json, ListKind, Object, RpcError};
use tokio::time::timeout;

use super::Lookup;

/// The first page waits for as much of the five seconds as is safe, since the client may ask for no other.
const FIRST_PAGE_WAIT: Duration = Duration::from_millis(3500);
/// A client that follows cursors loses nothing by a short wait, which leaves a busy machine more time to deliver the page.
const LATER_PAGE_WAIT: Duration = Duration::from_millis(1500);
/// A client can send any cursor, and each entry of a list is compared with each name in it.
const MAX_UPSTREAMS: usize = 4096;

/// The result of a list request.
pub async fn list_page(
    lookup: &Lookup<'_>,
    kind: ListKind,
    cursor: Option<&Json>,
    client: &Client,
) -> Result<Object, RpcError> {
    let cursor = cursor.filter(|cursor| **cursor != Json::NULL);
    let previous = cursor.and_then(Cursor::parse);
    if previous.is_none() && (cursor.is_some() || !may_time_out(lookup, client)) {
        return lookup.catalog(kind).await.page(kind, cursor, client.capabilities).await;
    }
    let wait = if previous.is_none() { FIRST_PAGE_WAIT } else { LATER_PAGE_WAIT };
    let catalog = timeout(wait, lookup.catalog(kind)).await.unwrap_or_else(|_| lookup.catalog_now());
    let is_unsent =
        |upstream: &Arc<str>| previous.as_ref().is_none_or(|cursor| cursor.upstreams.contains(upstream));
    let upstreams: Vec<_> = catalog.awaited.iter().filter(|name| is_unsent(name)).cloned().collect();
    let mut page =
        catalog.partial_page(kind, client.capabilities, |name| is_unsent(name) && !upstreams.contains(name));
    if !upstreams.is_empty() {
        tracing::debug!(request_id = lookup.request_id.map(display), ?upstreams, "left for the next page");
        let number = previous.map_or(0, |cursor| cursor.number.wrapping_add(1));
        page.set("nextCursor", Cursor { number, upstreams }.to_string());
    }
    Ok(page)
}

/// The Agents SDK has no name of its own, so this takes in every client that keeps the Python SDK's default one.
fn may_time_out(lookup: &Lookup<'_>, client: &Client) -> bool {
    lookup.catalog_now().awaits_lists()
        && lookup.config().page_size == 0
        && client.label().is_some_and(|label| label.starts_with("mcp/"))
}

/// It is written `~NUMBER/UPSTREAM/UPSTREAM`. No cursor of an ordinary page has a tilde.
struct Cursor {
    /// Clients take a cursor that comes twice for an endless list.
    number: u32,
    /// The upstreams whose entries no page has had yet.
    upstreams: Vec<Arc<str>>,
}

impl Cursor {
    fn parse(cursor: &Json) -> Option<Self> {
        let text = cursor.string()?;
        let mut parts = text.strip_prefix('~')?.split('/');
        let number = parts.next()?.parse().ok()?;
        Some(Self { number, upstreams: parts.take(MAX_UPSTREAMS).map(Arc::from).collect() })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "~{}/{}", self.number, self.upstreams.join("/"))
    }
}
