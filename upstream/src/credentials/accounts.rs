//! Which account goes with an upstream's settings.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use portico_config::{Config, Launch, Remote};
use portico_protocol::{printable, redact::Redactor};
use portico_store::Store;
use tokio_util::task::TaskTracker;

use super::{Account, AccountError};

/// The accounts that are in use, so that all instances of an upstream share one.
pub struct Accounts {
    pub(super) store: Store,
    pub(super) redactor: Arc<Redactor>,
    pub(super) tasks: TaskTracker,
    in_use: Mutex<Vec<Weak<Account>>>,
}

impl Accounts {
    /// The accounts whose sessions are kept in this store.
    pub fn new(store: Store, redactor: Arc<Redactor>) -> Self {
        Self { store, redactor, tasks: TaskTracker::new(), in_use: Mutex::default() }
    }

    /// Waits for the renewals that are under way, so that no new token is lost.
    pub(crate) async fn finish_renewals(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// The account for exactly these settings, if they have `oauth`.
    pub fn of(&self, name: &str, launch: &Launch) -> Option<Arc<Account>> {
        let Launch::Remote(remote @ Remote { oauth: Some(settings), .. }) = launch else { return None };
        let mut in_use = self.in_use.lock();
        in_use.retain(|account| account.strong_count() > 0);
        let mut accounts = in_use.iter().filter_map(Weak::upgrade);
        accounts.find(|account| account.name == name && account.resource.remote == *remote).or_else(|| {
            self.redactor.learn(name, []);
            let account = Arc::new(Account::new(name, remote, settings, self));
            in_use.push(Arc::downgrade(&account));
            Some(account)
        })
    }

    /// The account at one of a configuration's upstreams, or why that upstream has none.
    pub fn named(&self, config: &Config, upstream: &str) -> Result<Arc<Account>, AccountError> {
        let name = printable(upstream, 100);
        let found = config.upstreams.iter().find(|known| known.name == upstream);
        let found =
            found.ok_or_else(|| AccountError(format!("there is no enabled upstream named `{name}`")))?;
        let why = match &found.launch {
            Launch::Remote(_) => "has no `oauth`; add `oauth: {}` to it",
            Launch::Command(_) => "is a command, and OAuth is for one with a `url`",
            Launch::Blocked(why) => &format!("cannot be used: {why}"),
        };
        self.of(upstream, &found.launch).ok_or_else(|| AccountError(format!("upstream `{name}` {why}")))
    }
}
