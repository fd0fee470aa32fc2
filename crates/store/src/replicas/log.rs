//! Entries that every replica gets, even one that starts later or was disconnected, so that none has to ask.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::stream;
use redis::{Script, cmd};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::debug;

use super::{ReplicaError, Replicas, Shared, Topic, envelope::to_json};
use crate::Result;

/// The most entries that wait for the store to come back.
const MAX_UNSENT: usize = 4096;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

static APPEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "
        redis.call('RPUSH', KEYS[1], ARGV[1])
        redis.call('LTRIM', KEYS[1], -ARGV[2], -1)
        redis.call('EXPIRE', KEYS[1], 30 * 24 * 3600)
        ",
    )
});

/// The latest entries of one kind.
pub struct ReplicatedLog<T> {
    replicas: Replicas,
    topic: Topic<T, ()>,
    key: String,
    capacity: usize,
    apply: Box<dyn Fn(T) + Send + Sync>,
    /// Held while the stored log is read, so that no old entry is applied after a new one.
    reading: tokio::sync::Mutex<()>,
    unsent: parking_lot::Mutex<VecDeque<T>>,
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> ReplicatedLog<T> {
    /// Starts to follow a log. `apply` gets each entry as another replica appends it, and all of them in order
    /// whenever this replica connects.
    pub fn start(
        replicas: &Replicas,
        name: &'static str,
        capacity: usize,
        apply: impl Fn(T) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let log = Arc::new(Self {
            replicas: replicas.clone(),
            topic: Topic::new(name),
            key: replicas.0.redis.key(format_args!("board:{name}")),
            capacity,
            apply: Box::new(apply),
            reading: tokio::sync::Mutex::default(),
            unsent: parking_lot::Mutex::default(),
        });
        let served = Arc::clone(&log);
        replicas.serve(&log.topic, move |entry| stream::once(Arc::clone(&served).receive(entry)));
        tokio::spawn(Arc::clone(&log).follow(replicas.0.unread_logs.token()));
        log
    }

    /// Gives an entry to the other replicas, at once or else when the store is back.
    pub async fn append(&self, entry: T) {
        if self.send(&entry).await.is_err() {
            let mut unsent = self.unsent.lock();
            if unsent.len() == MAX_UNSENT {
                unsent.pop_front();
            }
            unsent.push_back(entry);
        }
    }

    async fn send(&self, entry: &T) -> Result<(), ReplicaError> {
        let Shared { redis, pubsub, .. } = &*self.replicas.0;
        let encrypted = pubsub.cipher.encrypt(&self.key, to_json(entry)?.into())?;
        redis.script::<()>(APPEND.key(&self.key).arg(&encrypted[..]).arg(self.capacity)).await?;
        self.replicas.broadcast(&self.topic, entry).await.map(drop)
    }

    async fn receive(self: Arc<Self>, entry: T) {
        let _reading = self.reading.lock().await;
        (self.apply)(entry);
    }

    /// Catches up on every new connection. `unread` is dropped once the first try has ended, however it went.
    async fn follow(self: Arc<Self>, unread: TaskTrackerToken) {
        let redis = &self.replicas.0.redis;
        redis.first_attempt().await;
        let mut unread = redis.is_up().then_some(unread);
        loop {
            redis.connected().await.run_until_cancelled(self.stay_caught_up(unread.take())).await;
        }
    }

    /// This goes on trying, because a command can fail on a connection that stays open.
    async fn stay_caught_up(&self, mut unread: Option<TaskTrackerToken>) {
        let mut is_read = false;
        loop {
            if !is_read || !self.unsent.lock().is_empty() {
                let read = self.catch_up().await;
                is_read = read.inspect_err(|error| debug!("cannot read {}: {error}", self.topic.0)).is_ok();
            }
            drop(unread.take());
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn catch_up(&self) -> Result<()> {
        // Unsent entries are appended before the read, since they are newer than the stored ones.
        let unsent = std::mem::take(&mut *self.unsent.lock());
        for entry in unsent {
            self.append(entry).await;
        }
        let _reading = self.reading.lock().await;
        let Shared { redis, pubsub, .. } = &*self.replicas.0;
        let entries: Vec<Vec<u8>> = redis.command(cmd("LRANGE").arg(&self.key).arg(0).arg(-1)).await?;
        let plain = entries.into_iter().filter_map(|entry| pubsub.cipher.decrypt(&self.key, entry));
        plain.filter_map(|json| serde_json::from_slice(&json).ok()).for_each(&self.apply);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replicas::tests::disconnected;

    #[tokio::test]
    async fn the_latest_4096_entries_wait_for_the_store() {
        let (replicas, _port) = disconnected();
        let log = ReplicatedLog::start(&replicas, "numbers", 10, drop::<u32>);
        for entry in 0..=4096 {
            log.append(entry).await;
        }
        assert!(log.unsent.lock().iter().copied().eq(1..=4096));
    }
}
