//! What SQLite and Redis both provide: named tables of bytes, which change only by compare-and-swap.

use std::{sync::Arc, time::SystemTime};

use futures_util::{TryStreamExt, stream};

use crate::Result;

/// How many swaps are under way at once when a backend inserts records one by one.
const CONCURRENT_INSERTS: usize = 64;

/// A backend that could not be set up fails only the operations that need it.
pub type SharedBackend = Result<Arc<dyn Backend>>;

/// A change that is made only if the key still has the `expected` value. `None` stands for no value.
pub struct Swap {
    pub expected: Option<Vec<u8>>,
    pub new: Option<Vec<u8>>,
    /// From this time on, the new value counts as removed.
    pub expires: Option<SystemTime>,
}

/// Where the bytes are kept. A change that has been confirmed survives the end of the process.
#[async_trait::async_trait]
pub trait Backend: Send + Sync {
    async fn get(&self, table: &'static str, key: &str) -> Result<Option<Vec<u8>>>;
    /// Returns whether the key had the expected value, and so was changed.
    async fn swap(&self, table: &'static str, key: &str, swap: Swap) -> Result<bool>;
    /// Sets each of these keys that has no value. If it fails, it may have set some.
    async fn insert_all(
        &self,
        table: &'static str,
        records: Vec<(String, Vec<u8>)>,
        expires: SystemTime,
    ) -> Result<()> {
        let insert = |(key, value): (String, Vec<u8>)| async move {
            self.swap(table, &key, Swap { expected: None, new: Some(value), expires: Some(expires) })
                .await
                .map(drop)
        };
        stream::iter(records.into_iter().map(Ok)).try_for_each_concurrent(CONCURRENT_INSERTS, insert).await
    }
    /// Every key with its value, in no order.
    async fn list(&self, table: &'static str) -> Result<Vec<(String, Vec<u8>)>>;
    async fn count(&self, table: &'static str) -> Result<usize>;
}
