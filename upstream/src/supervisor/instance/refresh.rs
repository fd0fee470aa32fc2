//! Reading an upstream's lists, and knowing when to read them again.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{join_all, try_join};
use portico_protocol::{CallError, Era, FailureReason, Incident, Json, ListKind, Object, code};
use portico_runtime::offload;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{ByEra, Instance, Phase};
use crate::{
    catalog::{List, Listed, Listing, Source},
    mcp::link::Link,
};

/// How long a start that has the tools waits for the other lists.
const STRAGGLERS: Duration = Duration::from_secs(2);
/// How long a client waits for a list that is being reread, before it gets the previous one.
const REREAD_WAIT: Duration = Duration::from_secs(1);
/// How long a list is trusted when its upstream neither announces changes nor gives a lifetime.
const UNANNOUNCED_TTL: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A list that fails is tried this often by itself, and after that whenever a client asks for it.
const UNASKED_RETRIES: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long an upstream has to answer for a list that it did not declare. Some ignore what they do not know.
const UNDECLARED_LIST_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PAGES: usize = 100_000;
/// To check, redact and shape a list of more bytes than this takes milliseconds.
const LARGE_LIST: usize = 128 << 10;

/// Which lists are in doubt. Arrays are indexed by `kind as usize`.
#[derive(Default)]
pub struct Freshness {
    stale: [bool; 4],
    reading: [bool; 4],
    /// Whether the last attempt to read each failed.
    failed: [bool; 4],
    /// The changes that the upstream announced, which clients hear of even if the list looks the same.
    announced: Vec<(Era, ListKind)>,
    /// When each list was last read, and the count of tool calls at that time.
    read_at: [Option<(Instant, u64)>; 4],
    /// How long each took when it was last read.
    took: [Duration; 4],
}

impl Freshness {
    pub fn mark(&mut self, kind: ListKind, announced: Option<Era>) {
        self.stale[kind as usize] = true;
        if let Some(era) = announced.filter(|era| !self.announced.contains(&(*era, kind))) {
            self.stale[ListKind::Templates as usize] |= kind == ListKind::Resources;
            self.announced.push((era, kind));
        }
    }

    fn reading_since(&self, kind: ListKind) -> Option<Instant> {
        self.read_at[kind as usize].filter(|_| self.reading[kind as usize]).map(|(at, _)| at)
    }

    fn is_settled(&self, kind: ListKind) -> bool {
        !self.stale[kind as usize] && !self.reading[kind as usize]
    }
}

impl Instance {
    /// Gives a list that is, or may be, out of date a moment to be reread.
    pub async fn freshen(&self, kind: ListKind, era: Era) {
        let Some(link) = self.open_link(era) else { return self.want(Duration::ZERO) };
        // Servers declare that they announce changes to resources, then list them from a database.
        let is_announced = link.announces(kind) && kind != ListKind::Resources;
        if self.is_known_to_have(&link, era, kind) {
            self.status.send_if_modified(|status| {
                let ttl = status
                    .published
                    .listing(era)
                    .and_then(|listing| listing.list(kind).ttl)
                    .unwrap_or_default();
                let freshness = &mut status.freshness;
                let expired =
                    freshness.read_at[kind as usize].is_some_and(|(at, calls)| match at.elapsed() {
                        age if freshness.failed[kind as usize] => age >= REREAD_WAIT,
                        age if is_announced => !ttl.is_zero() && age >= ttl,
                        age => {
                            age >= ttl && (age >= UNANNOUNCED_TTL || calls != self.tool_calls.load(Relaxed))
                        }
                    });
                freshness.stale[kind as usize] |= expired;
                expired
            });
        }
        // Once one client has waited in vain for a list, no other does.
        let began = self.status.borrow().freshness.reading_since(kind).unwrap_or_else(Instant::now);
        let mut changes = self.status.subscribe();
        let settled = changes
            .wait_for(|status| status.freshness.is_settled(kind) || !matches!(status.phase, Phase::Up(_)));
        drop(timeout_at(began + REREAD_WAIT, settled).await);
    }

    /// How long the lists that are being read now took the last time.
    pub(super) fn expected_list_time(&self) -> Duration {
        let freshness = &self.status.borrow().freshness;
        freshness
            .took
            .iter()
            .zip(freshness.reading)
            .filter(|(_, is_reading)| *is_reading)
            .map(|(took, _)| *took)
            .sum()
    }

    /// Reads every list of an upstream that has just connected. Only the tools are needed for a start.
    pub(super) async fn list_first(
        &self,
        links: &ByEra<Arc<Link>>,
    ) -> Result<ByEra<Arc<Listing>>, CallError> {
        self.status.send_modify(|status| status.freshness = Freshness::default());
        let mut listings = links.each_ref().map(|link| Listing::new(link.server(), &self.redactor));
        let others = &ListKind::ALL[1..];
        let others = join_all(
            others
                .iter()
                .map(|&kind| async move { (kind, timeout(STRAGGLERS, self.read(links, kind)).await) }),
        );
        let (tools, others) = try_join(self.read(links, ListKind::Tools), async { Ok(others.await) }).await?;
        store(&mut listings, ListKind::Tools, tools);
        for (kind, lists) in others {
            match lists {
                Ok(Ok(lists)) => store(&mut listings, kind, lists),
                _ => self.status.send_modify(|status| status.freshness.mark(kind, None)),
            }
        }
        Ok(listings.map(Arc::new))
    }

    /// Rereads each list as it falls into doubt. One that hangs does not hold up the others.
    pub(super) async fn keep_fresh(&self, links: &ByEra<Arc<Link>>) {
        join_all(ListKind::ALL.map(|kind| self.keep_one_fresh(links, kind))).await;
    }

    async fn keep_one_fresh(&self, links: &ByEra<Arc<Link>>, kind: ListKind) {
        let (mut changes, mut pause, mut failures) = (self.status.subscribe(), Duration::ZERO, 0);
        let mut announced = Vec::new();
        loop {
            drop(changes.wait_for(|status| status.freshness.stale[kind as usize]).await);
            self.status.send_modify(|status| {
                let freshness = &mut status.freshness;
                (freshness.stale[kind as usize], freshness.reading[kind as usize]) = (false, true);
                announced.extend(freshness.announced.extract_if(.., |(_, changed)| *changed == kind));
            });
            // One link speaks for the clients of both eras.
            let concerned =
                |era: &Era| announced.iter().any(|(own, _)| own == era || Arc::ptr_eq(&links[0], &links[1]));
            announced = Era::BOTH.into_iter().filter(concerned).map(|era| (era, kind)).collect();
            match self.reread(links, kind, &announced).await {
                Ok(()) => (failures, announced) = (0, Vec::new()),
                Err(why) => {
                    failures += 1;
                    Incident::ListFailed.report(&self.name, kind.method(), why);
                }
            }
            let mut again = false;
            self.status.send_modify(|status| {
                (status.freshness.reading[kind as usize], status.freshness.failed[kind as usize]) =
                    (false, failures > 0);
                again = status.freshness.announced.iter().any(|(_, changed)| *changed == kind);
            });
            // Some servers announce a change whenever they are listed.
            pause = if again {
                (pause * 2 + Duration::from_millis(5)).min(LONGEST_PAUSE)
            } else {
                Duration::ZERO
            };
            if (1..=UNASKED_RETRIES).contains(&failures) {
                sleep(pause.max(RETRY_PAUSE * failures)).await;
                self.status.send_modify(|status| status.freshness.mark(kind, None));
            } else if again {
                sleep(pause).await;
            }
        }
    }

    async fn reread(
        &self,
        links: &ByEra<Arc<Link>>,
        kind: ListKind,
        announced: &[(Era, ListKind)],
    ) -> Result<(), String> {
        let lists = timeout(self.config().startup_timeout, self.read(links, kind)).await;
        let lists =
            lists.map_err(|_| "no answer within startup_timeout")?.map_err(|error| error.to_string())?;
        let is_old = |era| self.shown(era, kind).is_some_and(|shown| shown.is(&lists[era as usize]));
        if announced.is_empty() && Era::BOTH.into_iter().all(is_old) {
            // Most lists are reread only in case, and publishing would have every catalog built again.
            return Ok(());
        }
        self.publish(announced, |published| {
            if let Some(listings) = &mut published.listings {
                let mut next = listings.each_ref().map(|listing| Listing::clone(listing));
                store(&mut next, kind, lists);
                *listings = next.map(Arc::new);
            }
        });
        Ok(())
    }

    fn shown(&self, era: Era, kind: ListKind) -> Option<List> {
        Some(self.status.borrow().published.listing(era)?.list(kind).clone())
    }

    /// Whether the upstream has declared a list, or has answered for it all the same.
    fn is_known_to_have(&self, link: &Link, era: Era, kind: ListKind) -> bool {
        link.server().declares(kind.capability(), None)
            || self.shown(era, kind).is_some_and(|list| list.ttl.is_some())
    }

    async fn read(&self, links: &ByEra<Arc<Link>>, kind: ListKind) -> Result<ByEra<List>, CallError> {
        let began = Instant::now();
        let read_at = Some((began, self.tool_calls.load(Relaxed)));
        self.status.send_modify(|status| status.freshness.read_at[kind as usize] = read_at);
        let read = |era: Era| self.read_if_offered(&links[era as usize], era, kind);
        let lists = if Arc::ptr_eq(&links[0], &links[1]) {
            read(Era::Legacy).await.map(|list| [list.clone(), list])?
        } else {
            try_join(read(Era::Legacy), read(Era::Modern)).await?.into()
        };
        self.status.send_modify(|status| status.freshness.took[kind as usize] = began.elapsed());
        Ok(lists)
    }

    /// Some servers forget to declare their tools, or anything at all, so those lists are asked for in any case.
    async fn read_if_offered(&self, link: &Arc<Link>, era: Era, kind: ListKind) -> Result<List, CallError> {
        if self.is_known_to_have(link, era, kind) {
            return self.read_pages(link, era, kind).await;
        }
        let server = link.server();
        let is_misspelt = server
            .capabilities
            .get(kind.capability())
            .is_some_and(|flags| matches!(flags.text(), "true" | "[]"));
        let limit = if !server.declares_any_list() {
            // It has nothing else to offer meanwhile, so it can be given longer.
            self.config().startup_timeout / 2
        } else if kind == ListKind::Tools || is_misspelt {
            UNDECLARED_LIST_TIMEOUT
        } else {
            return Ok(List::default());
        };
        let answer = timeout(limit, self.read_pages(link, era, kind)).await;
        Ok(answer.ok().and_then(Result::ok).unwrap_or_default())
    }

    async fn read_pages(&self, link: &Arc<Link>, era: Era, kind: ListKind) -> Result<List, CallError> {
        let settings = self.settings();
        let (mut pages, mut cursors, mut bytes, mut ttl) = (Vec::new(), HashSet::new(), 0, None);
        let mut next = Some(Object::new());
        while let Some(params) = next.take() {
            let page = match link.ask(kind.method(), params).await {
                // Many servers declare resources and have no handler for templates.
                Err(CallError::Upstream(error)) if error.code() == code::METHOD_NOT_FOUND => break,
                page => page?,
            };
            bytes += page.size();
            if bytes > settings.gateway.message_limit || cursors.len() == MAX_PAGES {
                return Err(self.failure(
                    FailureReason::MessageTooLarge,
                    format!("has a {} that outgrows message_limit or {MAX_PAGES} pages", kind.method()),
                ));
            }
            let page_ttl = Duration::from_millis(page.get("ttlMs").and_then(Json::read).unwrap_or(0));
            ttl = Some(ttl.map_or(page_ttl, |ttl| page_ttl.min(ttl)));
            pages.extend(page.get(kind.member()).cloned());
            let cursor = page
                .get("nextCursor")
                .filter(|cursor| cursor.string().is_some() && cursors.insert(Json::clone(cursor)));
            next = cursor.map(|cursor| Object::new().with("cursor", cursor.clone()));
        }
        let listed = Listed { kind, pages: pages.into(), needs_headers: link.mirrors_headers() };
        if let Some(same) = self.shown(era, kind).and_then(|shown| shown.renewed(&listed, ttl, &settings)) {
            return Ok(same);
        }
        let (name, redactor) = (Arc::clone(&self.name), Arc::clone(&self.redactor));
        let shape = move || {
            let source = Source { upstream: &name, settings: &settings, redactor: &redactor };
            List::new(listed, ttl, &source).indexed(&source)
        };
        Ok(if bytes > LARGE_LIST { offload(shape).await } else { shape() })
    }
}

fn store(listings: &mut ByEra<Listing>, kind: ListKind, lists: ByEra<List>) {
    listings.iter_mut().zip(lists).for_each(|(listing, list)| listing.set(kind, list));
}
