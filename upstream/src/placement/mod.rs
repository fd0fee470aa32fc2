//! With replicas, each caller's own instance runs at one of them, and the others pass calls there.
//!
//! The replica that gets a caller's first call claims the instance in the store, and is its *holder* until the instance
//! ends. Another replica passes a call to the holder over a channel, after every layer (`pass`), and the holder runs it
//! (`serve`). What happens outside any call is in `lists`, `announcements`, `questions` and `streams`.

mod announcements;
mod channel;
mod events;
mod frame;
mod holders;
mod key;
mod lists;
mod pass;
mod passed_call;
mod questions;
mod serve;
mod streams;
mod taken_call;

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
    stream,
};
use portico_protocol::{CallError, Caller, Era, Event, ListKind, LogLevel, View, redact::Redactor};
use portico_runtime::{Budget, Quota};
use portico_store::{Claim, Holder, ReplicaId, Replicas, Topic};
use tokio_util::task::TaskTracker;

pub(crate) use self::pass::{Destination, reach};
use self::{
    announcements::{Announcement, Announcer},
    holders::RecentHolders,
    key::InstanceKey,
    lists::ListCopies,
    streams::StreamsElsewhere,
};
use crate::{
    catalog::{Catalogs, PublishedLists, Source},
    mcp::link::Link,
    notify::{OtherReplicas, Subscriptions, UpstreamNotifier},
    supervisor::{Pool, Sink, Supervisor},
};

/// These take half of the channels that a replica may have, which leaves the rest for calls.
const MAX_PASSED_SUBSCRIPTIONS: usize = 8192;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Carries the id of a replica that takes no more calls.
const LEAVING: Topic<ReplicaId, ()> = Topic::new("leaving");
const LOG_LEVELS: Topic<(Vec<InstanceKey>, Era, LogLevel), ()> = Topic::new("instance-log-level");

/// This replica's part in running each caller's instance in one place.
pub struct Placement {
    replicas: Replicas,
    supervisor: Arc<Supervisor>,
    sink: Arc<Sink>,
    catalogs: Arc<Catalogs>,
    subscriptions: Arc<Subscriptions>,
    budget: Budget,
    redactor: Arc<Redactor>,
    holders: RecentHolders,
    lists: ListCopies,
    streams: StreamsElsewhere,
    announcer: Announcer,
    /// The calls that run here for other replicas. It is closed once this replica takes no more.
    passed_calls: TaskTracker,
    /// Counts the subscriptions that go to or come from other replicas.
    passed_subscriptions: Arc<Quota>,
}

impl Placement {
    /// Starts to serve the other replicas.
    pub fn start(
        replicas: Replicas,
        supervisor: Arc<Supervisor>,
        budget: Budget,
        redactor: Arc<Redactor>,
    ) -> Arc<Self> {
        let sink = Arc::clone(&supervisor.sink);
        let placement = Arc::new(Self {
            announcer: Announcer::start(replicas.clone()),
            replicas,
            supervisor,
            catalogs: Arc::clone(&sink.catalogs),
            subscriptions: Arc::clone(&sink.subscriptions),
            sink,
            budget,
            redactor,
            holders: RecentHolders::default(),
            lists: ListCopies::default(),
            streams: StreamsElsewhere::default(),
            passed_calls: TaskTracker::new(),
            passed_subscriptions: Quota::new("subscriptions between replicas", MAX_PASSED_SUBSCRIPTIONS),
        });
        placement.subscriptions.other_replicas.get_or_init(|| Arc::clone(&placement) as _);
        placement.serve();
        tokio::spawn(Arc::clone(&placement).sweep());
        placement
    }

    fn serve(self: &Arc<Self>) {
        lists::serve(self);
        announcements::serve(self);
        questions::serve(self);
        streams::serve(self);
        let here = Arc::clone(self);
        self.replicas.accept_channels(move |channel| serve::accept(Arc::clone(&here), channel));
        let here = Arc::clone(self);
        self.replicas.serve(&LEAVING, move |replica| {
            here.holders.forget_replica(replica);
            stream::empty()
        });
        let here = Arc::clone(self);
        self.replicas.serve(&LOG_LEVELS, move |(keys, era, level)| {
            let links: Vec<_> =
                keys.iter().filter_map(|key| here.holding_pool(key)?.open_link(&key.caller, era)).collect();
            stream::once(
                async move { drop(join_all(links.iter().map(|link| link.lower_log_level(level))).await) },
            )
        });
    }

    /// The instance's pool, if the instance is at this replica.
    fn holding_pool(&self, key: &InstanceKey) -> Option<Arc<Pool>> {
        self.supervisor.pool(&key.upstream).filter(|pool| pool.callers.get(&key.caller).is_some())
    }

    /// Offers this replica's streams an event from an instance at another, which may not know every secret.
    fn offer_here(&self, key: &InstanceKey, mut event: Event) {
        self.redactor.for_caller(&key.caller).event(&mut event);
        drop(self.subscriptions.offer(&key.upstream, &key.caller, event));
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.holders.remove_expired();
            for InstanceKey { upstream, caller } in self.lists.remove_expired() {
                self.sink.reread_lists(&upstream, &caller);
            }
        }
    }

    /// Leaves this replica's instances to the others, and returns once the calls that they have passed here are done.
    pub async fn hand_over(&self) {
        self.passed_calls.close();
        self.replicas.give_up_claims().await;
        // A call that came here just as the process ended would fail, and nobody would know that it had not run.
        drop(self.replicas.broadcast(&LEAVING, &self.replicas.id()).await);
        self.passed_calls.wait().await;
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.passed_calls.is_closed()
    }
}

impl OtherReplicas for Placement {
    fn lists(&self, source: &Source<'_>, caller: &Caller) -> Option<PublishedLists> {
        self.lists.get(&InstanceKey::new(source.upstream, caller), source)
    }

    fn refresh(
        self: Arc<Self>,
        upstream: &Arc<str>,
        caller: &Caller,
        kind: ListKind,
        era: Era,
    ) -> BoxFuture<'static, Result<bool, CallError>> {
        lists::refresh(self, InstanceKey::new(upstream, caller), era, kind).boxed()
    }

    fn forget_lists(&self, upstream: &Arc<str>, caller: &Caller) -> bool {
        self.lists.remove(&InstanceKey::new(upstream, caller))
    }

    fn claim(&self, upstream: &Arc<str>, caller: &Caller) -> BoxFuture<'_, Option<Arc<Claim>>> {
        let key = InstanceKey::new(upstream, caller);
        Box::pin(async move {
            match self.replicas.claim(&key.claim_name(), None).await {
                Holder::This(claim) => Some(claim),
                Holder::Other(replica) => {
                    // This replica may not have heard of so new a claim, and would not look for its holder.
                    self.holders.confirm(&key, replica);
                    None
                }
            }
        })
    }

    fn hold(&self, upstream: &Arc<str>, caller: &Caller, claim: Arc<Claim>, ended: BoxFuture<'static, ()>) {
        pass::hold(self, InstanceKey::new(upstream, caller), claim, ended);
    }

    fn lists_changed(&self, upstream: &Arc<str>, caller: &Caller, changes: Vec<(Era, ListKind)>) {
        self.announcer.announce(InstanceKey::new(upstream, caller), Announcement::ListsChanged(changes));
    }

    fn offer(
        self: Arc<Self>,
        upstream: &Arc<str>,
        caller: &Caller,
        event: Event,
        link: Option<Arc<Link>>,
    ) -> Option<Event> {
        let key = InstanceKey::new(upstream, caller);
        if let Some(announcement) = Announcement::of(&event) {
            self.announcer.announce(key.clone(), announcement);
        }
        // A question during the start must be held at once, so that the call which is waiting asks it before it runs.
        match (self.subscriptions.offer(upstream, caller, event), link) {
            (Some(Event::Question(question)), Some(link)) => {
                tokio::spawn(questions::offer(self, key, question, link));
                None
            }
            (unasked, _) => unasked,
        }
    }

    fn stream_opened(&self, upstream: &Arc<str>, caller: &Caller, era: Era) {
        let key = InstanceKey::new(upstream, caller);
        if self.replicas.may_be_held(&key.claim_name()) {
            self.announcer.announce(key, Announcement::StreamOpened(era));
        }
    }

    fn has_stream<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, bool> {
        self.streams.has(&self.replicas, caller).boxed()
    }

    fn lower_log_level(&self, view: &View, caller: &Caller, era: Era, level: LogLevel) -> BoxFuture<'_, ()> {
        let mut keys: Vec<_> =
            view.upstreams.iter().map(|upstream| InstanceKey::new(upstream, caller)).collect();
        keys.retain(|key| {
            self.supervisor.pool(&key.upstream).is_some_and(|pool| pool.elsewhere(caller, era).is_some())
                && self.replicas.may_be_held(&key.claim_name())
        });
        Box::pin(async move {
            if !keys.is_empty() {
                drop(self.replicas.broadcast(&LOG_LEVELS, &(keys, era, level)).await);
            }
        })
    }
}
