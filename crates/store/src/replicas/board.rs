//! Notes that every replica gets, also one that starts later or was cut off, so that none has to ask.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::stream;
use redis::{Script, cmd};
use serde::{Serialize, de::DeserializeOwned};

use super::{Replicas, Topic};
use crate::Result;

/// The most notes that wait for the store to come back.
const MAX_UNSENT: usize = 4096;
const RETRY: Duration = Duration::from_secs(1);

static PIN: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "
        redis.call('RPUSH', KEYS[1], ARGV[1])
        redis.call('LTRIM', KEYS[1], -ARGV[2], -1)
        redis.call('EXPIRE', KEYS[1], 30 * 24 * 3600)
        ",
    )
});

/// The latest notes of one kind.
pub struct ReplicatedLog<T> {
    replicas: Replicas,
    topic: Topic<T, ()>,
    key: String,
    capacity: usize,
    take: Box<dyn Fn(T) + Send + Sync>,
    /// Held while the board is read, so that no old note is taken after a new one.
    reading: tokio::sync::Mutex<()>,
    unsent: parking_lot::Mutex<VecDeque<T>>,
}

impl Replicas {
    /// A board whose notes are given to `take`: each as another replica pins it, and all of them in order
    /// whenever this one connects.
    pub fn board<T: Serialize + DeserializeOwned + Send + Sync + 'static>(
        &self,
        name: &'static str,
        capacity: usize,
        take: impl Fn(T) + Send + Sync + 'static,
    ) -> Arc<ReplicatedLog<T>> {
        let board = Arc::new(ReplicatedLog {
            replicas: self.clone(),
            topic: Topic::new(name),
            key: self.0.link.key(format_args!("board:{name}")),
            capacity,
            take: Box::new(take),
            reading: tokio::sync::Mutex::default(),
            unsent: parking_lot::Mutex::default(),
        });
        let (served, followed, unread) = (Arc::clone(&board), Arc::clone(&board), self.0.unread.token());
        self.serve(&board.topic, move |note| {
            let board = Arc::clone(&served);
            stream::once(async move {
                let _reading = board.reading.lock().await;
                (board.take)(note);
            })
        });
        tokio::spawn(async move {
            let link = &followed.replicas.0.link;
            link.tried().await;
            let mut unread = link.is_up().then_some(unread);
            loop {
                let lost = link.connected().await;
                let following = async {
                    // A command can fail on a connection that lives on.
                    let mut is_read = false;
                    loop {
                        if !is_read || !followed.unsent.lock().is_empty() {
                            let read = followed.catch_up().await;
                            is_read = read
                                .inspect_err(|error| tracing::debug!("cannot read the board {name}: {error}"))
                                .is_ok();
                        }
                        drop(unread.take());
                        tokio::time::sleep(RETRY).await;
                    }
                };
                lost.run_until_cancelled(following).await;
                drop(unread.take());
            }
        });
        board
    }
}

impl<T: Serialize + DeserializeOwned> ReplicatedLog<T> {
    /// Gives a note to the other replicas, at once or else when the store is back.
    pub async fn pin(&self, note: T) {
        if self.send(&note).await.is_err() {
            let mut unsent = self.unsent.lock();
            if unsent.len() == MAX_UNSENT {
                unsent.pop_front();
            }
            unsent.push_back(note);
        }
    }

    async fn send(&self, note: &T) -> Result<(), super::Unanswered> {
        let sealed = self.replicas.0.mail.close(&self.key, note)?;
        self.replicas.0.link.script::<()>(PIN.key(&self.key).arg(&sealed[..]).arg(self.capacity)).await?;
        self.replicas.tell(&self.topic, note).await.map(drop)
    }

    async fn catch_up(&self) -> Result<()> {
        // First, since they are newer than what the board has.
        let unsent = std::mem::take(&mut *self.unsent.lock());
        for note in unsent {
            self.pin(note).await;
        }
        let _reading = self.reading.lock().await;
        let notes: Vec<Vec<u8>> =
            self.replicas.0.link.command(cmd("LRANGE").arg(&self.key).arg(0).arg(-1)).await?;
        let opened = notes.into_iter().filter_map(|sealed| self.replicas.0.mail.open(&self.key, sealed));
        opened.filter_map(|json| serde_json::from_str(&json).ok()).for_each(&self.take);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::replicas::tests::cut_off;

    #[tokio::test]
    async fn the_latest_4096_notes_wait_for_the_store() {
        let (replicas, _port) = cut_off();
        let board = replicas.board("numbers", 10, drop::<u32>);
        for note in 0..=4096 {
            board.pin(note).await;
        }
        assert!(board.unsent.lock().iter().copied().eq(1..=4096));
    }
}
