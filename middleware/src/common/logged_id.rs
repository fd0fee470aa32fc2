//! A request's id, for a layer that logs after it has handed the call on.

use std::fmt;

use portico_protocol::{Call, RequestId};
use tracing::{Level, level_filters::LevelFilter};

/// A copy of a call's request id, which is made only if the debug log is on.
pub struct LoggedId(Option<Box<RequestId>>);

impl LoggedId {
    pub fn of(call: &Call) -> Self {
        Self((Level::DEBUG <= LevelFilter::current()).then(|| call.request_id.clone().into()))
    }
}

impl fmt::Display for LoggedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_deref().map_or("", RequestId::as_str))
    }
}
