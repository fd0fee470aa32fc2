//! The `relay_headers` that differ from caller to caller.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::BoxFuture;
use http::HeaderMap;
use portico_config::{Config, UpstreamConfig};
use portico_protocol::{CallError, Caller, ListKind};

use crate::{credentials::Accounts, refusals};

/// Fills in each caller's own `relay_headers`, under one configuration.
pub struct RelayHeaders {
    upstreams: HashMap<String, Arc<UpstreamConfig>>,
    accounts: Arc<Accounts>,
}

impl RelayHeaders {
    /// For the relays of this configuration.
    pub fn new(config: &Config, accounts: Arc<Accounts>) -> Arc<Self> {
        let relayed = config.upstreams.iter().filter(|upstream| upstream.relay.is_some());
        let upstreams = relayed.map(|upstream| (upstream.name.clone(), Arc::clone(upstream))).collect();
        Arc::new(Self { upstreams, accounts })
    }

    /// The headers for one exchange, or the refusal that says what the caller lacks.
    pub fn fill(
        self: &Arc<Self>,
        upstream: &Arc<str>,
        caller: &Caller,
    ) -> BoxFuture<'static, Result<HeaderMap, CallError>> {
        Box::pin(Arc::clone(self).filled(Arc::clone(upstream), caller.clone()))
    }

    async fn filled(self: Arc<Self>, name: Arc<str>, caller: Caller) -> Result<HeaderMap, CallError> {
        let found =
            self.upstreams.get(&*name).and_then(|upstream| Some((upstream, upstream.relay.as_ref()?)));
        let (upstream, relay) = found.ok_or_else(|| CallError::unknown(ListKind::Resources, ""))?;
        if relay.caller_headers.secrets().next().is_some() {
            self.accounts.loaded().await;
        }
        let secrets = self.accounts.secrets(upstream, &caller);
        self.accounts.signer().fill(&relay.caller_headers, &caller, &secrets).map_err(|error| {
            tracing::debug!(upstream = %name, %caller, "the relay's headers cannot be filled in: {error}");
            // While the store cannot be read, a caller must not be told to store a key again.
            match error.secret().and(self.accounts.check_loaded().err()) {
                Some(unread) => refusals::missing_credentials(&name, unread),
                None => refusals::unfilled(&name, error),
            }
        })
    }
}
