//! A command's side of the control socket.

use std::{io, path::Path, time::Duration};

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;

use super::{
    message::{Answer, Identity, Request, WORK_TIMEOUT},
    socket,
    wire::Wire,
};
use crate::output::inert;

const MAX_ANSWER_BYTES: u64 = 16 << 20;
/// How long a gateway gets for what takes it no work.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to a running gateway, which is good for one request.
pub struct Connection {
    pub identity: Identity,
    wire: Wire,
}

impl Connection {
    /// Connects to every gateway with this `state_dir`. One that refuses or does not answer has an error in its place.
    pub async fn to_all(state_dir: &Path) -> anyhow::Result<Vec<anyhow::Result<Self>>> {
        let folder = super::folder(state_dir);
        let sockets = socket::list(&folder).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => anyhow!("{error}; run this as the gateway's user"),
            _ => error.into(),
        });
        let sockets = sockets.with_context(|| format!("cannot look for gateways in {}", folder.display()))?;
        let opened = join_all(sockets.iter().map(|path| Self::open(path))).await;
        Ok(opened.into_iter().filter_map(Result::transpose).collect())
    }

    async fn open(path: &Path) -> anyhow::Result<Option<Self>> {
        let silent = || format!("the gateway at {} does not answer", inert(&path.to_string_lossy()));
        let Some(stream) = socket::connect(path).await.with_context(silent)? else { return Ok(None) };
        let mut wire = Wire::new(stream);
        let greeting: Answer<Identity> =
            wire.receive(MAX_ANSWER_BYTES, RESPONSE_TIMEOUT).await.with_context(silent)?;
        let identity = greeting.map_err(|reason| anyhow!("the gateway refused: {}", inert(&reason)))?;
        Ok(Some(Self { identity, wire }))
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Answer<T> {
        let work = if matches!(request, Request::Status) { Duration::ZERO } else { WORK_TIMEOUT };
        let exchange = async {
            self.wire.send(request).await?;
            self.wire.receive(MAX_ANSWER_BYTES, work + RESPONSE_TIMEOUT).await
        };
        exchange.await.unwrap_or_else(|error| Err(format!("the gateway did not answer: {error}")))
    }
}
