//! List results, a page at a time.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_config::CatalogMode;
use portico_protocol::{Capabilities, Era, Json, ListKind, Object, RpcError};
use portico_runtime::offload;

use super::Catalog;

/// To serialise more entries than this takes milliseconds, so it is done off the runtime.
const LONG_LIST: usize = 500;

/// One list as clients see it, serialised once.
pub struct Rendered {
    /// Each entry with the cursor that leads to it. Unlike an offset, a cursor made from the name still
    /// finds its place after the list has changed, and on another replica.
    entries: Vec<(String, Json)>,
    positions: HashMap<String, usize>,
    first_page: Object,
}

impl Catalog {
    /// The result of a list request.
    pub async fn page(
        self: &Arc<Self>,
        kind: ListKind,
        cursor: Option<&Json>,
        client: Capabilities,
    ) -> Result<Object, RpcError> {
        let shows_apps = client.has(Capabilities::APPS);
        let shelf = &self.shelves[kind as usize];
        if shelf.rendered[usize::from(shows_apps)].get().is_none() && shelf.entries.len() > LONG_LIST {
            let catalog = Arc::clone(self);
            offload(move || _ = catalog.rendered(kind, shows_apps)).await;
        }
        let rendered = self.rendered(kind, shows_apps);
        let Some(cursor) = cursor.filter(|cursor| **cursor != Json::NULL) else {
            return Ok(rendered.first_page.clone());
        };
        let start = cursor.string().and_then(|cursor| rendered.positions.get(&*cursor).copied());
        let start =
            start.ok_or_else(|| RpcError::invalid_params("Invalid cursor; list again from the start"))?;
        Ok(self.page_from(kind, &rendered.entries[start..]))
    }

    /// The lists that read differently from those of another catalog.
    pub(crate) fn differences(&self, other: &Self) -> Vec<ListKind> {
        ListKind::ALL
            .into_iter()
            .filter(|kind| self.rendered(*kind, true).entries != other.rendered(*kind, true).entries)
            .collect()
    }

    fn rendered(&self, kind: ListKind, shows_apps: bool) -> &Rendered {
        self.shelves[kind as usize].rendered[usize::from(shows_apps)]
            .get_or_init(|| self.render(kind, shows_apps))
    }

    fn render(&self, kind: ListKind, shows_apps: bool) -> Rendered {
        let mode = if kind == ListKind::Tools { self.mode } else { CatalogMode::Normal };
        let listed = self.shelves[kind as usize].entries.iter().filter(|entry| {
            (mode == CatalogMode::Normal || entry.is_exposed) && (shows_apps || !entry.is_app_only)
        });
        let listed = listed.map(|entry| (self.name_of(entry), entry.shown_as(self.name_of(entry), self.era)));
        let entries: Vec<_> =
            listed.map(|(name, entry)| (BASE64_URL_SAFE_NO_PAD.encode(name), entry)).collect();
        let paged = entries.iter().enumerate().filter(|_| self.page_size > 0);
        let positions = paged.map(|(position, (cursor, _))| (cursor.clone(), position)).collect();
        Rendered { positions, first_page: self.page_from(kind, &entries), entries }
    }

    fn page_from(&self, kind: ListKind, rest: &[(String, Json)]) -> Object {
        let size = if self.page_size == 0 { rest.len() } else { self.page_size };
        let mut page = Object::new()
            .with(kind.member(), Json::array(rest.iter().take(size).map(|(_, entry)| entry.clone())));
        if let Some((cursor, _)) = rest.get(size) {
            page.set("nextCursor", cursor.as_str());
        }
        if self.era == Era::Modern {
            page.set("ttlMs", u64::try_from(self.ttl(kind).as_millis()).unwrap_or(0));
            page.set("cacheScope", "private");
        }
        page
    }
}
