//! A raw HTTP exchange in the form of a call, so that the layers which admit calls admit it too.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;
use tower::BoxError;

use crate::git::GitRequest;

/// A request body on its way through the relay.
pub type Upload = UnsyncBoxBody<Bytes, BoxError>;

/// The request of a [`Method::Relay`](crate::Method::Relay) call.
#[derive(Clone, Debug)]
pub struct Relayed {
    /// Its method.
    pub method: Method,
    /// Its path and query: below the relay's own path at first, and the target's once it is rewritten.
    pub path: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// What it does with a git repository, if it is one of git's.
    pub git: Option<GitRequest>,
    /// Its body, and how much has passed.
    pub transfer: Arc<Transfer>,
}

/// The part of an exchange that cannot be copied.
#[derive(Debug, Default)]
pub struct Transfer {
    body: Mutex<Option<Upload>>,
    /// Bytes of the request's body so far.
    pub uploaded: AtomicU64,
    /// Bytes of the response's body so far.
    pub downloaded: AtomicU64,
    /// Whether the client has failed to finish the request's body.
    pub is_broken_off: AtomicBool,
}

impl Transfer {
    /// A transfer that has not begun.
    pub fn new(body: Upload) -> Arc<Self> {
        Arc::new(Self { body: Mutex::new(Some(body)), ..Self::default() })
    }

    /// The request's body, which can be sent once.
    pub fn take_body(&self) -> Option<Upload> {
        self.body.lock().take()
    }

    /// The bytes so far, up and down.
    pub fn bytes(&self) -> [u64; 2] {
        [&self.uploaded, &self.downloaded].map(|count| count.load(Relaxed))
    }
}

/// A piece of the response. The head comes first, and the call ends with the body.
#[derive(Debug)]
pub enum RelayPart {
    /// The status and the headers.
    Head(StatusCode, HeaderMap),
    /// Some of the body, or its trailers.
    Body(Frame<Bytes>),
}
