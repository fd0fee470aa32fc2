//! A connection for hyper's pool, whatever layers of TLS and proxying it is made of.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use http::Extensions;
use hyper_util::client::legacy::{
    self,
    connect::{Connected, Connection},
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

pub struct Socket {
    pub stream: Box<dyn ByteStream>,
    pub is_http2: bool,
    /// Whether it ends at an HTTP proxy, which needs the whole URL in each request.
    pub ends_at_proxy: bool,
}

/// Marks a connection that has carried a response. hyper's pool does not say which of its connections it has reused,
/// but it hands this back with each response and each error.
#[derive(Clone, Default)]
pub struct ReuseMarker(Arc<AtomicBool>);

impl ReuseMarker {
    /// Marks the connection of the response that has these extensions, and says whether that was its first.
    pub fn set(extensions: &Extensions) -> bool {
        extensions.get().is_some_and(|Self(flag)| !flag.swap(true, Relaxed))
    }

    /// Whether the connection that failed was marked.
    pub fn is_set(error: &legacy::Error) -> bool {
        let mut extensions = Extensions::new();
        if let Some(connection) = error.connect_info() {
            connection.get_extras(&mut extensions);
        }
        extensions.get().is_some_and(|Self(flag)| flag.load(Relaxed))
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.ends_at_proxy).extra(ReuseMarker::default());
        if self.is_http2 { connected.negotiated_h2() } else { connected }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.stream).poll_read(cx, buffer) {
            // Many servers close without TLS's close_notify. hyper knows whether a body was cut short by that.
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
