//! Reading a response's body, decompressed: as one frame, or as server-sent events.

use std::{io, time::Duration};

use async_compression::tokio::bufread::{BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder};
use bytes::{Buf, Bytes};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::{HeaderMap, HeaderValue, header};
use http_body_util::BodyExt;
use hyper::body::Body;
use portico_net::{causes, explain};
use portico_protocol::{
    FailureReason, MessageBuffer,
    framing::{Frame, SseDecoder, SseEvent},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead},
    time::timeout,
};
use tokio_util::io::{ReaderStream, StreamReader};

use super::{
    TransportError,
    direct::ResponseBody,
    excerpt,
    reply_limiter::{FrameReader, ReadStep},
};

const FINISH_TIMEOUT: Duration = Duration::from_secs(1);
/// Memory is reserved for the length that a body announces, up to this many times what has really arrived.
const MAX_RESERVE_FACTOR: usize = 8;
/// How much is expanded at a time. Readers check their limits after each chunk, so a small body that expands to a
/// huge one costs no more memory than a huge one would.
const CHUNK_SIZE: usize = 32 << 10;

pub struct WholeBody {
    pub body: DecodedBody,
    pub gathered: MessageBuffer,
    pub limit: usize,
}

impl FrameReader for WholeBody {
    async fn advance(&mut self) -> Result<ReadStep, TransportError> {
        let chunk = self.body.next_chunk().await?;
        let is_last =
            chunk.is_none() || matches!(&self.body, DecodedBody::Plain(body) if body.is_end_stream());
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

type Chunks = BoxStream<'static, Result<Bytes, TransportError>>;

/// A response's body with its `Content-Encoding` taken off. The gateway does not ask for compression, because it costs
/// time and makes some servers hold events back. But some CDNs and API gateways compress unasked, and `headers` may ask.
pub enum DecodedBody {
    Plain(ResponseBody),
    Compressed(Chunks),
}

impl DecodedBody {
    pub fn new(headers: &HeaderMap, body: ResponseBody) -> Self {
        match headers.get(header::CONTENT_ENCODING) {
            Some(coding) if !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity") => {
                Self::Compressed(stream::once(decompress(coding.clone(), body)).try_flatten().boxed())
            }
            _ => Self::Plain(body),
        }
    }

    /// The next chunk, which may be empty, or `None` at the end.
    async fn next_chunk(&mut self) -> Result<Option<Bytes>, TransportError> {
        match self {
            Self::Plain(body) => {
                let frame = body.frame().await.transpose().map_err(TransportError::hung_up)?;
                Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
            }
            Self::Compressed(chunks) => chunks.try_next().await,
        }
    }

    /// How many more bytes the upstream has promised.
    pub fn announced(&self) -> u64 {
        match self {
            Self::Plain(body) => body.size_hint().lower(),
            Self::Compressed(_) => 0,
        }
    }
}

async fn decompress(coding: HeaderValue, body: ResponseBody) -> Result<Chunks, TransportError> {
    let mut input = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let Some(&first) = input.fill_buf().await.map_err(read_error)?.first() else {
        return Ok(stream::empty().boxed());
    };
    let output: Box<dyn AsyncRead + Send + Unpin> = match &coding.as_bytes().to_ascii_lowercase()[..] {
        b"gzip" | b"x-gzip" => {
            let mut decoder = GzipDecoder::new(input);
            decoder.multiple_members(true);
            Box::new(decoder)
        }
        // The standard says zlib, whose first byte names method 8, but some servers leave that wrapper off.
        b"deflate" if first & 0x0f == 8 => Box::new(ZlibDecoder::new(input)),
        b"deflate" => Box::new(DeflateDecoder::new(input)),
        b"br" => Box::new(BrotliDecoder::new(input)),
        other => {
            let detail = format_args!(
                "compressed its reply with {}, which Portico cannot read; put `Accept-Encoding: identity` in its headers",
                excerpt(other, 40)
            );
            return Err(TransportError::sent(FailureReason::BadResponse, detail));
        }
    };
    let chunks = ReaderStream::with_capacity(output, CHUNK_SIZE).map_err(read_error).then(async |chunk| {
        // One read from the socket can expand to gigabytes, which must not keep the thread from other calls.
        tokio::task::consume_budget().await;
        chunk
    });
    Ok(chunks.boxed())
}

fn read_error(error: io::Error) -> TransportError {
    if error.kind() == io::ErrorKind::UnexpectedEof || causes(&error).any(|cause| cause.is::<hyper::Error>())
    {
        return TransportError::hung_up(error);
    }
    let detail = format!("sent a reply that cannot be decompressed: {}", explain(&error));
    TransportError::sent(FailureReason::BadResponse, detail).caused_by(error)
}
