//! Resource subscriptions: many clients' on this side, one on the upstream's.

use std::{
    collections::{HashMap, hash_map},
    sync::{Arc, Weak},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use portico_protocol::{Call, CallError, Era, FailureReason, Incident, Object, meta, translate};
use portico_runtime::{Charge, Quota};
use tokio::{sync::OwnedMutexGuard, time::timeout};

use super::Instance;
use crate::{
    Listener,
    catalog::apps,
    mcp::{errors, link::Feed},
    supervisor::pool::Lease,
};

/// One caller can take three quarters of a quota, which is 4,096 of these.
const MAX_TOPICS: usize = 5461;
const PARALLEL_RESTORES: usize = 16;

/// A URI, and the era of the link that it was first subscribed on.
type Key = (Era, String);

pub struct Topics {
    table: Mutex<HashMap<Key, Topic>>,
    quota: Arc<Quota>,
}

impl Default for Topics {
    fn default() -> Self {
        Self { table: Mutex::default(), quota: Quota::new("subscriptions", MAX_TOPICS) }
    }
}

struct Subscriber {
    listener: Weak<Listener>,
    /// Whether it knows the resource by an App's alias.
    uses_alias: bool,
}

struct Topic {
    /// It counts against the caller who subscribed first.
    _charge: Charge,
    listeners: Vec<Arc<Subscriber>>,
    feed: Option<Feed>,
    /// Held while the upstream is told of a change, so that it hears of them in order.
    turn: Arc<tokio::sync::Mutex<()>>,
}

/// One listener's interest in one resource. When the last is dropped, the upstream is told.
pub struct Subscription {
    instance: Lease,
    key: Key,
    listener: Arc<Subscriber>,
}

impl Subscription {
    pub async fn open(
        instance: Lease,
        listener: &Arc<Listener>,
        call: &Call,
        uri: &str,
        uses_alias: bool,
    ) -> Result<Self, CallError> {
        let link = instance.link(call.client.revision.era()).await?;
        let mut subscription = Self {
            instance,
            key: (link.era(), uri.to_owned()),
            listener: Arc::new(Subscriber { listener: Arc::downgrade(listener), uses_alias }),
        };
        let topics = &subscription.instance.topics;
        {
            let mut table = topics.table.lock();
            let topic = match table.entry(subscription.key.clone()) {
                hash_map::Entry::Occupied(topic) => topic.into_mut(),
                hash_map::Entry::Vacant(free) => {
                    let mut charge = topics.quota.open();
                    if !charge.grow(&call.caller, 1) {
                        let detail = "has all the subscriptions that it may have for this caller".into();
                        return Err(subscription.instance.failure(FailureReason::Overloaded, detail));
                    }
                    free.insert(Topic {
                        _charge: charge,
                        listeners: Vec::new(),
                        feed: None,
                        turn: Arc::default(),
                    })
                }
            };
            // Joined first, because an update may follow the upstream's reply at once.
            topic.listeners.push(Arc::clone(&subscription.listener));
        }
        let turn = topics.turn(&subscription.key).await;
        if topics.table.lock().get(&subscription.key).is_some_and(|topic| topic.feed.is_none()) {
            let feed = link.open_feed(uri).await.map_err(|error| match error {
                CallError::Upstream(error) => errors::translate(error, link.server(), call),
                error => error,
            })?;
            topics.set_feed(&subscription.key, Some(feed));
        }
        drop(turn);
        subscription.instance.stop_counting_as_call();
        Ok(subscription)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (instance, key) = (Arc::clone(&self.instance), self.key.clone());
        let is_last = instance.topics.table.lock().get_mut(&key).is_some_and(|topic| {
            topic.listeners.retain(|listener| !Arc::ptr_eq(listener, &self.listener));
            topic.listeners.is_empty()
        });
        if let (true, Ok(runtime)) = (is_last, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { instance.topics.close_if_unused(&key).await });
        }
    }
}

impl Topics {
    fn set_feed(&self, key: &Key, feed: Option<Feed>) {
        if let Some(topic) = self.table.lock().get_mut(key) {
            topic.feed = feed;
        }
    }

    async fn turn(&self, key: &Key) -> Option<OwnedMutexGuard<()>> {
        let turn = Arc::clone(&self.table.lock().get(key)?.turn);
        Some(turn.lock_owned().await)
    }

    async fn close_if_unused(&self, key: &Key) {
        let _turn = self.turn(key).await;
        let feed = self
            .table
            .lock()
            .get_mut(key)
            .filter(|topic| topic.listeners.is_empty())
            .and_then(|topic| topic.feed.take());
        if let Some(feed) = feed {
            feed.close().await;
        }
        // Whoever has joined meanwhile is waiting for this topic's turn, so it must stay.
        let mut table = self.table.lock();
        if table.get(key).is_some_and(|topic| topic.listeners.is_empty() && topic.feed.is_none()) {
            table.remove(key);
        }
    }

    /// Subscribes again at an upstream that has restarted.
    pub(super) async fn restore(&self, instance: &Instance) {
        let keys: Vec<Key> = self.table.lock().keys().cloned().collect();
        let restore = |key: Key| async move {
            let _turn = self.turn(&key).await;
            let Some(link) = instance.open_link(key.0) else { return };
            let feed = timeout(instance.config().startup_timeout, link.open_feed(&key.1))
                .await
                .ok()
                .and_then(Result::ok);
            if feed.is_none() {
                Incident::NotificationDropped.report(
                    &instance.name,
                    "resources/subscribe",
                    "a subscription could not be renewed after a restart",
                );
            }
            self.set_feed(&key, feed);
        };
        stream::iter(keys).for_each_concurrent(PARALLEL_RESTORES, restore).await;
    }

    pub(super) fn publish(&self, upstream: &str, era: Era, mut params: Object) {
        translate::remove_meta(&mut params, meta::SUBSCRIPTION_ID);
        let uri = params.string("uri").unwrap_or_default();
        let table = self.table.lock();
        let topics = table.iter().filter(|((first_era, subscribed), topic)| {
            topic.feed.as_ref().map_or(*first_era, Feed::era) == era && covers(subscribed, &uri)
        });
        let mut listeners: Vec<_> = topics
            .flat_map(|(_, topic)| &topic.listeners)
            .filter_map(|subscriber| Some((subscriber.listener.upgrade()?, subscriber.uses_alias)))
            .collect();
        drop(table);
        listeners.sort_unstable_by_key(|(listener, uses_alias)| (listener.id().0, *uses_alias));
        listeners.dedup_by_key(|(listener, uses_alias)| (listener.id(), *uses_alias));
        for (listener, uses_alias) in listeners {
            let mut params = params.clone();
            if uses_alias {
                params.set("uri", apps::alias(upstream, &uri));
            }
            listener.resource_updated(upstream, params);
        }
    }
}

/// An update may name a part of the resource that was subscribed to.
fn covers(subscribed: &str, updated: &str) -> bool {
    updated
        .strip_prefix(subscribed)
        .is_some_and(|rest| rest.is_empty() || subscribed.ends_with('/') || rest.starts_with(['/', '#', '?']))
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_subscription_covers_parts_of_its_resource_but_not_its_neighbours() {
        assert!(
            covers("file:///a", "file:///a")
                && covers("file:///a", "file:///a/b")
                && covers("file:///", "file:///a")
        );
        assert!(!covers("file:///a", "file:///ab") && !covers("file:///a/b", "file:///a"));
    }
}
