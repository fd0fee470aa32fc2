//! Finding where one message ends and the next begins, in bounded memory.

mod lines;
mod sse;

use bytes::Bytes;

pub use self::{
    lines::LineDecoder,
    sse::{SseDecoder, SseEvent},
};
use crate::{Message, MessageBuffer, MessageSummary, Unparsed};

/// The bytes of one message, or the summary of one that was too large to keep.
#[derive(Debug)]
pub enum Frame {
    /// The whole message.
    Whole(Unparsed),
    /// It passed the limit, and the rest of it is being skipped.
    Oversized(Box<MessageSummary>),
}

/// How a transport sets its messages apart.
#[derive(Clone, Copy, Debug)]
pub enum Framing {
    /// A message is the whole of an HTTP body.
    Body,
    /// Each message is a line.
    Lines,
    /// Each message is a server-sent event.
    Sse,
}

impl Framing {
    /// An SSE comment, which keeps a quiet stream from looking idle to a proxy.
    pub const HEARTBEAT: Bytes = Bytes::from_static(b": heartbeat\n\n");

    fn delimiters(self) -> (&'static str, &'static str) {
        match self {
            Self::Body => ("", ""),
            Self::Lines => ("", "\n"),
            Self::Sse => ("event: message\ndata: ", "\n\n"),
        }
    }

    /// Frames one message.
    pub fn one(self, message: &Message) -> Bytes {
        let (before, after) = self.delimiters();
        message.encode_between(before, after)
    }

    /// Frames the responses to a batch.
    pub fn batch(self, messages: &[Message]) -> Bytes {
        let (before, after) = self.delimiters();
        let encoded: Vec<Bytes> = messages.iter().map(Message::encode).collect();
        [before.as_bytes(), b"[", &encoded.join(&b','), b"]", after.as_bytes()].concat().into()
    }
}

/// Gathers one frame. Past the limit it keeps only the summary.
#[derive(Debug, Default)]
struct Collector {
    limit: usize,
    state: Collected,
}

#[derive(Debug)]
enum Collected {
    Keeping(MessageBuffer),
    Skipping(Box<MessageSummary>),
    Reported,
}

impl Default for Collected {
    fn default() -> Self {
        Self::Keeping(MessageBuffer::default())
    }
}

impl Collector {
    /// Returns the frame early if it is oversized and known to answer a request: its end may never come.
    fn push(&mut self, bytes: &[u8]) -> Option<Frame> {
        if let Collected::Keeping(kept) = &mut self.state {
            if kept.len() + bytes.len() <= self.limit {
                kept.push(bytes);
                return None;
            }
            self.state = Collected::Skipping(Box::new(MessageSummary::until_response_id(kept)));
        }
        let Collected::Skipping(summary) = &mut self.state else { return None };
        summary.feed(bytes);
        summary.response_id()?;
        self.replace(Collected::Reported)
    }

    /// Ends the frame. Blank input yields none.
    fn finish(&mut self) -> Option<Frame> {
        self.replace(Collected::default())
    }

    fn replace(&mut self, next: Collected) -> Option<Frame> {
        match std::mem::replace(&mut self.state, next) {
            Collected::Keeping(kept) => (!kept.trim_ascii().is_empty()).then(|| Frame::Whole(kept.into())),
            Collected::Skipping(summary) => Some(Frame::Oversized(summary)),
            Collected::Reported => None,
        }
    }
}
