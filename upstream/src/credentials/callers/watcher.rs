//! The one task that keeps a [`Mirror`] in step with the store, however many callers there are.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures_util::stream;
use portico_store::{Change, Result};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Mirror,
    mirror::{CHANGED, NOTICE_LIFETIME},
    secrets::StoredSecrets,
};
use crate::credentials::session::Session;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often everything is read. That finds a change whose process died before it could leave a notice.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(600);
/// How long a call waits for the first read.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(10);

/// How reading everything has gone: `None` until the first attempt ends, and a success for good after the first.
type FirstRead = Option<Result<()>>;

pub struct Watcher {
    first_read: watch::Receiver<FirstRead>,
    reconfigured: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl Watcher {
    pub fn start(mirror: &Arc<Mirror>) -> Self {
        if let Some(replicas) = mirror.store.replicas() {
            let mirror = Arc::downgrade(mirror);
            replicas.serve(&CHANGED, move |key| {
                let mirror = mirror.upgrade();
                stream::once(async move {
                    if let Some(mirror) = mirror {
                        mirror.try_to_read(&key).await;
                    }
                })
            });
        }
        let (sender, first_read) = watch::channel(None);
        let reconfigured = Arc::new(Notify::new());
        let task = tokio::spawn(follow(Arc::clone(mirror), sender, Arc::clone(&reconfigured)));
        Self { first_read, reconfigured, _task: AbortOnDropHandle::new(task) }
    }

    /// Has the records compared with the mirror's new roster.
    pub fn reconfigured(&self) {
        self.reconfigured.notify_one();
    }

    pub async fn first_attempt(&self) {
        if self.first_read.borrow().is_none() {
            let mut first_read = self.first_read.clone();
            drop(timeout(FIRST_READ_TIMEOUT, first_read.wait_for(Option::is_some)).await);
        }
    }

    pub fn first_read(&self) -> FirstRead {
        self.first_read.borrow().clone()
    }
}

/// Starts over after any failure, since notices may have expired meanwhile.
async fn follow(mirror: Arc<Mirror>, first_read: watch::Sender<FirstRead>, reconfigured: Arc<Notify>) {
    if let Some(replicas) = mirror.store.replicas() {
        replicas.joined().await;
    }
    loop {
        let started = SystemTime::now();
        let read = mirror.read_all().await;
        if !matches!(*first_read.borrow(), Some(Ok(()))) {
            first_read.send_replace(Some(read.clone()));
        }
        let followed = async {
            read?;
            if let Some(time) = Instant::now().checked_sub(FULL_READ_INTERVAL) {
                mirror.redactor.forget_learned_before(time);
            }
            if let Err(error) = revise_owners(&mirror).await {
                tracing::warn!("cannot note in callers' accounts who has been removed: {error}");
            }
            follow_notices(&mirror, started, &reconfigured).await
        };
        if let Err(error) = followed.await {
            tracing::debug!("callers' accounts stay as they were last read: {error}");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Returns when it is time to read everything again. The mirror has every change from before `polled`.
async fn follow_notices(mirror: &Mirror, mut polled: SystemTime, reconfigured: &Notify) -> Result<()> {
    let started = Instant::now();
    let mut seen = HashSet::new();
    while timeout(POLL_INTERVAL, reconfigured.notified()).await.is_err() {
        let asked = SystemTime::now();
        let notices = mirror.notices.list().await?;
        // The wall clock is used because it goes on while a laptop sleeps.
        let may_have_missed_one = !polled.elapsed().is_ok_and(|gap| gap < NOTICE_LIFETIME);
        if may_have_missed_one || started.elapsed() >= FULL_READ_INTERVAL {
            break;
        }
        polled = asked;
        let new = notices.iter().filter(|(id, _)| !seen.contains(id));
        let changed: HashSet<_> = new.map(|(_, key)| key).collect();
        for key in changed {
            mirror.read(key).await?;
        }
        seen = notices.into_iter().map(|(id, _)| id).collect();
    }
    Ok(())
}

/// Does what [`revise_owners`] does, for a gateway that has no watcher.
pub async fn revise_owners_once(mirror: Arc<Mirror>) {
    let revised = async {
        mirror.read_all().await?;
        revise_owners(&mirror).await
    };
    if let Err(error) = revised.await {
        tracing::debug!("cannot note in callers' accounts who has been removed: {error}");
    }
}

/// Notes in the records who has been removed, so that no later caller of that name inherits them. Nothing is deleted,
/// since a caller may have been left out by mistake.
async fn revise_owners(mirror: &Mirror) -> Result<()> {
    let roster = mirror.roster();
    for records in mirror.all_records() {
        let Some(owner) = records.owners().find(|owner| roster.revised(owner).is_some()) else { continue };
        let key = owner.key();
        let revise_session = |found: Option<Session>| {
            let revised = found.and_then(|session| {
                Some(Session { owner: Some(roster.revised(session.owner.as_ref()?)?), ..session })
            });
            (revised.map_or(Change::Keep, Session::into_change), ())
        };
        mirror.sessions.update(&key, revise_session).await?;
        let revise_secrets = |found: Option<StoredSecrets>| {
            let revised = found
                .and_then(|stored| Some(StoredSecrets { owner: roster.revised(&stored.owner)?, ..stored }));
            (revised.map_or(Change::Keep, |revised| Change::Put(revised, None)), ())
        };
        mirror.secrets.update(&key, revise_secrets).await?;
        mirror.announce(&key).await;
    }
    tracing::debug!("what is stored has been compared with the callers of the config");
    Ok(())
}
