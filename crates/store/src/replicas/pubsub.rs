//! The messages between replicas. They are encrypted, since they hold what clients say.
//!
//! Replicas of different releases run side by side during an upgrade, so the serialised names must not change.

use std::{fmt, sync::Arc};

use portico_protocol::random_id;
use redis::cmd;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    cipher::Cipher,
    redis::{Redis, Subscription},
};

const ID_DIGITS: usize = 12;
/// A longer payload is stored in chunks for its readers to fetch. The server hangs up on a subscriber that has a few
/// megabytes waiting, and one huge command would hold up all the others on its connection.
const MAX_INLINE_BYTES: usize = 16 << 10;
const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_LIFETIME_SECONDS: u32 = 30;

/// One process among the replicas. A replica gets a new id each time that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaId(u64);

impl ReplicaId {
    pub(super) fn random() -> Self {
        Self(fastrand::u64(..1 << (4 * ID_DIGITS)))
    }

    /// The replica that a label names, and the rest of the label.
    pub(super) fn split_label(label: &str) -> Option<(Self, &str)> {
        let (digits, rest) = label.split_at_checked(ID_DIGITS)?;
        u64::from_str_radix(digits, 16).ok().map(Self).zip(rest.strip_prefix('-'))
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

/// The keys of a chunked payload. They are removed when this is dropped, so that unread ones cannot fill the store.
#[must_use = "dropping it removes the chunks"]
pub struct Chunks {
    redis: Arc<Redis>,
    keys: Vec<String>,
}

impl Chunks {
    /// Leaves the chunks in the store, for a reader that may still come.
    pub fn leave_to_expire(mut self) {
        self.keys.clear();
    }
}

impl Drop for Chunks {
    fn drop(&mut self) {
        if !self.keys.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let redis = Arc::clone(&self.redis);
            let unlink = cmd("UNLINK").arg(&self.keys).clone();
            runtime.spawn(async move { drop(redis.command::<()>(&unlink).await) });
        }
    }
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::other)
}

/// Sends and receives the messages of one replica.
pub struct PubSub {
    pub redis: Arc<Redis>,
    pub cipher: Arc<Cipher>,
    pub id: ReplicaId,
}

impl PubSub {
    /// The channel of one replica, or of all.
    fn channel(&self, to: Option<ReplicaId>) -> String {
        to.map_or_else(|| self.redis.key("all"), |id| self.redis.key(format_args!("replica:{id}")))
    }

    /// Starts to connect, and gives `receive` every message from another replica.
    pub fn subscribe(&self, receive: impl Fn(Envelope) + Send + Sync + 'static) {
        let cipher = Arc::clone(&self.cipher);
        let id = self.id;
        let receive = Arc::new(move |message: redis::Msg| {
            let plain = cipher.decrypt(message.get_channel_name(), message.get_payload_bytes().to_vec());
            match plain.and_then(|bytes| serde_json::from_slice::<Envelope>(&bytes).ok()) {
                Some(envelope) if envelope.from == id => {}
                Some(envelope) => receive(envelope),
                None => tracing::debug!("a message from the store cannot be read"),
            }
        });
        let channels = vec![self.channel(None), self.channel(Some(id))];
        self.redis.start(Some(Subscription { channels, receive }));
    }

    pub async fn subscribers(&self) -> Result<usize> {
        let (_, count): (String, _) =
            self.redis.command(cmd("PUBSUB").arg("NUMSUB").arg(self.channel(None))).await?;
        Ok(count)
    }

    /// Returns how many replicas the message went to. A broadcast goes to this one too, which ignores it.
    pub async fn send(&self, to: Option<ReplicaId>, exchange: u64, message: Message) -> Result<usize> {
        let channel = self.channel(to);
        let json = to_json(&Envelope { from: self.id, exchange, message })?;
        let encrypted = self.cipher.encrypt(&channel, json.into())?;
        self.redis.command(cmd("PUBLISH").arg(&channel).arg(&encrypted[..])).await
    }

    fn chunk_key(&self, name: &str, number: usize) -> String {
        self.redis.key(format_args!("parcel:{name}:{number}"))
    }

    pub async fn pack(&self, json: String) -> Result<(Payload, Chunks)> {
        let mut chunks = Chunks { redis: Arc::clone(&self.redis), keys: Vec::new() };
        if json.len() <= MAX_INLINE_BYTES {
            return Ok((Payload::Inline(json), chunks));
        }
        let name = random_id();
        for (number, chunk) in json.as_bytes().chunks(CHUNK_BYTES).enumerate() {
            let key = self.chunk_key(&name, number);
            let chunk = self.cipher.encrypt(&key, chunk.to_vec())?;
            let command = cmd("SETEX").arg(&key).arg(CHUNK_LIFETIME_SECONDS).arg(&chunk[..]).take();
            chunks.keys.push(key);
            self.redis.command::<()>(&command).await?;
        }
        Ok((Payload::Chunked { name, pieces: chunks.keys.len() }, chunks))
    }

    /// Chunks are removed as they are read, unless other replicas need them too.
    pub async fn unpack(&self, payload: Payload, is_broadcast: bool) -> Result<String> {
        let (name, pieces) = match payload {
            Payload::Inline(json) => return Ok(json),
            Payload::Chunked { name, pieces } => (name, pieces),
        };
        let mut whole = Vec::new();
        for number in 0..pieces {
            let key = self.chunk_key(&name, number);
            let encrypted: Option<Vec<u8>> =
                self.redis.command(cmd(if is_broadcast { "GET" } else { "GETDEL" }).arg(&key)).await?;
            let chunk = encrypted.and_then(|encrypted| self.cipher.decrypt(&key, encrypted));
            whole.extend(chunk.ok_or_else(|| Error::other("the store has lost a part of a message"))?);
        }
        // The full error would hold the message's bytes.
        String::from_utf8(whole).map_err(|error| Error::other(error.utf8_error()))
    }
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
