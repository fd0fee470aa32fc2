//! Waiting for a limit, with callers taking turns.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use dashmap::DashMap;
use portico_protocol::Caller;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

/// The most calls of one caller that wait for one limit.
const MAX_WAITING: usize = 1024;

/// A queue in which each caller holds one place however many calls it has, so a flood delays another
/// caller by one call and no more.
#[derive(Debug, Default)]
pub struct Queue {
    waiting: AtomicUsize,
    places: PerCaller<Mutex<()>>,
    front: Mutex<()>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.waiting.load(Relaxed) == 0
    }

    /// Whether a new call of this caller would be the first in line.
    pub fn is_clear_for(&self, caller: &Caller, is_common: bool) -> bool {
        self.is_empty() || !is_common && !self.places.0.contains_key(caller)
    }

    /// Runs `pass` when it is this call's turn. Callers wait for each other only if the gate `is_common` to them.
    pub async fn wait<T>(
        &self,
        caller: &Caller,
        is_common: bool,
        deadline: Instant,
        pass: impl Future<Output = T>,
    ) -> Option<T> {
        struct Counted<'a>(&'a AtomicUsize);

        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        let place = self.places.get(caller, Mutex::default);
        if place.holders() > MAX_WAITING {
            return None;
        }
        self.waiting.fetch_add(1, Relaxed);
        let _counted = Counted(&self.waiting);
        let turn = async {
            let _place = place.lock().await;
            let _front = if is_common { Some(self.front.lock().await) } else { None };
            pass.await
        };
        timeout_at(deadline, turn).await.ok()
    }
}

/// A value for each caller, which exists only while someone holds it.
#[derive(Debug)]
pub struct PerCaller<T>(Arc<DashMap<Caller, Arc<T>>>);

impl<T> Default for PerCaller<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> PerCaller<T> {
    pub fn get(&self, caller: &Caller, new: impl FnOnce() -> T) -> Held<T> {
        let value = Arc::clone(&self.0.entry(caller.clone()).or_insert_with(|| Arc::new(new())));
        Held { value, _release: Release(Arc::clone(&self.0), caller.clone()) }
    }
}

pub struct Held<T> {
    // Dropped in this order, so that the release finds the value unheld.
    value: Arc<T>,
    _release: Release<T>,
}

struct Release<T>(Arc<DashMap<Caller, Arc<T>>>, Caller);

impl<T> Drop for Release<T> {
    fn drop(&mut self) {
        self.0.remove_if(&self.1, |_, value| Arc::strong_count(value) == 1);
    }
}

impl<T> Held<T> {
    fn holders(&self) -> usize {
        Arc::strong_count(&self.value) - 1
    }
}

impl<T> Deref for Held<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_callers_value_goes_with_its_last_holder() {
        let (values, ada) = (PerCaller::default(), Caller::new("ada"));
        let (first, second) = (values.get(&ada, || 1), values.get(&ada, || 2));
        assert_eq!((**second, first.holders()), (1, 2));
        drop((first, second));
        assert!(values.0.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_with_1024_calls_waiting_is_refused_another_and_others_are_not() {
        let (queue, ada, bob) = (Queue::default(), Caller::new("ada"), Caller::new("bob"));
        let deadline = Instant::now() + Duration::from_secs(1);
        let wait = |caller| Box::pin(queue.wait(caller, true, deadline, pending::<()>()));
        let mut waiting: Vec<_> = (0..1024).map(|_| wait(&ada)).collect();
        assert!(waiting.iter_mut().all(|call| call.now_or_never().is_none()));
        assert_eq!(wait(&ada).now_or_never(), Some(None));
        assert_eq!(wait(&bob).now_or_never(), None);
        waiting.pop();
        assert_eq!(wait(&ada).now_or_never(), None);
    }
}
