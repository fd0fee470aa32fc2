//! The secrets that callers have chosen themselves, such as an API key.
//!
//! Each is looked for only in what belongs to its caller. Anybody can call any text their secret, and could otherwise
//! blank that text in other people's results, or in the operator's logs.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
    time::Instant,
};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::{
    recent::RecentSecrets,
    rules::{Matchers, RedactRules},
};

const MAX_PER_CALLER: usize = 256;

#[derive(Default)]
pub struct ChosenSecrets {
    by_caller: RwLock<HashMap<String, OfCaller>>,
    /// Spares every reply the lock, in a gateway where nobody stores a secret.
    is_in_use: AtomicBool,
}

#[derive(Default)]
struct OfCaller {
    secrets: RecentSecrets,
    /// They are built when they are first needed, since most callers are away at any time.
    matchers: std::sync::OnceLock<Option<Arc<Matchers>>>,
}

impl ChosenSecrets {
    pub fn learn<'a>(&self, caller: &str, secrets: impl IntoIterator<Item = &'a str>) {
        self.is_in_use.store(true, Release);
        let mut by_caller = self.by_caller.write();
        let own = by_caller.entry(caller.to_owned()).or_default();
        for secret in secrets {
            if own.secrets.note(secret) {
                own.matchers.take();
            }
        }
        own.secrets.keep_latest(MAX_PER_CALLER);
    }

    pub fn keep_since(&self, time: Instant) {
        self.by_caller.write().retain(|_, own| {
            if !own.secrets.keep_since(time).is_empty() {
                own.matchers.take();
            }
            !own.secrets.is_empty()
        });
    }

    pub fn matchers(&self, caller: &str) -> Option<Arc<Matchers>> {
        if !self.is_in_use.load(Acquire) {
            return None;
        }
        let by_caller = self.by_caller.read();
        let own = by_caller.get(caller)?;
        let build = || {
            let secrets = own.secrets.iter().cloned().collect();
            RedactRules { secrets, in_results: true, ..RedactRules::default() }.build().ok().map(Arc::new)
        };
        own.matchers.get_or_init(build).clone()
    }
}
