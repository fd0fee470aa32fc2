//! Letters between replicas, published through the server and encrypted, since they hold what clients say.

use std::sync::Arc;

use portico_protocol::random_id;
use redis::cmd;
use serde::{Deserialize, Serialize};

use super::ReplicaId;
use crate::{
    Error, Result,
    redis::{Link, Subscription},
    seal::Seal,
};

/// A longer text is left in keys for its readers to fetch. The server hangs up on a subscriber that has a few
/// megabytes waiting, and one huge command would hold up all the others on its connection.
const LONGEST_INLINE: usize = 16 << 10;
const PIECE: usize = 256 << 10;
const PARCEL_SECONDS: u32 = 30;

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub from: ReplicaId,
    /// The conversation that it belongs to.
    pub line: u64,
    pub says: Word,
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    /// Opens a line with a request on a topic.
    Ask(String, Text),
    /// The same to all replicas, each of which gives one `Answer` or an `End`.
    Tell(String, Text),
    Answer(Text),
    /// The asker is ready for another answer.
    More,
    /// The sender is still there.
    Beat,
    /// The sender has no more to say, or no wish to hear more.
    End,
    /// The sender has too many lines, or cannot read the request.
    Refusal,
}

/// JSON, or where to find it.
#[derive(Serialize, Deserialize)]
pub enum Text {
    Inline(String),
    #[serde(rename = "Parcel")]
    LargePayload {
        name: String,
        pieces: usize,
    },
}

/// The keys that hold a text, if it is a parcel. They are removed when this is dropped, so that what nobody
/// fetches cannot fill the store.
#[must_use = "dropping it removes the parcel"]
pub struct LargePayload {
    link: Arc<Link>,
    keys: Vec<String>,
}

impl LargePayload {
    /// Leaves it to expire, for a reader that may still come.
    pub fn leave(mut self) {
        self.keys.clear();
    }
}

impl Drop for LargePayload {
    fn drop(&mut self) {
        if !self.keys.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (link, keys) = (Arc::clone(&self.link), std::mem::take(&mut self.keys));
            runtime.spawn(async move { drop(link.command::<()>(cmd("UNLINK").arg(&keys)).await) });
        }
    }
}

pub struct Mail {
    link: Arc<Link>,
    seal: Arc<Seal>,
    pub home: ReplicaId,
}

impl Mail {
    pub fn new(link: Arc<Link>, seal: Seal, home: ReplicaId) -> Self {
        Self { link, seal: Arc::new(seal), home }
    }

    /// The channel of one replica, or of all.
    fn channel(&self, to: Option<ReplicaId>) -> String {
        to.map_or_else(|| self.link.key("all"), |home| self.link.key(format_args!("replica:{home}")))
    }

    pub fn subscription(&self, receive: impl Fn(Envelope) + Send + Sync + 'static) -> Subscription {
        let (seal, home) = (Arc::clone(&self.seal), self.home);
        let receive = move |message: redis::Msg| {
            let opened = seal.open(message.get_channel_name(), message.get_payload_bytes().to_vec());
            match opened.and_then(|bytes| serde_json::from_slice::<Envelope>(&bytes).ok()) {
                Some(letter) if letter.from == home => {}
                Some(letter) => receive(letter),
                None => tracing::debug!("a letter from the store cannot be read"),
            }
        };
        Subscription {
            channels: vec![self.channel(None), self.channel(Some(home))],
            receive: Arc::new(receive),
        }
    }

    pub async fn listeners(&self) -> Result<usize> {
        let (_, count): (String, _) =
            self.link.command(cmd("PUBSUB").arg("NUMSUB").arg(self.channel(None))).await?;
        Ok(count)
    }

    /// Returns how many replicas it went to. A letter to all goes to this one too, which ignores it.
    pub async fn send(&self, to: Option<ReplicaId>, line: u64, says: Word) -> Result<usize> {
        let channel = self.channel(to);
        let sealed = self.close(&channel, &Envelope { from: self.home, line, says })?;
        self.link.command(cmd("PUBLISH").arg(&channel).arg(&sealed[..])).await
    }

    pub fn close(&self, place: &str, value: &impl Serialize) -> Result<Vec<u8>> {
        self.seal.close(place, serde_json::to_vec(value).map_err(Error::new)?)
    }

    pub fn open(&self, place: &str, sealed: Vec<u8>) -> Option<String> {
        String::from_utf8(self.seal.open(place, sealed)?).ok()
    }

    fn piece(&self, parcel: &str, number: usize) -> String {
        self.link.key(format_args!("parcel:{parcel}:{number}"))
    }

    pub async fn pack(&self, json: String) -> Result<(Text, LargePayload)> {
        let mut parcel = LargePayload { link: Arc::clone(&self.link), keys: Vec::new() };
        if json.len() <= LONGEST_INLINE {
            return Ok((Text::Inline(json), parcel));
        }
        let name = random_id();
        for (number, piece) in json.as_bytes().chunks(PIECE).enumerate() {
            let key = self.piece(&name, number);
            let sealed = self.seal.close(&key, piece.to_vec())?;
            parcel.keys.push(key.clone());
            self.link.command::<()>(cmd("SETEX").arg(&key).arg(PARCEL_SECONDS).arg(&sealed[..])).await?;
        }
        Ok((Text::LargePayload { name, pieces: parcel.keys.len() }, parcel))
    }

    /// A parcel is removed as it is read, unless it `is_for_all`.
    pub async fn unpack(&self, text: Text, is_for_all: bool) -> Result<String> {
        let (name, pieces) = match text {
            Text::Inline(json) => return Ok(json),
            Text::LargePayload { name, pieces } => (name, pieces),
        };
        let mut whole = Vec::new();
        for number in 0..pieces {
            let key = self.piece(&name, number);
            let sealed: Option<Vec<u8>> =
                self.link.command(cmd(if is_for_all { "GET" } else { "GETDEL" }).arg(&key)).await?;
            let piece = sealed.and_then(|sealed| self.seal.open(&key, sealed));
            whole.extend(piece.ok_or_else(|| Error::new("the store has lost a part of a message"))?);
        }
        String::from_utf8(whole).map_err(Error::new)
    }
}
