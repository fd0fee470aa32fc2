//! One end of a conversation between two replicas, which notices when the other end has gone.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use super::{ReplicaId, Replicas, mail::Word};

const MAX_LINES: usize = 16_384;
/// One word from each replica, when all are told something. Otherwise the two ends take turns.
const MAX_UNREAD: usize = 1024;
const BEAT: Duration = Duration::from_secs(1);

/// Why another replica gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unanswered {
    /// It has stopped, or has lost the store. What it held is most likely no more.
    #[error("the replica that holds it is gone")]
    Gone,
    /// It may still be there.
    #[error("{0}")]
    Unreachable(#[from] crate::Error),
}

impl Unanswered {
    pub(super) fn busy() -> Self {
        crate::Error::new("a replica is too busy to take it, or cannot read it").into()
    }
}

#[derive(Default)]
pub struct Lines(Mutex<HashMap<u64, Inlet>>);

struct Inlet {
    words: mpsc::Sender<Word>,
    heard: Arc<Mutex<Instant>>,
}

impl Lines {
    pub fn deliver(&self, line: u64, word: Word) {
        if let Some(inlet) = self.0.lock().get(&line) {
            *inlet.heard.lock() = Instant::now();
            if !matches!(word, Word::Beat) {
                drop(inlet.words.try_send(word));
            }
        }
    }
}

pub struct Channel {
    replicas: Replicas,
    id: u64,
    /// The other end, or `None` for all replicas.
    other: Option<ReplicaId>,
    words: mpsc::Receiver<Word>,
    heard: Arc<Mutex<Instant>>,
    next_beat: Instant,
    /// Whether the other end has to be told when this one is dropped.
    is_open: bool,
}

impl Channel {
    pub fn new(replicas: &Replicas, id: u64, other: Option<ReplicaId>) -> Result<Self, Unanswered> {
        let ((sender, words), heard) = (mpsc::channel(MAX_UNREAD), Arc::new(Mutex::new(Instant::now())));
        let mut lines = replicas.0.bus.lines.0.lock();
        if lines.len() >= MAX_LINES || lines.contains_key(&id) {
            return Err(Unanswered::busy());
        }
        lines.insert(id, Inlet { words: sender, heard: Arc::clone(&heard) });
        let (next_beat, is_open) = (Instant::now() + BEAT, other.is_some());
        Ok(Self { replicas: replicas.clone(), id, other, words, heard, next_beat, is_open })
    }

    /// Returns how many replicas it went to, which is one at least.
    pub async fn say(&mut self, word: Word) -> Result<usize, Unanswered> {
        match self.replicas.0.mail.send(self.other, self.id, word).await? {
            0 => {
                self.is_open = false;
                Err(Unanswered::Gone)
            }
            receivers => Ok(receivers),
        }
    }

    pub async fn say_last(mut self, word: Word) -> Result<(), Unanswered> {
        self.is_open = false;
        self.say(word).await.map(drop)
    }

    /// The next word, with no look at whether anyone is there.
    pub async fn hear_until(&mut self, deadline: Instant) -> Option<Word> {
        let word = timeout_at(deadline, self.words.recv()).await.ok()??;
        self.is_open &= !matches!(word, Word::End | Word::Refusal);
        Some(word)
    }

    /// The next word. A replica that has died is missed at the next beat, and one that hangs after `silence`.
    /// No word is lost if the future is dropped.
    pub async fn hear(&mut self, silence: Duration) -> Result<Word, Unanswered> {
        loop {
            if let Some(word) = self.hear_until(self.next_beat).await {
                return Ok(word);
            }
            if self.heard.lock().elapsed() > silence {
                return Err(crate::Error::new("the replica that holds it does not answer").into());
            }
            self.next_beat = Instant::now() + BEAT;
            // One that said its last and left at once has still answered.
            if let Err(unanswered) = self.say(Word::Beat).await {
                return self.hear_until(Instant::now() + BEAT / 10).await.ok_or(unanswered);
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.replicas.0.bus.lines.0.lock().remove(&self.id);
        if self.is_open {
            let (replicas, other, id) = (self.replicas.clone(), self.other, self.id);
            self.replicas.run_errand(async move { drop(replicas.0.mail.send(other, id, Word::End).await) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replicas::tests::cut_off;

    #[tokio::test]
    async fn a_line_past_16384_is_refused_until_another_ends() {
        let (replicas, _port) = cut_off();
        let open = |id| Channel::new(&replicas, id, None);
        let mut lines: Vec<_> = (0..16_384).map(|id| open(id).unwrap()).collect();
        assert!(open(16_384).is_err_and(|refusal| refusal.to_string().contains("too busy")));
        lines.pop();
        assert!(open(16_384).is_ok());
    }

    #[tokio::test]
    async fn a_line_keeps_its_first_1024_unread_words() {
        let (replicas, _port) = cut_off();
        let mut line = Channel::new(&replicas, 7, None).unwrap();
        (0..1024).for_each(|_| replicas.0.bus.lines.deliver(7, Word::More));
        replicas.0.bus.lines.deliver(7, Word::End);
        let words: Vec<_> = std::iter::from_fn(|| line.words.try_recv().ok()).collect();
        assert_eq!(words.len(), 1024);
        assert!(words.iter().all(|word| matches!(word, Word::More)));
    }
}
