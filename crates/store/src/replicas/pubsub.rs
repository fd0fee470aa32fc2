//! Sending and receiving the messages between replicas. They are encrypted, since they hold what clients say.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use portico_protocol::random_id;
use redis::cmd;

use super::envelope::{Body, Envelope, Message, Payload, ReplicaId};
use crate::{
    Error, Result,
    cipher::Cipher,
    redis::{Redis, Subscription},
};

/// A longer payload is stored in chunks for its readers to fetch. The server hangs up on a subscriber that has a few
/// megabytes waiting, and one huge command would hold up all the others on its connection.
const MAX_INLINE_BYTES: usize = 16 << 10;
const CHUNK_BYTES: usize = 256 << 10;
/// With a few chunks under way, one is encrypted while the server takes in another.
const CHUNKS_AT_ONCE: usize = 4;
const CHUNK_LIFETIME_SECONDS: u32 = 30;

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
            match plain.and_then(Envelope::decode) {
                Some(envelope) if envelope.from == id => {}
                Some(envelope) => receive(envelope),
                None => tracing::debug!("a message from the store cannot be read"),
            }
        });
        let channels = vec![self.channel(None), self.channel(Some(id))];
        let heartbeat_key = Some(self.redis.key(format_args!("pulse:{id}")));
        self.redis.start(Some(Subscription { channels, heartbeat_key, receive }));
    }

    pub async fn subscribers(&self) -> Result<usize> {
        let (_, count): (String, _) =
            self.redis.command(cmd("PUBSUB").arg("NUMSUB").arg(self.channel(None))).await?;
        Ok(count)
    }

    /// Returns how many replicas the message went to. A broadcast goes to this one too, which ignores it.
    pub async fn send(&self, to: Option<ReplicaId>, exchange: u64, message: Message) -> Result<usize> {
        let channel = self.channel(to);
        let encrypted =
            self.cipher.encrypt(&channel, Envelope { from: self.id, exchange, message }.encode()?)?;
        self.redis.command(cmd("PUBLISH").arg(&channel).arg(&encrypted[..])).await
    }

    pub async fn pack(&self, json: String) -> Result<(Payload, Chunks)> {
        if json.len() <= MAX_INLINE_BYTES {
            return Ok((Payload::Inline(json), self.chunks(Vec::new())));
        }
        let (name, chunks) = self.store_chunks(json.as_bytes()).await?;
        Ok((Payload::Chunked { name, pieces: chunks.keys.len() }, chunks))
    }

    pub async fn pack_bytes(&self, bytes: Vec<u8>) -> Result<(Body, Chunks)> {
        if bytes.len() <= MAX_INLINE_BYTES {
            return Ok((Body::Attached(bytes), self.chunks(Vec::new())));
        }
        let (name, chunks) = self.store_chunks(&bytes).await?;
        Ok((Body::Chunked { name, size: bytes.len() }, chunks))
    }

    /// Chunks are removed as they are read, unless other replicas need them too.
    pub async fn unpack(&self, payload: Payload, is_broadcast: bool) -> Result<String> {
        let whole = match payload {
            Payload::Inline(json) => return Ok(json),
            Payload::Chunked { name, pieces } => {
                self.fetch_chunks(if is_broadcast { "GET" } else { "GETDEL" }, &name, pieces * CHUNK_BYTES)
                    .await?
            }
        };
        // The full error would hold the message's bytes.
        String::from_utf8(whole).map_err(|error| Error::other(error.utf8_error()))
    }

    pub async fn unpack_bytes(&self, body: Body) -> Result<Vec<u8>> {
        match body {
            Body::Attached(bytes) => Ok(bytes),
            Body::Chunked { name, size } => self.fetch_chunks("GETDEL", &name, size).await,
        }
    }

    fn chunks(&self, keys: Vec<String>) -> Chunks {
        Chunks { redis: Arc::clone(&self.redis), keys }
    }

    fn chunk_keys(&self, name: &str, size: usize) -> Vec<String> {
        let key = |number| self.redis.key(format_args!("parcel:{name}:{number}"));
        (0..size.div_ceil(CHUNK_BYTES)).map(key).collect()
    }

    /// Returns the name under which the bytes are stored.
    async fn store_chunks(&self, bytes: &[u8]) -> Result<(String, Chunks)> {
        let name = random_id();
        let chunks = self.chunks(self.chunk_keys(&name, bytes.len()));
        let writes: Vec<_> = chunks
            .keys
            .iter()
            .zip(bytes.chunks(CHUNK_BYTES))
            .map(|(key, chunk)| self.store_chunk(key, chunk))
            .collect();
        stream::iter(writes).buffer_unordered(CHUNKS_AT_ONCE).try_collect::<()>().await?;
        Ok((name, chunks))
    }

    async fn store_chunk(&self, key: &str, chunk: &[u8]) -> Result<()> {
        let encrypted = self.cipher.encrypt_copy(key, chunk)?;
        self.redis.command(cmd("SETEX").arg(key).arg(CHUNK_LIFETIME_SECONDS).arg(&encrypted[..])).await
    }

    async fn fetch_chunks(&self, command: &str, name: &str, size: usize) -> Result<Vec<u8>> {
        let reads: Vec<_> =
            self.chunk_keys(name, size).into_iter().map(|key| self.fetch_chunk(command, key)).collect();
        let mut chunks = stream::iter(reads).buffered(CHUNKS_AT_ONCE);
        let mut whole = Vec::with_capacity(size);
        while let Some(chunk) = chunks.try_next().await? {
            whole.extend(chunk);
        }
        Ok(whole)
    }

    async fn fetch_chunk(&self, command: &str, key: String) -> Result<Vec<u8>> {
        let encrypted: Option<Vec<u8>> = self.redis.command(cmd(command).arg(&key)).await?;
        let chunk = encrypted.and_then(|encrypted| self.cipher.decrypt(&key, encrypted));
        chunk.ok_or_else(|| Error::other("the store has lost a part of a message"))
    }
}
