//! Resource subscriptions. However many clients subscribe to a URI, the upstream is subscribed to once, as a *topic*.

use std::{
    collections::{HashMap, hash_map},
    sync::{Arc, Weak},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use portico_protocol::{Call, CallError, Caller, Era, FailureReason, Json, Object, meta, translate};
use portico_runtime::{Charge, Quota};
use portico_telemetry::Incident;
use tokio::{sync::OwnedMutexGuard, time::timeout};

use super::Instance;
use crate::{
    catalog::alias::alias,
    mcp::{errors, link::UpstreamSubscription},
    notify::Listener,
    supervisor::lease::Lease,
};

/// One caller can take three quarters of a quota, which is 4,096 of these.
const MAX_TOPICS: usize = 5461;
const PARALLEL_RENEWALS: usize = 16;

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
    subscribers: Vec<Arc<Subscriber>>,
    subscription: Option<UpstreamSubscription>,
    /// Held while the upstream is asked to subscribe or unsubscribe, so that it gets those requests in order.
    upstream_lock: Arc<tokio::sync::Mutex<()>>,
}

/// One listener's interest in one resource. When the last is dropped, the upstream is told.
pub struct Subscription {
    lease: Lease,
    key: Key,
    subscriber: Arc<Subscriber>,
}

impl Subscription {
    pub async fn open(lease: Lease, listener: &Arc<Listener>, call: &Call) -> Result<Self, CallError> {
        let uri = &call.target.clone()?.name;
        let uses_alias = call.asked_for.as_ref().and_then(Json::string).is_some_and(|asked| asked != *uri);
        let link = lease.instance.link(call).await.map_err(|error| lease.explain(error))?;
        let subscriber = Arc::new(Subscriber { listener: Arc::downgrade(listener), uses_alias });
        let mut subscription = Self { lease, key: (link.era(), uri.to_owned()), subscriber };
        let Self { lease: lease @ Lease { instance, .. }, key, subscriber } = &subscription;
        let topics = &instance.topics;
        // The subscriber joins first, because an update may follow the upstream's reply at once.
        if !topics.join(key, subscriber, &call.caller) {
            let detail = "has all the subscriptions that it may have for this caller".into();
            return Err(instance.failure(FailureReason::Overloaded, detail));
        }
        let upstream_lock = topics.upstream_lock(key).await;
        if topics.table.lock().get(key).is_some_and(|topic| topic.subscription.is_none()) {
            tracing::debug!(request_id = %call.request_id, upstream = %instance.name, "subscribing at the upstream");
            let subscription = UpstreamSubscription::open(&link, uri).await.map_err(|error| match error {
                CallError::Upstream(error) => errors::translate(error, link.server(), call),
                error => lease.explain(error),
            })?;
            topics.set_subscription(key, Some(subscription));
        }
        drop(upstream_lock);
        // A subscription has no end, so an upstream that is being removed cannot wait for it.
        subscription.lease.call = None;
        Ok(subscription)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let instance = Arc::clone(&self.lease.instance);
        let is_last = instance.topics.table.lock().get_mut(&self.key).is_some_and(|topic| {
            topic.subscribers.retain(|other| !Arc::ptr_eq(other, &self.subscriber));
            topic.subscribers.is_empty()
        });
        if is_last && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let key = self.key.clone();
            runtime.spawn(async move { instance.topics.close_if_unused(&key).await });
        }
    }
}

impl Topics {
    /// Adds a subscriber, unless that takes a new topic and the caller may have no more.
    fn join(&self, key: &Key, subscriber: &Arc<Subscriber>, caller: &Caller) -> bool {
        let mut table = self.table.lock();
        let topic = match table.entry(key.clone()) {
            hash_map::Entry::Occupied(topic) => topic.into_mut(),
            hash_map::Entry::Vacant(free) => {
                let mut charge = self.quota.open();
                if !charge.grow(caller, 1) {
                    return false;
                }
                let upstream_lock = Arc::default();
                free.insert(Topic {
                    _charge: charge,
                    subscribers: Vec::new(),
                    subscription: None,
                    upstream_lock,
                })
            }
        };
        topic.subscribers.push(Arc::clone(subscriber));
        true
    }

    fn set_subscription(&self, key: &Key, subscription: Option<UpstreamSubscription>) {
        if let Some(topic) = self.table.lock().get_mut(key) {
            topic.subscription = subscription;
        }
    }

    async fn upstream_lock(&self, key: &Key) -> Option<OwnedMutexGuard<()>> {
        let upstream_lock = Arc::clone(&self.table.lock().get(key)?.upstream_lock);
        Some(upstream_lock.lock_owned().await)
    }

    async fn close_if_unused(&self, key: &Key) {
        let _upstream_lock = self.upstream_lock(key).await;
        let take_if_unused = |topic: &mut Topic| topic.subscription.take_if(|_| topic.subscribers.is_empty());
        let subscription = self.table.lock().get_mut(key).and_then(take_if_unused);
        if let Some(subscription) = subscription {
            subscription.close().await;
        }
        // Whoever has joined meanwhile is waiting for this topic's lock, so it must stay.
        let mut table = self.table.lock();
        if table.get(key).is_some_and(|topic| topic.subscribers.is_empty() && topic.subscription.is_none()) {
            table.remove(key);
        }
    }

    /// Subscribes again at an upstream that has restarted.
    pub(super) async fn renew(&self, instance: &Instance) {
        let keys: Vec<Key> = self.table.lock().keys().cloned().collect();
        let renew = |key: Key| async move {
            let _upstream_lock = self.upstream_lock(&key).await;
            let Some(link) = instance.open_link(key.0) else { return };
            let subscription =
                timeout(instance.config().startup_timeout, UpstreamSubscription::open(&link, &key.1)).await;
            let subscription = subscription.ok().and_then(Result::ok);
            if subscription.is_none() {
                let detail = "a subscription could not be renewed after a restart";
                Incident::NotificationDropped.report(&instance.name, "resources/subscribe", detail);
            }
            self.set_subscription(&key, subscription);
        };
        stream::iter(keys).for_each_concurrent(PARALLEL_RENEWALS, renew).await;
    }

    pub(super) fn publish(&self, upstream: &str, era: Era, mut params: Object) {
        translate::remove_meta(&mut params, meta::SUBSCRIPTION_ID);
        let uri = params.string("uri").unwrap_or_default();
        let table = self.table.lock();
        let topics = table.iter().filter(|((first_era, subscribed), topic)| {
            topic.subscription.as_ref().map_or(*first_era, UpstreamSubscription::era) == era
                && covers(subscribed, &uri)
        });
        let mut listeners: Vec<_> = topics
            .flat_map(|(_, topic)| &topic.subscribers)
            .filter_map(|subscriber| Some((subscriber.listener.upgrade()?, subscriber.uses_alias)))
            .collect();
        drop(table);
        listeners.sort_unstable_by_key(|(listener, uses_alias)| (listener.id().0, *uses_alias));
        listeners.dedup_by_key(|(listener, uses_alias)| (listener.id(), *uses_alias));
        for (listener, uses_alias) in listeners {
            let mut params = params.clone();
            if uses_alias {
                params.set("uri", alias(upstream, &uri));
            }
            listener.resource_updated(upstream, params);
        }
    }
}

/// An update may name a part of the resource that was subscribed to.
fn covers(subscribed: &str, updated: &str) -> bool {
    let Some(rest) = updated.strip_prefix(subscribed) else { return false };
    rest.is_empty() || subscribed.ends_with('/') || rest.starts_with(['/', '#', '?'])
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
