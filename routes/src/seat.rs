//! What the routes ask of the listener's cap on connections.

use portico_protocol::{Caller, LimitExceeded};

/// A request's extension, as an `Arc<dyn ConnectionPermit>`. Only the routes know whose a request is.
pub trait ConnectionPermit: Send + Sync {
    /// Counts the request's connection as this caller's, unless there are too many.
    fn take(&self, caller: &Caller) -> Result<(), LimitExceeded>;
}
