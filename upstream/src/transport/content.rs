//! A response's body with its `DecodedBody-Encoding` taken off.
//!
//! The gateway does not ask for compression, because it costs time and makes some servers hold events back.
//! But some CDNs and API gateways compress unasked, and `headers` may ask.

use std::io;

use async_compression::tokio::bufread::{BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::{HeaderMap, HeaderValue, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use portico_net::{causes, explain};
use portico_protocol::FailureReason;
use tokio::io::{AsyncBufReadExt, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};

use super::{TransportError, excerpt};

/// How much is expanded at a time. Readers check their limits after each chunk, so a small body that expands to a
/// huge one costs no more memory than a huge one would.
const CHUNK_SIZE: usize = 32 << 10;

type Chunks = BoxStream<'static, Result<Bytes, TransportError>>;

pub enum DecodedBody {
    Plain(Incoming),
    Compressed(Chunks),
}

impl DecodedBody {
    pub fn new(headers: &HeaderMap, body: Incoming) -> Self {
        match headers.get(header::CONTENT_ENCODING) {
            Some(coding) if !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity") => {
                Self::Compressed(stream::once(decompress(coding.clone(), body)).try_flatten().boxed())
            }
            _ => Self::Plain(body),
        }
    }

    /// The next chunk, which may be empty, or `None` at the end.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, TransportError> {
        match self {
            Self::Plain(body) => {
                let frame = body.frame().await.transpose().map_err(TransportError::hung_up)?;
                Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
            }
            Self::Compressed(chunks) => chunks.try_next().await,
        }
    }

    /// Whether it is known that nothing more will come.
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Plain(body) if body.is_end_stream())
    }

    /// How many more bytes the upstream has promised.
    pub fn announced(&self) -> u64 {
        match self {
            Self::Plain(body) => body.size_hint().lower(),
            Self::Compressed(_) => 0,
        }
    }
}

async fn decompress(coding: HeaderValue, body: Incoming) -> Result<Chunks, TransportError> {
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
