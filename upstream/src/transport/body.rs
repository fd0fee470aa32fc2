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
    content::Content,
    intake::{Progress, Source},
};

const LINGER: Duration = Duration::from_secs(1);
/// Room is made for what a body announces, but for no more than so many times what it has sent.
const TRUST: usize = 8;

/// A response body that is one frame.
pub struct Whole {
    body: Content,
    gathered: MessageBuffer,
    limit: usize,
}

impl Whole {
    pub fn new(body: Content, limit: usize) -> Self {
        Self { body, gathered: MessageBuffer::default(), limit }
    }
}

impl Source for Whole {
    async fn advance(&mut self) -> Result<Progress, TransportError> {
        let chunk = self.body.next_chunk().await?;
        let is_last = chunk.is_none() || self.body.has_ended();
        let chunk = chunk.unwrap_or_default();
        let arrived = self.gathered.len() + chunk.len();
        if arrived > self.limit {
            return Err(TransportError::too_large());
        }
        if is_last && self.gathered.is_empty() {
            return Ok(Progress::Done(Some(Frame::Whole(chunk.into()))));
        }
        if chunk.len() > self.gathered.spare_capacity() {
            let announced = self.body.announced().min((TRUST * arrived) as u64) as usize;
            self.gathered.reserve(chunk.len() + announced);
        }
        // Copied now, while it is in the processor's cache, and so that hyper can read into its buffer again.
        self.gathered.push(&chunk);
        Ok(match is_last {
            true => Progress::Done(Some(Frame::Whole(std::mem::take(&mut self.gathered).into()))),
            false => Progress::More,
        })
    }

    fn gathered(&self) -> usize {
        self.gathered.len()
    }
}

/// A response body read as server-sent events.
pub struct Events {
    body: Content,
    chunk: Bytes,
    /// Boxed, since every future that passes these events on has room for them twice.
    pub decoder: Box<SseDecoder>,
}

/// As the reply to one call.
impl Source for Events {
    async fn advance(&mut self) -> Result<Progress, TransportError> {
        if self.chunk.is_empty() {
            let Some(chunk) = self.body.next_chunk().await? else { return Ok(Progress::Done(None)) };
            self.chunk = chunk;
        }
        Ok(match self.decode() {
            Some(SseEvent::Message(frame)) => Progress::Done(Some(frame)),
            // With no other call to spare, there is no reason to read past an oversized event.
            _ if self.decoder.is_over_limit() => Progress::Done(Some(Frame::Oversized(Box::default()))),
            _ => Progress::More,
        })
    }

    fn gathered(&self) -> usize {
        self.decoder.kept()
    }
}

impl Events {
    pub fn new(body: Content, limit: usize) -> Self {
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

    /// Reads the stream's end, in the background unless it has come. Dropping it unread would cost the connection.
    pub fn finish(mut self) {
        if !matches!(self.body.next_chunk().now_or_never(), Some(Ok(None))) {
            tokio::spawn(timeout(
                LINGER,
                async move { while let Ok(Some(_)) = self.body.next_chunk().await {} },
            ));
        }
    }
}
