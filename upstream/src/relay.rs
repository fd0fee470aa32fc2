//! The innermost service of the relay: it streams an HTTP exchange to an upstream's target and back.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use async_stream::stream;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, future::BoxFuture};
use http::{HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use metrics::{Counter, counter, describe_counter};
use portico_config::{Config, Relay};
use portico_protocol::{
    Call, CallError, Event, FailureReason, ListKind, Object, RelayPart, Relayed, Reply, Transfer, Upload,
};
use tower::{BoxError, Service};

use crate::transport::{Client, TransportError};

/// Given an upstream's name, resolves once that upstream can have opened its port. `None` if there is no need to wait.
type WaitForStart = dyn Fn(&str) -> Option<BoxFuture<'static, ()>> + Send + Sync;

/// Sends each relayed request to its upstream's `relay_url`. Both bodies move only as fast as they are read.
#[derive(Clone)]
pub struct Forwarder {
    wait_for_start: Arc<WaitForStart>,
    targets: Arc<HashMap<Arc<str>, Arc<Target>>>,
}

struct Target {
    upstream: Arc<str>,
    relay: Relay,
    client: OnceLock<Client<Counted>>,
    uploaded: Counter,
    downloaded: Counter,
}

impl Forwarder {
    /// A forwarder for those of a configuration's upstreams that have a relay. A child that is still starting has
    /// not opened its port yet, so each exchange first awaits what `wait_for_start` gives for its upstream.
    pub fn new(config: &Config, wait_for_start: Arc<WaitForStart>) -> Self {
        describe_counter!("portico_relay_bytes_total", "Body bytes that have passed through the relay.");
        let targets = config.upstreams.iter().filter_map(|config| {
            let (upstream, relay): (Arc<str>, _) = (config.name.as_str().into(), config.relay.clone()?);
            let [uploaded, downloaded] = ["request", "response"].map(|direction| counter!("portico_relay_bytes_total", "upstream" => config.name.clone(), "direction" => direction));
            Some((Arc::clone(&upstream), Arc::new(Target { upstream, relay, client: OnceLock::new(), uploaded, downloaded })))
        });
        Self { targets: Arc::new(targets.collect()), wait_for_start }
    }

    async fn forward(self, call: Call) -> Result<Reply, CallError> {
        let target = self.targets.get(&call.target?.upstream).cloned();
        let (target, relayed) =
            target.zip(call.relayed).ok_or_else(|| CallError::unknown(ListKind::Resources, ""))?;
        if let Some(start) = (self.wait_for_start)(&target.upstream) {
            start.await;
        }
        let transfer = Arc::clone(&relayed.transfer);
        let response = target
            .unless_silent(&transfer, target.send(*relayed))
            .await
            .map_err(|fault| target.blame(fault, &transfer))?;
        let (head, body) = response.into_parts();
        Reply::starting_with(Event::Relayed(Box::new(RelayPart::Head(head.status, head.headers))), || {
            target.download(head.status, body, transfer).boxed()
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

impl Target {
    async fn send(
        &self,
        Relayed { method, path, headers, transfer }: Relayed,
    ) -> Result<http::Response<Incoming>, TransportError> {
        // Joined as text, because a URL parser would tidy the path.
        let uri: Uri =
            format!("{}{path}", self.relay.url.origin().ascii_serialization()).parse().map_err(|error| {
                TransportError::unsent(
                    FailureReason::BadResponse,
                    format_args!("cannot be asked for this path: {error}"),
                )
            })?;
        let client = self.client.get_or_init(|| Client::new(&self.relay.url, &self.relay.headers));
        let mut request = Request::new(Counted {
            body: transfer.take_body().unwrap_or_default(),
            transfer,
            metric: self.uploaded.clone(),
        });
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
        // hyper would take a GET's body of unknown length for none at all.
        if !request.body().is_end_stream() && !request.headers().contains_key(header::CONTENT_LENGTH) {
            request.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        client.request(request).await.map_err(|error| TransportError::of_request(&error))
    }

    fn download(
        self: Arc<Self>,
        status: StatusCode,
        mut body: Incoming,
        transfer: Arc<Transfer>,
    ) -> impl Stream<Item = Event> {
        stream! {
            // HTTP/2 may end its stream a frame after the promised length, when no client is waiting for it.
            while !body.is_end_stream() && body.size_hint().exact() != Some(0) {
                let next = async { body.frame().await.transpose().map_err(|error| TransportError::hung_up(&error)) };
                match self.unless_silent(&transfer, next).await {
                    Ok(Some(frame)) => {
                        let size = frame.data_ref().map_or(0, Bytes::len) as u64;
                        transfer.downloaded.fetch_add(size, Relaxed);
                        self.downloaded.increment(size);
                        yield Event::Relayed(Box::new(RelayPart::Body(frame)));
                    }
                    Ok(None) => break,
                    Err(fault) => return yield Event::Done(Err(self.blame(fault, &transfer))),
                }
            }
            yield Event::Done(Ok(Object::new().with("status", u64::from(status.as_u16())).with("isError", status.as_u16() >= 400)));
        }
    }

    /// A client that breaks off its upload breaks the target's connection too, which is no fault of the target.
    fn blame(&self, fault: TransportError, transfer: &Transfer) -> CallError {
        if transfer.is_broken_off.load(Relaxed) { CallError::Cancelled } else { fault.of(&self.upstream) }
    }

    async fn unless_silent<T>(
        &self,
        transfer: &Transfer,
        wait: impl Future<Output = Result<T, TransportError>>,
    ) -> Result<T, TransportError> {
        let limit = self.relay.idle_timeout;
        unless_idle(transfer, limit, wait).await.unwrap_or_else(|| {
            Err(TransportError::sent(
                FailureReason::Timeout,
                format_args!("moved no data for relay_idle_timeout ({limit:?})"),
            ))
        })
    }
}

/// Waits until no bytes have moved in either direction for `limit`: a long upload has no response until its end.
pub async fn unless_idle<T>(
    transfer: &Transfer,
    limit: Duration,
    wait: impl Future<Output = T>,
) -> Option<T> {
    let mut wait = std::pin::pin!(wait);
    let (mut seen, mut quiet) = (transfer.bytes(), Duration::ZERO);
    while quiet < limit {
        if let Ok(done) = tokio::time::timeout(limit / 8, &mut wait).await {
            return Some(done);
        }
        quiet = if std::mem::replace(&mut seen, transfer.bytes()) == seen {
            quiet + (limit / 8).max(Duration::from_millis(1))
        } else {
            Duration::ZERO
        };
    }
    None
}

/// A request body that counts itself and keeps its length.
struct Counted {
    body: Upload,
    transfer: Arc<Transfer>,
    metric: Counter,
}

impl Body for Counted {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = std::pin::Pin::new(&mut self.body).poll_frame(cx);
        if let Poll::Ready(Some(Ok(frame))) = &frame {
            let size = frame.data_ref().map_or(0, Bytes::len) as u64;
            self.transfer.uploaded.fetch_add(size, Relaxed);
            self.metric.increment(size);
        } else if let Poll::Ready(Some(Err(_))) = frame {
            self.transfer.is_broken_off.store(true, Relaxed);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
