//! Calling one stack from many threads.
//!
//! A service is called through `&mut`, so the usual way is to clone it for each request. That updates a reference
//! count for every layer's state, on cache lines that all threads then contend for.
//!
//! ```
//! use futures_util::FutureExt;
//! use portico_runtime::PerThread;
//!
//! let doubling = PerThread::new(tower::service_fn(async |number: u8| Ok::<_, ()>(2 * number)));
//! assert_eq!(doubling.call(4).now_or_never(), Some(Ok(8)));
//! ```

use std::cell::RefCell;

use futures_util::{
    FutureExt,
    future::{BoxFuture, Either},
};
use thread_local::ThreadLocal;
use tower::{Service, ServiceExt};

/// The future of [`PerThread::call`].
pub type PerThreadFuture<S, R> = Either<
    <S as Service<R>>::Future,
    BoxFuture<'static, Result<<S as Service<R>>::Response, <S as Service<R>>::Error>>,
>;

/// A service of which each thread keeps a clone.
pub struct PerThread<S: Send> {
    original: S,
    clones: ThreadLocal<RefCell<S>>,
}

impl<S: Clone + Send + 'static> PerThread<S> {
    /// Shares this service.
    pub fn new(original: S) -> Self {
        Self { original, clones: ThreadLocal::new() }
    }

    /// Calls this thread's clone. If that is in use or not ready, the request gets a new clone and waits for it.
    pub fn call<R: Send + 'static>(&self, request: R) -> PerThreadFuture<S, R>
    where
        S: Service<R, Future: Send>,
    {
        if let Ok(mut own) = self.clones.get_or(|| RefCell::new(self.original.clone())).try_borrow_mut()
            && let Some(Ok(own)) = own.ready().now_or_never()
        {
            return Either::Left(own.call(request));
        }
        Either::Right(self.original.clone().oneshot(request).boxed())
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::{Ready, ready},
        sync::{
            Arc,
            atomic::{AtomicBool, Ordering::Relaxed},
        },
        task::{Context, Poll},
    };

    use super::*;

    /// Answers with how often this very clone has been called.
    #[derive(Clone, Default)]
    struct Counting {
        is_busy: Arc<AtomicBool>,
        calls: usize,
    }

    impl Service<()> for Counting {
        type Response = usize;
        type Error = ();
        type Future = Ready<Result<usize, ()>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ()>> {
            if self.is_busy.load(Relaxed) { Poll::Pending } else { Poll::Ready(Ok(())) }
        }

        fn call(&mut self, (): ()) -> Self::Future {
            self.calls += 1;
            ready(Ok(self.calls))
        }
    }

    #[test]
    fn each_thread_keeps_calling_its_own_clone() {
        let service = PerThread::new(Counting::default());
        let call = || service.call(()).now_or_never().unwrap().unwrap();
        assert_eq!([call(), call()], [1, 2]);
        assert_eq!(std::thread::scope(|scope| scope.spawn(call).join().unwrap()), 1);
        assert_eq!(call(), 3);
    }

    #[test]
    fn a_request_waits_until_the_service_is_ready() {
        let service = PerThread::new(Counting { is_busy: Arc::new(true.into()), calls: 0 });
        let mut response = service.call(());
        assert_eq!((&mut response).now_or_never(), None);
        service.original.is_busy.store(false, Relaxed);
        assert_eq!(response.now_or_never(), Some(Ok(1)));
    }
}
