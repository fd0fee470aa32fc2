//! Resource subscriptions: many clients' on this side, one on the upstream's.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use portico_protocol::{CallError, Era, Object, Reason, meta, translate};
use tokio::time::timeout;

use super::Instance;
use crate::{Listener, Notice, link::Feed, pool::Lease};

const MAX_TOPICS: usize = 4096;

/// A URI, and the era of the link that it was first subscribed on.
type Key = (Era, String);

#[derive(Default)]
pub struct Topics {
    table: Mutex<HashMap<Key, Topic>>,
    /// Held while the upstream is told of a change, so that it hears of them in order.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Topic {
    listeners: Vec<Arc<Weak<Listener>>>,
    feed: Option<Feed>,
}

/// One listener's interest in one resource. When the last is dropped, the upstream is told.
pub struct Subscription {
    instance: Lease,
    key: Key,
    listener: Arc<Weak<Listener>>,
}

impl Subscription {
    pub async fn open(
        instance: Lease,
        listener: &Arc<Listener>,
        era: Era,
        uri: &str,
    ) -> Result<Self, CallError> {
        let link = instance.link(era).await?;
        let subscription = Self {
            instance,
            key: (link.era(), uri.to_owned()),
            listener: Arc::new(Arc::downgrade(listener)),
        };
        let topics = &subscription.instance.topics;
        let turn = topics.turn.lock().await;
        let is_fed = {
            let mut table = topics.table.lock();
            if table.len() >= MAX_TOPICS && !table.contains_key(&subscription.key) {
                return Err(subscription
                    .instance
                    .failure(Reason::Overloaded, format!("has {MAX_TOPICS} subscriptions already")));
            }
            // Joined first, because an update may follow the upstream's reply at once.
            let topic = table.entry(subscription.key.clone()).or_default();
            topic.listeners.push(Arc::clone(&subscription.listener));
            topic.feed.is_some()
        };
        if !is_fed {
            topics.set_feed(&subscription.key, Some(link.open_feed(uri).await?));
        }
        drop(turn);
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

    async fn close_if_unused(&self, key: &Key) {
        let _turn = self.turn.lock().await;
        let unused = {
            let mut table = self.table.lock();
            if table.get(key).is_some_and(|topic| topic.listeners.is_empty()) {
                table.remove(key)
            } else {
                None
            }
        };
        if let Some(feed) = unused.and_then(|topic| topic.feed) {
            feed.close().await;
        }
    }

    /// Subscribes again at an upstream that has restarted.
    pub(super) async fn restore(&self, instance: &Instance) {
        let _turn = self.turn.lock().await;
        let keys: Vec<Key> = self.table.lock().keys().cloned().collect();
        for key in keys {
            let Some(link) = instance.open_link(key.0) else { return };
            let feed = timeout(instance.config.startup_timeout, link.open_feed(&key.1)).await;
            self.set_feed(&key, feed.ok().and_then(Result::ok));
        }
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
            .filter_map(|listener| listener.upgrade())
            .collect();
        drop(table);
        listeners.sort_unstable_by_key(|listener| listener.id().0);
        listeners.dedup_by_key(|listener| listener.id());
        listeners
            .iter()
            .for_each(|listener| listener.push(upstream, Notice::ResourceUpdated(params.clone())));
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
