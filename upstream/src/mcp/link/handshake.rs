//! The first exchange on a link, in either era.

use std::{sync::Arc, time::Duration};

use portico_protocol::{
    CallError, Era, FailureReason, Json, Message, Object, Outcome, Revision, code, meta, printable,
};

use super::{Link, Outgoing, Server};
use crate::transport::{Transport, TransportError};

/// How long a child may stay silent on `server/discover` before it is also sent `initialize`.
const PATIENCE: Duration = Duration::from_secs(1);

/// How the handshake with a child that should be spoken to in the modern era came out.
pub enum Probe {
    Settled(Server),
    /// Only a fresh process can be spoken to in this era.
    Respawn(Era),
}

impl Link {
    pub(super) async fn greet(self: &Arc<Self>, era: Era) -> Result<Server, CallError> {
        let (method, result) = match era {
            Era::Modern => {
                let discover = Outgoing::own(era, "server/discover", Object::new());
                ("server/discover", self.request(discover)?.outcome().await?)
            }
            Era::Legacy => ("initialize", self.initialize().await?),
        };
        let offered: Vec<String> = match era {
            Era::Modern => result.get("supportedVersions").and_then(Json::read).unwrap_or_default(),
            Era::Legacy => result.get("protocolVersion").and_then(Json::read).into_iter().collect(),
        };
        let revision = offered
            .iter()
            .filter_map(|name| Revision::parse(name))
            .find(|revision| revision.era() == era)
            .ok_or_else(|| {
                let detail = format!(
                    "answered {method} with no revision that the gateway speaks ({})",
                    printable(&offered.join(", "), 100)
                );
                self.failure(TransportError::unsent(FailureReason::BadResponse, detail))
            })?;
        Ok(Server {
            revision,
            capabilities: result.object("capabilities").unwrap_or_default(),
            instructions: result
                .string("instructions")
                .map(|text| text.trim().to_owned())
                .filter(|text| !text.is_empty()),
        })
    }

    /// Old versions of the Java SDK reject capabilities that have members which they do not know, such as
    /// `elicitation.form`. So a server that refuses the full offer gets the basic one.
    async fn initialize(self: &Arc<Self>) -> Outcome {
        let (full, basic) = (self.context.offer.to_json(), self.context.offer.to_basic_json());
        if self.context.stderr.rejected_member.is_cancelled() || full == basic {
            return self.initialize_with(basic).await;
        }
        match self.initialize_with(full).await {
            Err(refusal) if may_be_about_capabilities(&refusal) && !self.is_closed() => {
                let result = self.initialize_with(basic).await.map_err(|_| refusal)?;
                tracing::info!(upstream = %self.context.upstream, "it refused the full client capabilities, and took the basic ones");
                Ok(result)
            }
            outcome => outcome,
        }
    }

    async fn initialize_with(self: &Arc<Self>, capabilities: Json) -> Outcome {
        let params = Object::new()
            .with("protocolVersion", Revision::LAST_LEGACY.name())
            .with("capabilities", capabilities)
            .with("clientInfo", meta::IDENTITY);
        self.request(Outgoing::own(Era::Legacy, "initialize", params))?.outcome().await
    }

    /// Tries `initialize`, and the modern era only if that is refused.
    pub(super) async fn greet_legacy_first(self: &Arc<Self>) -> Result<Server, CallError> {
        match self.greet(Era::Legacy).await {
            Err(refusal) if !self.is_closed() => self.greet(Era::Modern).await.map_err(|_| refusal),
            outcome => outcome,
        }
    }

    /// Tries `server/discover`. Old servers refuse it, ignore it or exit, and a slow start looks like
    /// the second.
    pub(super) async fn greet_modern_first(self: &Arc<Self>) -> Result<Probe, CallError> {
        let mut discover = std::pin::pin!(self.greet(Era::Modern));
        let legacy = match tokio::time::timeout(PATIENCE, &mut discover).await {
            Ok(Ok(server)) => return Ok(Probe::Settled(server)),
            Ok(Err(_)) => self.greet(Era::Legacy).await,
            Err(_) => {
                let mut initialize = std::pin::pin!(self.greet(Era::Legacy));
                tokio::select! {
                    biased;
                    modern = &mut discover => match (modern, initialize.await) {
                        // Having accepted both, it may now be locked to either.
                        (Ok(_), Ok(_)) => return Ok(Probe::Respawn(Era::Modern)),
                        (Ok(server), Err(_)) => Ok(server),
                        (Err(_), legacy) => legacy,
                    },
                    legacy = &mut initialize => match legacy {
                        Err(refusal @ CallError::Upstream(_)) => discover.await.map_err(|_| refusal),
                        legacy => legacy,
                    },
                }
            }
        };
        match legacy {
            Err(_) if self.is_closed() => Ok(Probe::Respawn(Era::Legacy)),
            legacy => legacy.map(Probe::Settled),
        }
    }

    /// Ends the handshake, and starts to listen for what the upstream announces.
    pub(super) async fn establish(self: Arc<Self>, server: Server) -> Result<Arc<Self>, CallError> {
        if let Transport::Streamable(streamable) = &self.wire {
            streamable.speak(server.revision);
        }
        self.server.get_or_init(|| server);
        if self.era() == Era::Legacy {
            let initialized = Message::notification("notifications/initialized", Object::new());
            self.tell(&initialized).await.map_err(|fault| self.failure(fault))?;
        }
        self.listen_for_changes().await;
        Ok(self)
    }
}

/// A passing failure, such as a balancer's 503, must not cost the session its capabilities.
fn may_be_about_capabilities(refusal: &CallError) -> bool {
    match refusal {
        CallError::Upstream(error) => {
            let text = error.members().to_json().text().to_lowercase();
            [code::INVALID_PARAMS, code::INVALID_REQUEST, code::PARSE_ERROR].contains(&error.code())
                || ["form", "elicitation", "capabilit", "internal error"]
                    .iter()
                    .any(|word| text.contains(word))
        }
        CallError::Failed(failure) => {
            ["HTTP 400", "HTTP 422", "HTTP 500"].iter().any(|status| failure.detail.contains(status))
        }
        _ => false,
    }
}
