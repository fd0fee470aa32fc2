//! Which names the other replicas may hold, so that the store is not asked about a name that nobody has claimed.
//!
//! A replica reads all claims whenever it connects, and hears of each later one. It does not hear of their end.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
    time::Duration,
};

use parking_lot::Mutex;
use redis::Script;
use tokio::{sync::Notify, time::sleep};

use super::{
    Replicas,
    claims::{holder_script, invocation},
};

/// The claims are read anew once the set has this many names more than at the last reading.
const MAX_ADDED: usize = 65_536;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

static READ_ALL: LazyLock<Script> = LazyLock::new(|| {
    holder_script(
        "
        local names = {}
        for _, id in ipairs(others) do
            local records = redis.call('HGETALL', claims(id))
            for at = 1, #records, 2 do table.insert(names, records[at]) end
        end
        return names
        ",
    )
});

#[derive(Default)]
pub struct ClaimedNames {
    known: Mutex<Known>,
    hasher: RandomState,
    overgrown: Notify,
}

#[derive(Default)]
struct Known {
    hashes: HashSet<u64>,
    /// How many there were after the last reading, or `None` while some may be missing.
    read: Option<usize>,
}

impl ClaimedNames {
    pub fn may_have(&self, name: &str) -> bool {
        let known = self.known.lock();
        known.read.is_none() || known.hashes.contains(&self.hasher.hash_one(name))
    }

    pub fn add(&self, names: &[String]) {
        let mut known = self.known.lock();
        if known.hashes.len() < known.read.map_or(usize::MAX, |read| read + MAX_ADDED) {
            known.hashes.extend(names.iter().map(|name| self.hasher.hash_one(name.as_str())));
        } else {
            *known = Known::default();
            self.overgrown.notify_one();
        }
    }

    async fn read_until_overgrown(&self, replicas: &Replicas) {
        let Ok(names) = replicas.0.redis.script::<Vec<String>>(&invocation(replicas, &READ_ALL)).await else {
            *self.known.lock() = Known::default();
            return sleep(RETRY_INTERVAL).await;
        };
        self.add(&names);
        self.known.lock().read = Some(names.len());
        self.overgrown.notified().await;
    }
}

pub async fn follow_claims(replicas: Replicas) {
    let claimed = &replicas.0.claimed;
    loop {
        let lost = replicas.0.redis.connected().await;
        // A replica that has yet to find the store again would be taken for gone.
        replicas.0.redis.recovered().await;
        while lost.run_until_cancelled(claimed.read_until_overgrown(&replicas)).await.is_some() {}
        *claimed.known.lock() = Known::default();
    }
}
