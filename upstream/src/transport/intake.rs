//! Reading many replies from one HTTP upstream at once, in bounded memory.
//!
//! Large replies take turns, and one whose turn has not come waits in the upstream's own socket.

use std::sync::Arc;

use portico_protocol::{Caller, framing::Frame};
use portico_runtime::{Budget, Quota, in_own_task};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::TransportError;

/// The bytes of unfinished replies, but for one that may be of any size.
const ROOM: usize = 32 << 20;

/// A response body on its way to becoming frames.
pub trait Source: Send + 'static {
    /// Takes in at most one more chunk.
    fn advance(&mut self) -> impl Future<Output = Result<Progress, TransportError>> + Send;

    /// The bytes that it holds of an unfinished frame.
    fn gathered(&self) -> usize;
}

pub enum Progress {
    More,
    /// A frame, or the end of the body.
    Done(Option<Frame>),
}

type Taken = Result<Option<Frame>, TransportError>;

pub struct Intake {
    room: Semaphore,
    /// Lets one reply go on when the room is full of halves, none of which could ever finish.
    overdraft: Semaphore,
    replies: Arc<Quota>,
}

impl Intake {
    pub fn new(replies: Arc<Quota>) -> Arc<Self> {
        Arc::new(Self { room: Semaphore::new(ROOM), overdraft: Semaphore::new(1), replies })
    }

    /// The source again, and its next frame. A large one is charged to the caller, if it is for one.
    pub async fn next<S: Source>(self: &Arc<Self>, mut source: S, caller: Option<&Caller>) -> (S, Taken) {
        while source.gathered() <= Budget::SMALL {
            match source.advance().await {
                Ok(Progress::More) => {}
                Ok(Progress::Done(frame)) => return (source, self.charge(frame, caller).await),
                Err(fault) => return (source, Err(fault)),
            }
        }
        let (intake, caller) = (Arc::clone(self), caller.cloned());
        // Boxed, so that the call of a small reply does not carry the room for it.
        Box::pin(in_own_task(async move {
            let taken = intake.in_turn(&mut source, caller.as_ref()).await;
            (source, taken)
        }))
        .await
    }

    async fn in_turn(&self, source: &mut impl Source, caller: Option<&Caller>) -> Taken {
        let (mut held, mut covered, mut overdraft) = (Vec::<SemaphorePermit<'_>>::new(), 0, None);
        loop {
            if overdraft.is_none() && source.gathered() > covered {
                // In steps that grow, so that a body of tiny chunks takes few permits.
                let more = (source.gathered() - covered).max(covered / 4).min(ROOM);
                tokio::select! {
                    biased;
                    permit = self.room.acquire_many(more as u32) => held.extend(permit),
                    permit = self.overdraft.acquire() => overdraft = permit.ok(),
                }
                covered += more;
            }
            if let Progress::Done(frame) = source.advance().await? {
                return self.charge(frame, caller).await;
            }
        }
    }

    async fn charge(&self, frame: Option<Frame>, caller: Option<&Caller>) -> Taken {
        match (frame, caller) {
            (Some(Frame::Whole(bytes)), Some(caller)) if bytes.len() > Budget::SMALL => {
                let charge = Box::pin(self.replies.wait_for(caller, bytes.len())).await;
                Ok(Some(Frame::Whole(bytes.with_charge(charge.map_err(|_| TransportError::no_room())?))))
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

    impl Source for Counted {
        async fn advance(&mut self) -> Result<Progress, TransportError> {
            tokio::time::sleep(Duration::from_millis(1)).await;
            let [total, peak] = &*self.total_and_peak;
            if self.gathered == SIZE {
                total.fetch_sub(SIZE, Relaxed);
                return Ok(Progress::Done(None));
            }
            self.gathered += CHUNK;
            peak.fetch_max(total.fetch_add(CHUNK, Relaxed) + CHUNK, Relaxed);
            Ok(Progress::More)
        }

        fn gathered(&self) -> usize {
            self.gathered
        }
    }

    #[tokio::test(start_paused = true)]
    async fn large_replies_all_arrive_in_bounded_memory_even_past_calls_that_nobody_polls() {
        let (intake, counts) = (Intake::new(Quota::new("cap", 1)), Arc::<[AtomicUsize; 2]>::default());
        let read = |gathered| intake.next(Counted { gathered, total_and_peak: Arc::clone(&counts) }, None);
        let mut unpolled: Vec<_> = (0..20).map(|_| Box::pin(read(CHUNK))).collect();
        counts[0].store(20 * CHUNK, Relaxed);
        assert!(unpolled.iter_mut().all(|read| read.now_or_never().is_none()));

        let all = tokio::time::timeout(Duration::from_secs(60), join_all((0..20).map(|_| read(0))));
        assert!(all.await.unwrap().iter().all(|(source, _)| source.gathered == SIZE));
        assert!(counts[1].load(Relaxed) <= ROOM + SIZE + 40 * CHUNK, "{counts:?}");
    }
}
