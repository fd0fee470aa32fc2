//! What SQLite and Redis both provide: named tables of bytes, which change only by compare-and-swap.

use std::{sync::Arc, time::SystemTime};

use crate::Result;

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
    /// Every key with its value, in no order.
    async fn list(&self, table: &'static str) -> Result<Vec<(String, Vec<u8>)>>;
    async fn count(&self, table: &'static str) -> Result<usize>;
}
