//! An instance's lists from one process to the next: it shows the saved ones until it has read its own, and saves
//! those for as long as nobody has used it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use portico_protocol::ListKind;
use portico_runtime::offload;
use tokio::{
    sync::{SetOnce, watch},
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Instance, Role, identity::has_own_accounts, state::State};
use crate::{
    catalog::{ByEra, List, Listing, SavedLists, Source},
    credentials::Account,
    supervisor::list_store::{Failure, LaunchIdentity, ListStore, Record, StartOutcome},
};

/// A store that takes longer than this counts as having nothing.
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);
/// A gateway that is stopping waits for a save, so each has a limit.
const SAVE_TIMEOUT: Duration = Duration::from_secs(3);
/// The least time between two saves, for an upstream whose lists never stop changing.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Restores and saves the lists of a common instance, under one set of launch settings.
pub struct ListSaver<'a> {
    instance: &'a Arc<Instance>,
    /// The latest outcome, on its way to the task that saves it.
    outcomes: watch::Sender<Option<StartOutcome>>,
    /// The lists that were saved last, by this process or an earlier one.
    saved: Mutex<Option<ByEra<Arc<Listing>>>>,
    /// What `saved` held until the latest start.
    saved_before_start: Mutex<Option<ByEra<Arc<Listing>>>>,
    /// Set once the store has been asked: to the age of the saved lists, if they are being shown.
    restored: SetOnce<Option<Duration>>,
}

impl<'a> ListSaver<'a> {
    /// There is none for a caller's own instance, whose lists are never saved or shown to another.
    pub fn of(instance: &'a Arc<Instance>) -> Option<Box<Self>> {
        let saver = || Self {
            instance,
            outcomes: watch::Sender::new(None),
            saved: Mutex::default(),
            saved_before_start: Mutex::default(),
            restored: SetOnce::new(),
        };
        instance.role.common().is_none().then(saver).map(Box::new)
    }

    /// Shows the saved lists if there are any, and otherwise decides how long clients wait for the start.
    pub async fn run(&self, account: Option<&Account>) {
        let began = Instant::now();
        let failed_before = self.instance.state.borrow().failed_starts;
        let startup_wait = self.instance.settings().gateway.startup_wait;
        let record = self.open(account).await;
        let mut restored = None;
        let mut last_failure = None;
        match record.map(|record| (record.age(), record.outcome)) {
            Some((age, StartOutcome::Listed(lists))) => {
                restored = self.restore(*lists, failed_before).await.then_some(age);
            }
            Some((age, StartOutcome::Failed(failure))) => {
                if failure.ends_wait(age, startup_wait) {
                    tracing::info!(upstream = %self.instance.name, "its last start gave no lists, so lists do not wait for it");
                    self.end_wait();
                }
                last_failure = Some(failure);
            }
            None => {}
        }
        self.restored.set(restored).ok();

        let mut changes = self.instance.state.subscribe();
        let has_ended = |state: &State| state.lists.is_current() || state.failed_starts > failed_before;
        // A process that a client starts for one list never sees `startup_timeout` pass, so being late counts as failing.
        let is_late = timeout_at(began + startup_wait, changes.wait_for(has_ended)).await.is_err();
        let lists = self.instance.lists();
        if lists.is_current() {
            return;
        }
        if is_late && lists.is_awaited() && !startup_wait.is_zero() {
            tracing::warn!(upstream = %self.instance.name, "not up within startup_wait ({startup_wait:?}), so lists go on without it");
        }
        let waited = lists.is_awaited().then(|| began.elapsed());
        let failure = Failure::after(last_failure, waited, startup_wait);
        self.outcomes.send_replace(Some(StartOutcome::Failed(failure)));
        self.end_wait();
    }

    /// Resolves once the store has been asked, with the age of the saved lists if they are being shown.
    pub async fn restored(&self) -> Option<Duration> {
        *self.restored.wait().await
    }

    /// One of the lists that were saved last.
    pub fn saved_list(&self, kind: ListKind) -> Option<ByEra<List>> {
        Some(self.saved.lock().as_ref()?.each_ref().map(|listing| listing.list(kind).clone()))
    }

    /// Saves the lists that a start has just published, as [`Self::save_if_unused`] does.
    pub fn save_first_lists(&self) {
        *self.saved_before_start.lock() = self.saved.lock().clone();
        self.save_if_unused();
    }

    /// Saves the lists that the instance has just published, unless a caller may have had a hand in them.
    pub fn save_if_unused(&self) {
        let Some(listings) = self.instance.lists().listings else { return };
        let lists = SavedLists::of(&listings);
        // Some servers add tools a moment after they start, and by then the call that woke one has used it. Lists that
        // were saved before that call can hold nothing of it.
        let were_saved = |earlier: &ByEra<Arc<Listing>>| SavedLists::of(earlier) == lists;
        if self.instance.is_used() && !self.saved_before_start.lock().as_ref().is_some_and(were_saved) {
            return;
        }
        self.outcomes.send_replace(Some(StartOutcome::Listed(Box::new(lists))));
        *self.saved.lock() = Some(listings);
    }

    /// Goes back to the lists that were saved last, since what callers added to them has gone with the process.
    pub fn show_saved(&self) {
        let saved = self.saved.lock().clone();
        if saved.is_some() && self.instance.is_used() {
            self.instance.publish(&[], |lists| lists.listings = saved);
        }
    }

    /// Starts the task that saves, and reads what has been saved before.
    async fn open(&self, account: Option<&Account>) -> Option<Record> {
        let instance = self.instance;
        let store = instance.shared.list_store.get()?;
        let access = &instance.settings().gateway.access;
        let identity = LaunchIdentity {
            upstream: instance.config(),
            only_lists: matches!(instance.role, Role::Probe),
            sole_caller: access.sole_caller().map(|caller| access.lasting_name(&caller)),
            client_era: instance.role.client().map(|client| client.revision.era()),
            offer: instance.offered(),
            account: match account {
                Some(account) => match timeout(LOAD_TIMEOUT, account.identity()).await.ok()? {
                    // The lists are then read without a sign-in.
                    None if has_own_accounts(&instance.config()) => None,
                    identity => Some(identity?),
                },
                None => None,
            },
        };
        let key = store.key(identity).await?;
        let saving =
            save_each(Arc::clone(instance), Arc::clone(store), key.clone(), self.outcomes.subscribe());
        instance.shared.tasks.spawn(saving);
        timeout(LOAD_TIMEOUT, store.load(&instance.name, &key)).await.ok()?
    }

    /// Returns whether it was in time to show them, before the instance had any from the same launch settings.
    async fn restore(&self, lists: SavedLists, failed_before: u64) -> bool {
        let instance = Arc::clone(self.instance);
        let shape = move || {
            let settings = &instance.settings();
            lists.restore(&Source { upstream: &instance.name, settings, redactor: &instance.shared.redactor })
        };
        let listings = offload(shape).await;
        if self.instance.lists().is_current() {
            return false;
        }
        tracing::debug!(upstream = %self.instance.name, "showing its saved lists");
        *self.saved.lock() = Some(listings.clone());
        let has_failed = self.instance.state.borrow().failed_starts > failed_before;
        self.instance.publish(&[], |lists| {
            lists.listings = Some(listings);
            lists.is_outdated = false;
            lists.is_withdrawn &= has_failed;
        });
        true
    }

    fn end_wait(&self) {
        self.instance.publish(&[], |lists| lists.wait_has_ended = true);
    }
}

/// Saves each outcome that comes, the last one too, even if the instance has stopped by then.
async fn save_each(
    instance: Arc<Instance>,
    store: Arc<ListStore>,
    key: String,
    mut outcomes: watch::Receiver<Option<StartOutcome>>,
) {
    outcomes.mark_changed();
    while outcomes.changed().await.is_ok() {
        let Some(outcome) = outcomes.borrow_and_update().clone() else { continue };
        drop(timeout(SAVE_TIMEOUT, store.save(&instance.name, &key, outcome)).await);
        instance.stopping.run_until_cancelled(sleep(SAVE_INTERVAL)).await;
    }
}
