//! Which account goes with an upstream's settings.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use portico_config::{Launch, Remote};
use portico_protocol::{printable, redact::Redactor};
use portico_store::Store;
use tokio_util::task::TaskTracker;

use super::{Account, Error};
use crate::Fleet;

/// The accounts that are in use, so that all instances of an upstream share one.
pub struct Accounts {
    pub(super) store: Store,
    pub(super) redactor: Arc<Redactor>,
    pub(super) tasks: TaskTracker,
    open: Mutex<Vec<Weak<Account>>>,
}

impl Accounts {
    pub fn new(store: Store, redactor: Arc<Redactor>, tasks: TaskTracker) -> Self {
        Self { store, redactor, tasks, open: Mutex::default() }
    }

    /// The account for exactly these settings, if they have `oauth`.
    pub fn of(&self, name: &str, launch: &Launch) -> Option<Arc<Account>> {
        let Launch::Remote(remote @ Remote { oauth: Some(settings), .. }) = launch else { return None };
        let mut open = self.open.lock();
        open.retain(|account| account.strong_count() > 0);
        let known =
            open.iter().filter_map(Weak::upgrade).find(|open| open.name == name && open.remote == *remote);
        Some(known.unwrap_or_else(|| {
            self.redactor.learn(name, []);
            let account = Arc::new(Account::new(name, remote, settings, self));
            open.push(Arc::downgrade(&account));
            account
        }))
    }
}

impl Fleet {
    /// The account at an upstream that has `oauth`. The fleet need not have been started.
    pub fn account(&self, upstream: &str) -> Result<Arc<Account>, Error> {
        let (config, name) = (self.config(), printable(upstream, 100));
        let found = config.upstreams.iter().find(|known| known.name == upstream);
        let launch =
            &found.ok_or_else(|| Error(format!("there is no enabled upstream named `{name}`")))?.launch;
        self.accounts.of(upstream, launch).ok_or_else(|| {
            Error(match launch {
                Launch::Remote(_) => format!("upstream `{name}` has no `oauth`; add `oauth: {{}}` to it"),
                Launch::Command(_) => {
                    format!("upstream `{name}` is a command, and OAuth is for one with a `url`")
                }
                Launch::Blocked(why) => format!("upstream `{name}` cannot be used: {why}"),
            })
        })
    }
}
