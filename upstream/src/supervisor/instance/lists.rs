//! Reading an upstream's lists, at its start and whenever one goes stale.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{join_all, try_join};
use portico_protocol::{CallError, Era, FailureReason, Json, ListKind, Object, code};
use portico_runtime::offload_if;
use portico_telemetry::Incident;
use tokio::time::{Instant, sleep, timeout};

use super::{Instance, refresh::is_known_to_have, saving::ListSaver, state::Freshness};
use crate::{
    catalog::{ByEra, Introduction, List, Listed, Listing, Source},
    mcp::link::Link,
};

/// How long a start waits for the lists other than the tools.
const OTHER_LISTS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an upstream has to answer for a list that it did not declare. Some ignore what they do not know.
const UNDECLARED_LIST_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest pause between readings of a list whose upstream announces a change whenever it is listed.
const MAX_REREAD_DELAY: Duration = Duration::from_secs(2);
/// A list that fails is tried this often by itself, and after that whenever a client asks for it.
const MAX_RETRIES: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_PAGES: usize = 100_000;
/// To check, redact and shape a list of more bytes than this takes milliseconds.
const LARGE_LIST_BYTES: usize = 128 << 10;

/// Reads an instance's lists over the links of one start.
pub struct ListReader<'a> {
    pub instance: &'a Instance,
    pub links: &'a ByEra<Arc<Link>>,
    pub saver: Option<&'a ListSaver<'a>>,
}

impl ListReader<'_> {
    /// Reads every list of an upstream that has just connected. Only the tools are needed for a start.
    pub async fn read_all(&self) -> Result<ByEra<Arc<Listing>>, CallError> {
        self.instance.state.send_modify(|state| state.freshness = Default::default());
        let Instance { name, redactor, .. } = self.instance;
        let source = Source { upstream: name, settings: &self.instance.settings(), redactor };
        let mut listings =
            self.links.each_ref().map(|link| Listing::new(Introduction::of(link.server()), &source));
        let read_other = |&kind| async move { (kind, timeout(OTHER_LISTS_TIMEOUT, self.read(kind)).await) };
        let others = join_all(ListKind::ALL[1..].iter().map(read_other));
        let (tools, others) = try_join(self.read(ListKind::Tools), async { Ok(others.await) }).await?;
        store(&mut listings, ListKind::Tools, tools);
        for (kind, lists) in others {
            // A list that is late keeps its saved entries until it has been reread.
            let lists = lists.ok().and_then(Result::ok).or_else(|| {
                self.update(kind, |freshness| freshness.is_stale = true);
                self.saver?.saved_list(kind)
            });
            if let Some(lists) = lists {
                store(&mut listings, kind, lists);
            }
        }
        // Many servers announce their lists as they start. Clients that have the saved ones hear only of a difference.
        ListKind::ALL.into_iter().for_each(|kind| self.update(kind, |freshness| freshness.announced.clear()));
        Ok(listings.map(Arc::new))
    }

    /// Makes one attempt to reread each list that is stale now.
    pub async fn reread_stale(&self) {
        let is_stale = |kind: &ListKind| self.instance.state.borrow().freshness[*kind as usize].is_stale;
        join_all(ListKind::ALL.into_iter().filter(is_stale).map(|kind| self.reread(kind, &[]))).await;
    }

    /// Rereads each list as it goes stale. One that hangs does not hold up the others.
    pub async fn keep_fresh(&self) {
        join_all(ListKind::ALL.map(|kind| self.keep_one_fresh(kind))).await;
    }

    async fn keep_one_fresh(&self, kind: ListKind) {
        let mut changes = self.instance.state.subscribe();
        let mut delay = Duration::ZERO;
        let mut failures = 0;
        // The eras whose clients have yet to hear of an announced change.
        let mut announced = Vec::new();
        loop {
            drop(changes.wait_for(|state| state.freshness[kind as usize].is_stale).await);
            self.update(kind, |freshness| {
                freshness.is_stale = false;
                freshness.is_being_read = true;
                announced.append(&mut freshness.announced);
            });
            // One link may speak for the clients of both eras.
            let is_concerned = |era: &Era| announced.iter().any(|own| own == era || self.has_one_link());
            announced = Era::BOTH.into_iter().filter(is_concerned).collect();
            // The box keeps an instance small while it reads nothing.
            if Box::pin(self.reread(kind, &announced)).await {
                failures = 0;
                announced.clear();
            } else {
                failures += 1;
            }
            let mut is_announced_again = false;
            self.update(kind, |freshness| {
                freshness.is_being_read = false;
                freshness.has_failed = failures > 0;
                is_announced_again = !freshness.announced.is_empty();
            });
            delay = match is_announced_again {
                true => (delay * 2 + Duration::from_millis(5)).min(MAX_REREAD_DELAY),
                false => Duration::ZERO,
            };
            if (1..=MAX_RETRIES).contains(&failures) {
                sleep(delay.max(RETRY_DELAY * failures)).await;
                self.update(kind, |freshness| freshness.is_stale = true);
            } else if is_announced_again {
                sleep(delay).await;
            }
        }
    }

    /// Returns whether the list could be read.
    async fn reread(&self, kind: ListKind, announced: &[Era]) -> bool {
        let failed = |why: &dyn std::fmt::Display| {
            Incident::ListFailed.report(
                &self.instance.name,
                kind.method(),
                self.instance.redactor.text(&why.to_string()),
            );
            false
        };
        let lists = match timeout(self.instance.config().startup_timeout, self.read(kind)).await {
            Ok(Ok(lists)) => lists,
            Ok(Err(error)) => return failed(&error),
            Err(_) => return failed(&"no answer within startup_timeout"),
        };
        let is_unchanged =
            |era| self.instance.list(era, kind).is_some_and(|old| old.is(&lists[era as usize]));
        // Most lists are reread only in case, and publishing would have every catalog built again.
        if !announced.is_empty() || !Era::BOTH.into_iter().all(is_unchanged) {
            let announced: Vec<_> = announced.iter().map(|&era| (era, kind)).collect();
            self.instance.publish(&announced, |published| {
                if let Some(listings) = &mut published.listings {
                    let mut next = listings.each_ref().map(|listing| Listing::clone(listing));
                    store(&mut next, kind, lists);
                    *listings = next.map(Arc::new);
                }
            });
            self.saver.inspect(|saver| saver.save_if_unused());
        }
        true
    }

    fn has_one_link(&self) -> bool {
        Arc::ptr_eq(&self.links[0], &self.links[1])
    }

    fn update(&self, kind: ListKind, change: impl FnOnce(&mut Freshness)) {
        self.instance.state.send_modify(|state| change(&mut state.freshness[kind as usize]));
    }

    async fn read(&self, kind: ListKind) -> Result<ByEra<List>, CallError> {
        let began = Instant::now();
        let tool_calls = self.instance.tool_calls.load(Relaxed);
        self.update(kind, |freshness| freshness.read_at = Some((began, tool_calls)));
        let read = |era| self.read_if_offered(era, kind);
        let lists = if self.has_one_link() {
            read(Era::Legacy).await.map(|list| [list.clone(), list])?
        } else {
            try_join(read(Era::Legacy), read(Era::Modern)).await?.into()
        };
        self.update(kind, |freshness| freshness.read_duration = began.elapsed());
        Ok(lists)
    }

    /// Some servers forget to declare their tools, or anything at all, so those lists are asked for in any case.
    async fn read_if_offered(&self, era: Era, kind: ListKind) -> Result<List, CallError> {
        let link = &self.links[era as usize];
        if is_known_to_have(self.instance, link, era, kind) {
            return self.read_pages(era, kind).await;
        }
        let declared = link.server().capabilities.get(kind.capability());
        let limit = if !link.server().declares_any_list() {
            // It has nothing else to offer meanwhile, so it can be given longer.
            self.instance.config().startup_timeout / 2
        } else if kind == ListKind::Tools
            || declared.is_some_and(|flags| matches!(flags.text(), "true" | "[]"))
        {
            // Some servers declare a capability with one of those two values in place of an object.
            UNDECLARED_LIST_TIMEOUT
        } else {
            return Ok(List::default());
        };
        Ok(timeout(limit, self.read_pages(era, kind)).await.ok().and_then(Result::ok).unwrap_or_default())
    }

    async fn read_pages(&self, era: Era, kind: ListKind) -> Result<List, CallError> {
        let link = &self.links[era as usize];
        let settings = self.instance.settings.load_full();
        let mut pages = Vec::new();
        let mut cursors = HashSet::new();
        let mut bytes = 0;
        let mut ttl = None;
        let mut next = Some(Object::new());
        while let Some(params) = next.take() {
            let page = match link.request(kind.method(), params).await {
                // Many servers declare resources and have no handler for templates.
                Err(CallError::Upstream(error)) if error.code() == code::METHOD_NOT_FOUND => break,
                page => page?,
            };
            bytes += page.size();
            if bytes > settings.gateway.message_limit || cursors.len() == MAX_PAGES {
                let detail =
                    format!("has a {} that outgrows message_limit or {MAX_PAGES} pages", kind.method());
                return Err(self.instance.failure(FailureReason::MessageTooLarge, detail));
            }
            let page_ttl = Duration::from_millis(page.get("ttlMs").and_then(Json::read).unwrap_or(0));
            ttl = Some(ttl.map_or(page_ttl, |ttl| page_ttl.min(ttl)));
            pages.extend(page.get(kind.member()).cloned());
            let is_new = |cursor: &&Json| cursor.string().is_some() && cursors.insert(Json::clone(cursor));
            let cursor = page.get("nextCursor").filter(is_new);
            next = cursor.map(|cursor| Object::new().with("cursor", cursor.clone()));
        }
        let needs_headers = link.transport.is_streamable() && link.era() == Era::Modern;
        let makes_tasks = link.era() == Era::Modern && link.server().runs_tools_as_tasks();
        let listed = Listed { kind, pages: pages.into(), needs_headers, makes_tasks };
        let old = self.instance.list(era, kind);
        if let Some(same) = old.and_then(|old| old.renewed(&listed, ttl, &settings)) {
            return Ok(same);
        }
        let name = Arc::clone(&self.instance.name);
        let redactor = Arc::clone(&self.instance.redactor);
        let pool_state = self.instance.role.identity().map(|_| Arc::clone(&self.instance.pool_state));
        let shape = move || {
            let source = Source { upstream: &name, settings: &settings, redactor: &redactor };
            let list = List::new(listed.clone(), ttl, &source);
            match pool_state {
                Some(pool_state) => pool_state.deduplicate(era, &listed, list, &settings).indexed(&source),
                None => list.indexed(&source),
            }
        };
        Ok(offload_if(bytes > LARGE_LIST_BYTES, shape).await)
    }
}

fn store(listings: &mut ByEra<Listing>, kind: ListKind, lists: ByEra<List>) {
    listings.iter_mut().zip(lists).for_each(|(listing, list)| listing.lists[kind as usize] = list);
}
