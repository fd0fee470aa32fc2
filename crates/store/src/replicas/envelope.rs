//! The messages between replicas.
//!
//! Replicas of different releases run side by side during an upgrade, so the serialised names must not change.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const ID_DIGITS: usize = 12;

/// One process among the replicas. A replica gets a new id each time that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReplicaId(u64);

impl ReplicaId {
    pub(super) fn random() -> Self {
        Self(fastrand::u64(..1 << (4 * ID_DIGITS)))
    }

    pub(super) fn parse(digits: &str) -> Option<Self> {
        u64::from_str_radix(digits, 16).ok().map(Self)
    }

    /// The replica that a label names, and the rest of the label.
    pub(super) fn split_label(label: &str) -> Option<(Self, &str)> {
        let (digits, rest) = label.split_at_checked(ID_DIGITS)?;
        Self::parse(digits).zip(rest.strip_prefix('-'))
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0ID_DIGITS$x}", self.0)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub from: ReplicaId,
    #[serde(rename = "line")]
    pub exchange: u64,
    #[serde(rename = "says")]
    pub message: Message,
}

impl Envelope {
    /// A line of JSON, and after it the bytes that are attached to the message, if there are any.
    pub fn encode(mut self) -> Result<Vec<u8>> {
        let mut encoded = to_json(&self)?.into_bytes();
        if let Some(attached) = self.message.attached() {
            encoded.push(b'\n');
            encoded.append(attached);
        }
        Ok(encoded)
    }

    pub fn decode(mut encoded: Vec<u8>) -> Option<Self> {
        let line = encoded.split_inclusive(|byte| *byte == b'\n').next()?;
        let mut envelope: Self = serde_json::from_slice(line).ok()?;
        if let Some(attached) = envelope.message.attached() {
            encoded.drain(..line.len());
            *attached = encoded;
        }
        Some(envelope)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Opens an exchange with a request on a topic.
    Ask(String, Payload),
    /// Opens an exchange with all replicas, each of which sends one `Answer` or an `End`.
    #[serde(rename = "Tell")]
    Broadcast(String, Payload),
    Answer(Payload),
    /// The requester is ready for another answer.
    More,
    #[serde(rename = "Beat")]
    Heartbeat,
    /// The sender has no more answers, or wants no more.
    End,
    /// The sender has too many exchanges, or cannot read the request.
    #[serde(rename = "Refusal")]
    Refused,
    /// Opens a channel with its first message.
    Open(Body),
    Data(Body),
    /// A message that also closes its channel.
    LastData(Body),
    /// Tells all replicas of names that the sender holds. It is part of no exchange.
    Claimed(Vec<String>),
}

impl Message {
    fn attached(&mut self) -> Option<&mut Vec<u8>> {
        match self {
            Self::Open(Body::Attached(bytes))
            | Self::Data(Body::Attached(bytes))
            | Self::LastData(Body::Attached(bytes)) => Some(bytes),
            _ => None,
        }
    }
}

/// The bytes of a channel's message, or where to find them. They are never quoted as JSON.
#[derive(Serialize, Deserialize)]
pub enum Body {
    Attached(#[serde(skip)] Vec<u8>),
    Chunked { name: String, size: usize },
}

/// JSON, or where to find it.
#[derive(Serialize, Deserialize)]
pub enum Payload {
    Inline(String),
    #[serde(rename = "Parcel")]
    Chunked {
        name: String,
        pieces: usize,
    },
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_is_spelt_as_release_0_1_0_spells_it() {
        for (message, spelt) in [
            (Message::Ask("t".into(), Payload::Inline("1".into())), r#"{"Ask":["t",{"Inline":"1"}]}"#),
            (Message::Broadcast("t".into(), Payload::Inline("1".into())), r#"{"Tell":["t",{"Inline":"1"}]}"#),
            (
                Message::Answer(Payload::Chunked { name: "n".into(), pieces: 2 }),
                r#"{"Answer":{"Parcel":{"name":"n","pieces":2}}}"#,
            ),
            (Message::More, r#""More""#),
            (Message::Heartbeat, r#""Beat""#),
            (Message::End, r#""End""#),
            (Message::Refused, r#""Refusal""#),
        ] {
            let json = to_json(&Envelope { from: ReplicaId(7), exchange: 8, message }).unwrap();
            assert_eq!(json, format!(r#"{{"from":7,"line":8,"says":{spelt}}}"#));
        }
    }
}
