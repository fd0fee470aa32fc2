//! The first exchange on a link, in either era.

use std::{sync::Arc, time::Duration};

use portico_protocol::{CallError, Era, Json, Message, Object, Reason, Revision, meta, printable};

use super::{Link, Outgoing, Server};
use crate::wire::{Fault, Wire};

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
        let (method, params) = match era {
            Era::Modern => ("server/discover", Object::new()),
            Era::Legacy => (
                "initialize",
                Object::new()
                    .with("protocolVersion", Revision::LAST_LEGACY.name())
                    .with("capabilities", self.context.offer.to_json())
                    .with("clientInfo", meta::IDENTITY),
            ),
        };
        let result = self.request(Outgoing::own(era, method, params))?.outcome().await?;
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
                self.failure(Fault::unsent(Reason::BadResponse, detail))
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
        if let Wire::Streamable(streamable) = &self.wire {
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
