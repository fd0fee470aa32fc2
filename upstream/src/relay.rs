//! The innermost service of the relay. It streams an HTTP exchange to an upstream's `relay_url` and back.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use async_stream::stream;
use bytes::Bytes;
use futures_util::{
    Stream, StreamExt,
    future::{BoxFuture, OptionFuture},
};
use http::{HeaderValue, Request, Response, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use metrics::{Counter, counter, describe_counter};
use portico_config::{Config, Relay};
use portico_protocol::{
    Call, CallError, Event, FailureReason, ListKind, Object, RelayPart, Relayed, Reply, Transfer, Upload,
};
use tower::Service;

use crate::transport::{HttpClient, TransportError};

/// Given the name of an upstream that is a child, returns a wait until it can have opened its port. The wait ends with
/// a guard that keeps the child running.
type HoldChild = dyn Fn(&str) -> Option<BoxFuture<'static, Box<dyn Send>>> + Send + Sync;

/// Sends each relayed request to its upstream's `relay_url`. Both bodies move only as fast as they are read.
#[derive(Clone)]
pub struct Forwarder {
    hold_child: Arc<HoldChild>,
    destinations: Arc<HashMap<Arc<str>, Arc<Destination>>>,
}

/// Where one upstream's relayed requests go.
struct Destination {
    upstream: Arc<str>,
    origin: String,
    relay: Relay,
    client: OnceLock<HttpClient<Upload>>,
    uploaded: Counter,
    downloaded: Counter,
}

impl Forwarder {
    /// A forwarder for those of a configuration's upstreams that have a relay. A child that is starting or asleep has
    /// not opened its port yet, so each exchange first awaits what `hold_child` gives for its upstream.
    pub fn new(config: &Config, hold_child: Arc<HoldChild>) -> Self {
        describe_counter!("portico_relay_bytes_total", "Body bytes that have passed through the relay.");
        let destinations = config.upstreams.iter().filter_map(|config| {
            let destination = Destination::new(&config.name, config.relay.clone()?);
            Some((Arc::clone(&destination.upstream), Arc::new(destination)))
        });
        Self { destinations: Arc::new(destinations.collect()), hold_child }
    }

    async fn forward(self, call: Call) -> Result<Reply, CallError> {
        let found = self.destinations.get(&call.target?.upstream).cloned().zip(call.relayed);
        let (destination, relayed) = found.ok_or_else(|| CallError::unknown(ListKind::Resources, ""))?;
        let request_id = &call.request_id;
        let upstream = &destination.upstream;
        let child = OptionFuture::from((self.hold_child)(upstream)).await;
        tracing::debug!(%request_id, %upstream, method = %relayed.method, "relaying a request to the upstream");
        let transfer = Arc::clone(&relayed.transfer);
        let (head, body) = destination.wait(&transfer, destination.send(*relayed)).await?.into_parts();
        tracing::debug!(%request_id, %upstream, status = head.status.as_u16(), "the relayed response has begun");
        Reply::starting_with(Event::Relayed(Box::new(RelayPart::Head(head.status, head.headers))), || {
            destination.download(head.status, body, transfer, child).boxed()
        })
    }
}

impl Service<Call> for Forwarder {
    type Response = Reply;
    type Error = CallError;
    type Future = BoxFuture<'static, Result<Reply, CallError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        Box::pin(self.clone().forward(call))
    }
}

impl Destination {
    fn new(upstream: &str, relay: Relay) -> Self {
        let [uploaded, downloaded] = ["request", "response"].map(|direction| {
            counter!("portico_relay_bytes_total", "upstream" => upstream.to_owned(), "direction" => direction)
        });
        let origin = relay.url.origin().ascii_serialization();
        Self { upstream: upstream.into(), origin, relay, client: OnceLock::new(), uploaded, downloaded }
    }

    async fn send(&self, relayed: Relayed) -> Result<Response<Incoming>, TransportError> {
        let Relayed { method, path, headers, transfer, .. } = relayed;
        // The URL is joined as text, because a parser would tidy the path.
        let uri = [&*self.origin, &*path].concat().parse::<Uri>().map_err(|error| {
            let detail = format!("cannot be asked for this path: {error}");
            TransportError::unsent(FailureReason::BadResponse, detail).caused_by(error)
        })?;
        let client = self
            .client
            .get_or_init(|| HttpClient::new(&self.relay.url, &self.relay.headers, &self.relay.tls));
        let mut request = Request::new(self.counted_upload(transfer));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
        // hyper would take a GET's body of unknown length for none at all.
        if !request.body().is_end_stream() && !request.headers().contains_key(header::CONTENT_LENGTH) {
            request.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        client.request(request).await
    }

    /// The request's body, which counts its bytes and notes if the client breaks it off.
    fn counted_upload(&self, transfer: Arc<Transfer>) -> Upload {
        let metric = self.uploaded.clone();
        let progress = Arc::clone(&transfer);
        let body = transfer.take_body().unwrap_or_default().inspect_frame(move |frame| {
            let size = frame.data_ref().map_or(0, Bytes::len) as u64;
            progress.uploaded.fetch_add(size, Relaxed);
            metric.increment(size);
        });
        body.inspect_err(move |_| transfer.is_broken_off.store(true, Relaxed)).boxed_unsync()
    }

    fn download(
        self: Arc<Self>,
        status: StatusCode,
        mut body: Incoming,
        transfer: Arc<Transfer>,
        child: Option<Box<dyn Send>>,
    ) -> impl Stream<Item = Event> {
        let status = u64::from(status.as_u16());
        let result = Object::new().with("status", status).with("isError", status >= 400);
        stream! {
            let _awake = child;
            loop {
                match self.next_frame(&mut body, &transfer).await {
                    Ok(Some(frame)) => yield Event::Relayed(Box::new(RelayPart::Body(frame))),
                    end => return yield Event::Done(end.map(|_| result)),
                }
            }
        }
    }

    async fn next_frame(
        &self,
        body: &mut Incoming,
        transfer: &Transfer,
    ) -> Result<Option<Frame<Bytes>>, CallError> {
        // HTTP/2 may end its stream a frame after the promised length, when no client is waiting for it.
        if body.is_end_stream() || body.size_hint().exact() == Some(0) {
            return Ok(None);
        }
        let reading = async { body.frame().await.transpose().map_err(TransportError::hung_up) };
        let frame = self.wait(transfer, reading).await?;
        let size = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        transfer.downloaded.fetch_add(size, Relaxed);
        self.downloaded.increment(size);
        Ok(frame)
    }

    /// Waits for a step of an exchange within `relay_idle_timeout`, and decides who is at fault if it fails.
    async fn wait<T>(
        &self,
        transfer: &Transfer,
        step: impl Future<Output = Result<T, TransportError>>,
    ) -> Result<T, CallError> {
        let limit = self.relay.idle_timeout;
        let outcome = unless_idle(transfer, limit, step).await.unwrap_or_else(|| {
            let detail = format_args!("moved no data for relay_idle_timeout ({limit:?})");
            Err(TransportError::sent(FailureReason::Timeout, detail))
        });
        // A client that breaks off its upload breaks the upstream's connection too, which is no fault of the upstream.
        outcome.map_err(|error| match transfer.is_broken_off.load(Relaxed) {
            true => CallError::Cancelled,
            false => error.at(&self.upstream),
        })
    }
}

/// Awaits `wait`, or returns `None` once no bytes have moved in either direction for `limit`. Both directions count,
/// because a long upload has no response until its end.
pub async fn unless_idle<T>(
    transfer: &Transfer,
    limit: Duration,
    wait: impl Future<Output = T>,
) -> Option<T> {
    let mut wait = std::pin::pin!(wait);
    let mut seen = transfer.bytes();
    let mut idle_for = Duration::ZERO;
    while idle_for < limit {
        if let Ok(done) = tokio::time::timeout(limit / 8, &mut wait).await {
            return Some(done);
        }
        idle_for = if std::mem::replace(&mut seen, transfer.bytes()) == seen {
            idle_for + (limit / 8).max(Duration::from_millis(1))
        } else {
            Duration::ZERO
        };
    }
    None
}
