//! Reading a response's body: as one frame, or as server-sent events.

use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use portico_protocol::{
    MessageBuffer,
    framing::{Frame, SseDecoder, SseEvent},
};
use tokio::time::timeout;

use super::{
    TransportError,
    content::DecodedBody,
    reply_limiter::{FrameReader, ReadStep},
};

const FINISH_TIMEOUT: Duration = Duration::from_secs(1);
/// Memory is reserved for the length that a body announces, up to this many times what has really arrived.
const MAX_RESERVE_FACTOR: usize = 8;

/// A response body that is one frame.
pub struct WholeBody {
    pub body: DecodedBody,
    pub gathered: MessageBuffer,
    pub limit: usize,
}

impl FrameReader for WholeBody {
    async fn advance(&mut self) -> Result<ReadStep, TransportError> {
        let chunk = self.body.next_chunk().await?;
        let is_last = chunk.is_none() || self.body.has_ended();
        let chunk = chunk.unwrap_or_default();
        let arrived = self.gathered.len() + chunk.len();
        if arrived > self.limit {
            return Err(TransportError::too_large());
        }
        if is_last && self.gathered.is_empty() {
            return Ok(ReadStep::Done(Some(Frame::Whole(chunk.into()))));
        }
        if chunk.len() > self.gathered.spare_capacity() {
            let announced = self.body.announced().min((MAX_RESERVE_FACTOR * arrived) as u64) as usize;
            self.gathered.reserve(chunk.len() + announced);
        }
        // The chunk is copied while it is in the processor's cache, which also lets hyper reuse its buffer.
        self.gathered.push(&chunk);
        Ok(match is_last {
            true => ReadStep::Done(Some(Frame::Whole(std::mem::take(&mut self.gathered).into()))),
            false => ReadStep::More,
        })
    }

    fn gathered(&self) -> usize {
        self.gathered.len()
    }
}

/// A response body read as server-sent events.
pub struct EventStream {
    body: DecodedBody,
    chunk: Bytes,
    /// This is boxed, since every future that passes the stream on has room for it twice.
    pub decoder: Box<SseDecoder>,
}

/// Reads the stream as the reply to one call.
impl FrameReader for EventStream {
    async fn advance(&mut self) -> Result<ReadStep, TransportError> {
        if self.chunk.is_empty() {
            let Some(chunk) = self.body.next_chunk().await? else { return Ok(ReadStep::Done(None)) };
            self.chunk = chunk;
        }
        Ok(match self.decode() {
            Some(SseEvent::Message(frame)) => ReadStep::Done(Some(frame)),
            // The stream serves no other call, so there is no reason to read past an oversized event.
            _ if self.decoder.is_over_limit() => ReadStep::Done(Some(Frame::Oversized(Box::default()))),
            _ => ReadStep::More,
        })
    }

    fn gathered(&self) -> usize {
        self.decoder.kept()
    }
}

impl EventStream {
    pub fn new(body: DecodedBody, limit: usize) -> Self {
        Self { body, chunk: Bytes::new(), decoder: Box::new(SseDecoder::new(limit)) }
    }

    /// The next event, or `None` at the end of the stream.
    pub async fn next(&mut self) -> Result<Option<SseEvent>, TransportError> {
        loop {
            if let Some(event) = self.decode() {
                return Ok(Some(event));
            }
            let Some(chunk) = self.body.next_chunk().await? else { return Ok(None) };
            self.chunk = chunk;
        }
    }

    fn decode(&mut self) -> Option<SseEvent> {
        let mut input = &self.chunk[..];
        let event = self.decoder.next(&mut input);
        self.chunk.advance(self.chunk.len() - input.len());
        event
    }

    /// Reads the stream to its end, in the background if that has yet to come. A stream that is dropped unread takes
    /// its connection with it.
    pub fn finish(mut self) {
        if !matches!(self.body.next_chunk().now_or_never(), Some(Ok(None))) {
            let drain = async move { while let Ok(Some(_)) = self.body.next_chunk().await {} };
            tokio::spawn(timeout(FINISH_TIMEOUT, drain));
        }
    }
}
