//! The first exchange on a link: `initialize` in the legacy era, and `server/discover` in the modern one.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::{Either, select},
};
use http::{HeaderMap, HeaderValue};
use portico_protocol::{
    CallError, Era, FailureReason, Json, Message, Object, Outcome, Revision, code, meta, printable,
};
use tokio::time::{Instant, timeout};

use super::{Exchange, Link, Outgoing, Server};
use crate::{
    mcp::errors,
    transport::{Transport, TransportError},
};

/// How long a child may stay silent on `server/discover` before it is also sent `initialize`.
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(1);

/// What came of trying the modern era first on a child.
pub enum ModernFirst {
    Settled(Server),
    /// Only a fresh process can be spoken to in this era.
    Respawn(Era),
}

pub struct Handshake {
    pub link: Arc<Link>,
    started: Instant,
}

impl Handshake {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, started: Instant::now() }
    }

    pub async fn in_era(&self, era: Era) -> Result<Server, CallError> {
        let (method, result) = match era {
            Era::Modern => ("server/discover", self.request(era, "server/discover", Object::new()).await?),
            Era::Legacy => ("initialize", self.initialize().await?),
        };
        let offered: Vec<String> = match era {
            Era::Modern => result.get("supportedVersions").and_then(Json::read).unwrap_or_default(),
            Era::Legacy => result.get("protocolVersion").and_then(Json::read).into_iter().collect(),
        };
        let mut known = offered.iter().filter_map(|name| Revision::parse(name));
        let Some(revision) = known.find(|revision| revision.era() == era) else {
            let offered = printable(&offered.join(", "), 100).to_string();
            let detail = format!("answered {method} with no revision that the gateway speaks ({offered})");
            return Err(self.link.error(TransportError::unsent(FailureReason::BadResponse, detail)));
        };
        let instructions = result.string("instructions").map(|text| text.trim().to_owned());
        Ok(Server {
            revision,
            capabilities: result.object("capabilities").unwrap_or_default(),
            instructions: instructions.filter(|text| !text.is_empty()),
        })
    }

    async fn request(&self, era: Era, method: &'static str, params: Object) -> Outcome {
        let outcome = Exchange::start(&self.link, Outgoing::own(era, method, params))?.outcome().await;
        outcome.inspect_err(|error| {
            let upstream = &self.link.context.upstream;
            tracing::debug!(%upstream, ?era, outcome = errors::label(error), "a handshake was not accepted");
        })
    }

    /// Old versions of the Java SDK reject capabilities that have members which they do not know, such as
    /// `elicitation.form`. So a server that refuses the full offer gets the basic one.
    async fn initialize(&self) -> Outcome {
        let context = &self.link.context;
        let full = context.offer.to_json();
        let basic = context.offer.to_basic_json();
        if context.stderr.rejected_capabilities.is_cancelled() || full == basic {
            return self.initialize_with(basic).await;
        }
        match self.initialize_with(full).await {
            Err(error) if may_be_about_capabilities(&error) && !self.link.is_closed() => {
                let result = self.initialize_with(basic).await.map_err(|_| error)?;
                tracing::info!(upstream = %context.upstream, "it refused the full client capabilities, and took the basic ones");
                Ok(result)
            }
            outcome => outcome,
        }
    }

    async fn initialize_with(&self, capabilities: Json) -> Outcome {
        let params = Object::new()
            .with("protocolVersion", Revision::LAST_LEGACY.name())
            .with("capabilities", capabilities)
            .with("clientInfo", meta::IDENTITY);
        self.request(Era::Legacy, "initialize", params).await
    }

    /// Tries `initialize`, and the modern era only if that is refused.
    pub async fn legacy_first(&self) -> Result<Server, CallError> {
        match self.in_era(Era::Legacy).await {
            Err(error) if !self.link.is_closed() => self.in_era(Era::Modern).await.map_err(|_| error),
            outcome => outcome,
        }
    }

    /// Tries `server/discover` first. A legacy server refuses it, exits or ignores it, and one that ignores it cannot
    /// be told from one that starts slowly.
    pub async fn modern_first(&self) -> Result<ModernFirst, CallError> {
        let mut discover = pin!(self.in_era(Era::Modern));
        let initialize = pin!(self.in_era(Era::Legacy));
        let outcome = match timeout(DISCOVER_TIMEOUT, &mut discover).await {
            Ok(Ok(server)) => Ok(server),
            Ok(Err(_)) => initialize.await,
            Err(_) => match select(discover, initialize).await {
                Either::Left((modern, initialize)) => match (modern, initialize.await) {
                    // Having accepted both, the server may be locked to either.
                    (Ok(_), Ok(_)) => return Ok(ModernFirst::Respawn(Era::Modern)),
                    (modern, legacy) => modern.or(legacy),
                },
                Either::Right((Err(error @ CallError::Upstream(_)), discover)) => {
                    discover.await.or(Err(error))
                }
                Either::Right((legacy, _)) => legacy,
            },
        };
        match outcome {
            Err(_) if self.link.is_closed() => Ok(ModernFirst::Respawn(Era::Legacy)),
            outcome => outcome.map(ModernFirst::Settled),
        }
    }

    /// Ends the handshake, and starts to listen for what the upstream announces.
    pub async fn finish(&self, server: Server) -> Result<Arc<Link>, CallError> {
        let link = &self.link;
        if let Transport::Streamable(streamable) = &link.transport {
            streamable.revision.get_or_init(|| HeaderValue::from_static(server.revision.name()));
        }
        let revision = link.server.get_or_init(|| server).revision;
        if revision.era() == Era::Legacy {
            let initialized = Message::notification("notifications/initialized", Object::new());
            let sending = link.transport.send(&initialized, HeaderMap::new(), None);
            // No request may overtake the notification, so the handshake waits until the upstream has it.
            if let Some(mut delivery) = sending.map_err(|error| link.error(error))? {
                delivery.next().await.transpose().map_err(|error| link.error(error))?;
            }
        }
        link.listen().await;
        tracing::debug!(
            upstream = %link.context.upstream, era = ?revision.era(), %revision, duration = ?self.started.elapsed(),
            "the handshake is done"
        );
        Ok(Arc::clone(link))
    }
}

/// A passing failure, such as a balancer's 503, must not cost the session its capabilities.
fn may_be_about_capabilities(error: &CallError) -> bool {
    match error {
        // SDKs agree on no code for this, so the upstream's own words are all that there is to go by.
        CallError::Upstream(error) => {
            let text = error.members().to_json().text().to_lowercase();
            let words = ["form", "elicitation", "capabilit", "internal error"];
            [code::INVALID_PARAMS, code::INVALID_REQUEST, code::PARSE_ERROR].contains(&error.code())
                || words.iter().any(|word| text.contains(word))
        }
        CallError::Failed(failure) => {
            let status = TransportError::status_of(failure);
            status.is_some_and(|status| matches!(status.as_u16(), 400 | 422 | 500))
        }
        _ => false,
    }
}
