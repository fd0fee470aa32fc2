//! Reading many replies from one HTTP upstream at once, in bounded memory.
//!
//! Large replies take turns. One whose turn has not come is left unread in its socket.

use std::sync::Arc;

use portico_protocol::{Caller, framing::Frame};
use portico_runtime::{Budget, Quota, in_own_task};
use tokio::sync::Semaphore;

use super::TransportError;

/// The most bytes that partly read replies may hold together, apart from the one that is exempt.
const MAX_PARTIAL_BYTES: usize = 32 << 20;

pub trait FrameReader: Send + 'static {
    /// Takes in at most one more chunk.
    fn advance(&mut self) -> impl Future<Output = Result<ReadStep, TransportError>> + Send;

    /// How many bytes it holds of an unfinished frame.
    fn gathered(&self) -> usize;
}

pub enum ReadStep {
    More,
    /// A frame is complete, or with `None` the body has ended.
    Done(Option<Frame>),
}

type NextFrame = Result<Option<Frame>, TransportError>;

pub struct ReplyLimiter {
    partial_bytes: Semaphore,
    /// Lets one reply exceed the limit when partial replies fill it, or none could finish.
    exemption: Semaphore,
    replies: Arc<Quota>,
}

impl ReplyLimiter {
    pub fn new(replies: Arc<Quota>) -> Arc<Self> {
        let partial_bytes = Semaphore::new(MAX_PARTIAL_BYTES);
        Arc::new(Self { partial_bytes, exemption: Semaphore::new(1), replies })
    }

    /// Gives the reader back with its next frame. A large frame is charged to the caller, if there is one.
    pub async fn next<S: FrameReader>(
        self: &Arc<Self>,
        mut reader: S,
        caller: Option<&Caller>,
    ) -> (S, NextFrame) {
        while reader.gathered() <= Budget::SMALL {
            match reader.advance().await {
                Ok(ReadStep::More) => {}
                Ok(ReadStep::Done(frame)) => return (reader, self.charge(frame, caller).await),
                Err(error) => return (reader, Err(error)),
            }
        }
        let limiter = Arc::clone(self);
        let caller = caller.cloned();
        // The task keeps reading even if nobody polls the call. The box keeps the futures of small replies small.
        Box::pin(in_own_task(async move {
            let frame = limiter.read_large(&mut reader, caller.as_ref()).await;
            (reader, frame)
        }))
        .await
    }

    async fn read_large(&self, reader: &mut impl FrameReader, caller: Option<&Caller>) -> NextFrame {
        let mut permits = Vec::new();
        let mut covered = 0;
        let mut exemption = None;
        loop {
            if exemption.is_none() && reader.gathered() > covered {
                // The steps grow, so that a body of tiny chunks takes few permits.
                let more = (reader.gathered() - covered).max(covered / 4).min(MAX_PARTIAL_BYTES);
                tokio::select! {
                    biased;
                    permit = self.partial_bytes.acquire_many(more as u32) => permits.extend(permit),
                    permit = self.exemption.acquire() => exemption = permit.ok(),
                }
                covered += more;
            }
            if let ReadStep::Done(frame) = reader.advance().await? {
                return self.charge(frame, caller).await;
            }
        }
    }

    async fn charge(&self, frame: Option<Frame>, caller: Option<&Caller>) -> NextFrame {
        match (frame, caller) {
            (Some(Frame::Whole(bytes)), Some(caller)) if bytes.len() > Budget::SMALL => {
                let charge = Box::pin(self.replies.wait_for(caller, bytes.len())).await;
                Ok(Some(Frame::Whole(bytes.with_charge(charge.map_err(|_| TransportError::buffer_full())?))))
            }
            (frame, _) => Ok(frame),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
        time::Duration,
    };

    use futures_util::{FutureExt, future::join_all};

    use super::*;

    const CHUNK: usize = 256 << 10;
    const SIZE: usize = 10 << 20;

    /// Stands for a reply of `SIZE` bytes, and counts what it would hold.
    struct Counted {
        gathered: usize,
        total_and_peak: Arc<[AtomicUsize; 2]>,
    }

    impl FrameReader for Counted {
        async fn advance(&mut self) -> Result<ReadStep, TransportError> {
            tokio::time::sleep(Duration::from_millis(1)).await;
            let [total, peak] = &*self.total_and_peak;
            if self.gathered == SIZE {
                total.fetch_sub(SIZE, Relaxed);
                return Ok(ReadStep::Done(None));
            }
            self.gathered += CHUNK;
            peak.fetch_max(total.fetch_add(CHUNK, Relaxed) + CHUNK, Relaxed);
            Ok(ReadStep::More)
        }

        fn gathered(&self) -> usize {
            self.gathered
        }
    }

    #[tokio::test(start_paused = true)]
    async fn large_replies_all_arrive_in_bounded_memory_even_past_calls_that_nobody_polls() {
        let limiter = ReplyLimiter::new(Quota::new("cap", 1));
        let counts = Arc::<[AtomicUsize; 2]>::default();
        let read = |gathered| limiter.next(Counted { gathered, total_and_peak: Arc::clone(&counts) }, None);
        let mut unpolled: Vec<_> = (0..20).map(|_| Box::pin(read(CHUNK))).collect();
        counts[0].store(20 * CHUNK, Relaxed);
        assert!(unpolled.iter_mut().all(|read| read.now_or_never().is_none()));

        let all = tokio::time::timeout(Duration::from_secs(60), join_all((0..20).map(|_| read(0))));
        assert!(all.await.unwrap().iter().all(|(reader, _)| reader.gathered == SIZE));
        assert!(counts[1].load(Relaxed) <= MAX_PARTIAL_BYTES + SIZE + 40 * CHUNK, "{counts:?}");
    }
}
