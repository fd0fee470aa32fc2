//! Arrays of messages, which 2025-03-26 alone allows.

use async_stream::stream;
use futures_util::{StreamExt, stream::select_all};
use portico_protocol::{Era, Message, ParseError, RpcError};

use super::{Inbound, Outbound, Peer, Replies, only};

impl Peer {
    /// Whether this peer's revision has batches.
    pub fn admit_batch(&self) -> Result<(), RpcError> {
        let revision =
            self.session.as_ref().map_or(self.assumed_revision, |session| session.listener.client().revision);
        if revision.allows_batches() {
            return Ok(());
        }
        Err(RpcError::invalid_request(format_args!(
            "MCP {revision} has no batches; send one message at a time"
        )))
    }

    /// Runs a batch's requests side by side. Their responses leave together, as one array.
    pub fn accept_batch(
        &self,
        messages: Vec<Result<Message, ParseError>>,
    ) -> Result<Option<Replies>, RpcError> {
        self.admit_batch()?;
        let replies = messages.into_iter().filter_map(|message| match message {
            Ok(Message::Request(request)) => Some(match Inbound::read(request, self) {
                Ok(request) if request.is_initialize() || request.era() == Era::Modern => only(
                    request
                        .response(Err(RpcError::invalid_request("This request cannot be part of a batch"))),
                ),
                Ok(request) => self.clone().answer(request),
                Err(refusal) => only(*refusal),
            }),
            Ok(message) => self.accept(message),
            Err(malformed) => Some(only(self.reject(malformed))),
        });
        let mut replies = select_all(replies);
        if replies.is_empty() {
            return Ok(None);
        }
        let gathered = stream! {
            let mut responses = Vec::new();
            while let Some(reply) = replies.next().await {
                match reply {
                    Outbound::One(response @ Message::Response { .. }) => responses.push(response),
                    other => yield other,
                }
            }
            if !responses.is_empty() {
                yield Outbound::Batch(responses);
            }
        };
        Ok(Some(gathered.boxed()))
    }
}
