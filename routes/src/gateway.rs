//! What every route shares.

use std::sync::Arc;

use http::{Extensions, StatusCode};
use metrics_exporter_prometheus::PrometheusHandle;
use portico_config::{Config, Paths};
use portico_protocol::{CallService, Caller, Credential};
use portico_upstream::Fleet;

use crate::{
    Drain, Signer,
    mcp::{ParkedCalls, Sessions},
    transport::{http::Rejection, sse::Connections},
};

/// The state behind the routes.
pub struct Gateway {
    pub(crate) config: Arc<Config>,
    pub(crate) paths: Paths,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) stack: CallService,
    pub(crate) signer: Signer,
    pub(crate) drain: Drain,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) parked: Arc<ParkedCalls>,
    pub(crate) sse: Connections,
    pub(crate) metrics: PrometheusHandle,
    pub(crate) anonymous: Arc<Credential>,
}

impl Gateway {
    /// A gateway that lists from `fleet` and sends every call through `stack`.
    pub fn new(
        config: Arc<Config>,
        fleet: Arc<Fleet>,
        stack: CallService,
        signer: Signer,
        metrics: PrometheusHandle,
    ) -> Arc<Self> {
        Arc::new(Self {
            paths: Paths::of(&config),
            config,
            fleet,
            stack,
            signer,
            drain: Drain::default(),
            sessions: Sessions::start(),
            parked: Arc::default(),
            sse: Connections::default(),
            metrics,
            anonymous: Arc::new(Credential::lasting(Caller::anonymous())),
        })
    }

    /// Who sent a request. One that somehow missed the authentication layer is refused, not taken for `anonymous`.
    pub(crate) fn credential(&self, extensions: &Extensions) -> Result<Arc<Credential>, Rejection> {
        let anonymous = Some(&self.anonymous).filter(|_| !self.config.access.is_required());
        extensions
            .get()
            .or(anonymous)
            .cloned()
            .ok_or_else(|| Rejection::new(StatusCode::UNAUTHORIZED, "A token is needed"))
    }

    /// The means to shut it down in good order.
    pub fn drain(&self) -> &Drain {
        &self.drain
    }
}
