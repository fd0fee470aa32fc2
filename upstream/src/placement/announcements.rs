//! What passes between a caller's instance and its streams outside any call. It is broadcast, since neither knows
//! which replica has the other.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use portico_protocol::{Era, Event, Json, ListKind};
use portico_runtime::{Charge, Quota};
use portico_store::{ReplicaId, Replicas, Topic};
use portico_telemetry::Incident;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{Placement, key::InstanceKey, lists};
use crate::notify::UpstreamNotifier;

const MAX_QUEUED_BYTES: usize = 8 << 20;
/// What an announcement counts for, besides its parameters.
const OVERHEAD_BYTES: usize = 256;
const MAX_IN_ONE_BROADCAST: usize = 256;
const PARALLEL_FETCHES: usize = 32;

const ANNOUNCEMENTS: Topic<(ReplicaId, Vec<(InstanceKey, Announcement)>), ()> = Topic::new("announcements");

#[derive(Serialize, Deserialize)]
pub enum Announcement {
    /// The instance's lists may differ from before. Clients hear of these changes even if they look the same.
    ListsChanged(Vec<(Era, ListKind)>),
    /// The parameters of a log message, as JSON.
    Log(String),
    /// The method and the parameters of any other notification.
    Notification(String, String),
    /// A client of this era has begun to listen to the instance.
    StreamOpened(Era),
}

impl Announcement {
    pub fn of(event: &Event) -> Option<Self> {
        match event {
            Event::Log(params) => Some(Self::Log(params.to_json().text().into())),
            Event::Other(method, params) => {
                Some(Self::Notification(method.to_string(), params.to_json().text().into()))
            }
            _ => None,
        }
    }

    fn into_event(self) -> Option<Event> {
        let object = |params: &str| Json::parse(params)?.object();
        match self {
            Self::Log(params) => Some(Event::Log(object(&params)?)),
            Self::Notification(method, params) => Some(Event::Other(method.into(), object(&params)?)),
            Self::ListsChanged(_) | Self::StreamOpened(_) => None,
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Log(params) | Self::Notification(_, params) => OVERHEAD_BYTES + params.len(),
            Self::ListsChanged(_) | Self::StreamOpened(_) => OVERHEAD_BYTES,
        }
    }
}

/// Broadcasts announcements in order. Those that come during one broadcast go together in the next.
pub struct Announcer {
    /// The quota is this queue's bound, which keeps one caller's flood from crowding out the others.
    queue: mpsc::UnboundedSender<(InstanceKey, Announcement, Charge)>,
    quota: Arc<Quota>,
}

impl Announcer {
    pub fn start(replicas: Replicas) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, MAX_IN_ONE_BROADCAST).await > 0 {
                let (announcements, _charges): (_, Vec<Charge>) =
                    batch.drain(..).map(|(key, announcement, charge)| ((key, announcement), charge)).unzip();
                drop(replicas.broadcast(&ANNOUNCEMENTS, &(replicas.id(), announcements)).await);
            }
        });
        Self { queue, quota: Quota::new("announcements", MAX_QUEUED_BYTES) }
    }

    pub fn announce(&self, key: InstanceKey, announcement: Announcement) {
        let mut charge = self.quota.open();
        if charge.grow(&key.caller, announcement.size()) {
            drop(self.queue.send((key, announcement, charge)));
        } else {
            Incident::NotificationDropped.report(
                &key.upstream,
                "",
                "too many are waiting to go to other replicas",
            );
        }
    }
}

pub fn serve(placement: &Arc<Placement>) {
    let here = Arc::clone(placement);
    placement.replicas.serve(&ANNOUNCEMENTS, move |(holder, announcements)| {
        stream::once(receive(Arc::clone(&here), holder, announcements))
    });
}

async fn receive(
    placement: Arc<Placement>,
    holder: ReplicaId,
    announcements: Vec<(InstanceKey, Announcement)>,
) {
    let mut changed = Vec::new();
    for (key, announcement) in announcements {
        match announcement {
            Announcement::ListsChanged(changes) => changed.push((key, changes)),
            Announcement::StreamOpened(era) => {
                placement.streams.add(&key.caller).await;
                placement.holding_pool(&key).inspect(|pool| pool.stream_opened(&key.caller, era));
            }
            notification => {
                if let Some(event) = notification.into_event() {
                    placement.offer_here(&key, event);
                }
            }
        }
    }
    let fetch = |(key, changes)| lists::changed_at(&placement, holder, key, changes);
    stream::iter(changed).for_each_concurrent(PARALLEL_FETCHES, fetch).await;
}
