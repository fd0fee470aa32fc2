//! What every route shares.

use std::sync::Arc;

use portico_config::Config;
use portico_protocol::{CallService, Caller};
use portico_upstream::Fleet;

use crate::{
    Drain, Signer,
    mcp::{ParkedCalls, Sessions},
    transport::sse::Connections,
};

/// The state behind the routes.
pub struct Gateway {
    pub(crate) config: Arc<Config>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) stack: CallService,
    pub(crate) signer: Signer,
    pub(crate) drain: Drain,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) parked: Arc<ParkedCalls>,
    pub(crate) sse: Connections,
    pub(crate) anonymous: Caller,
}

impl Gateway {
    /// A gateway that lists from `fleet` and sends every call through `stack`.
    pub fn new(config: Arc<Config>, fleet: Arc<Fleet>, stack: CallService, signer: Signer) -> Arc<Self> {
        Arc::new(Self {
            config,
            fleet,
            stack,
            signer,
            drain: Drain::default(),
            sessions: Sessions::start(),
            parked: Arc::default(),
            sse: Connections::default(),
            anonymous: Caller::anonymous(),
        })
    }

    /// The means to shut it down in good order.
    pub fn drain(&self) -> &Drain {
        &self.drain
    }
}
