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
    open: Mutex<Vec<Weak<Account>>>,
}

impl Accounts {
    /// The accounts whose sessions are kept in this store.
    pub fn new(store: Store, redactor: Arc<Redactor>) -> Self {
        Self { store, redactor, tasks: TaskTracker::new(), open: Mutex::default() }
    }

    /// Waits for the renewals that are under way, so that no new token is lost.
    pub(crate) async fn finish_renewals(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// The account for exactly these settings, if they have `oauth`.
    pub fn of(&self, name: &str, launch: &Launch) -> Option<Arc<Account>> {
        let Launch::Remote(remote @ Remote { oauth: Some(settings), .. }) = launch else { return None };
        let mut open = self.open.lock();
        open.retain(|account| account.strong_count() > 0);
        let known = open
            .iter()
            .filter_map(Weak::upgrade)
            .find(|open| open.name == name && open.resource.remote == *remote);
        Some(known.unwrap_or_else(|| {
            self.redactor.learn(name, []);
            let account = Arc::new(Account::new(name, remote, settings, self));
            open.push(Arc::downgrade(&account));
            account
        }))
    }

    /// The account at one of a configuration's upstreams, or why that upstream has none.
    pub fn named(&self, config: &Config, upstream: &str) -> Result<Arc<Account>, AccountError> {
        let name = printable(upstream, 100);
        let found = config.upstreams.iter().find(|known| known.name == upstream);
        let launch = &found
            .ok_or_else(|| AccountError(format!("there is no enabled upstream named `{name}`")))?
            .launch;
        self.of(upstream, launch).ok_or_else(|| {
            AccountError(match launch {
                Launch::Remote(_) => format!("upstream `{name}` has no `oauth`; add `oauth: {{}}` to it"),
                Launch::Command(_) => {
                    format!("upstream `{name}` is a command, and OAuth is for one with a `url`")
                }
                Launch::Blocked(why) => format!("upstream `{name}` cannot be used: {why}"),
            })
        })
    }
}
