//! Bare HTTP, for tests of statuses and headers.

use std::io;

use futures_util::{StreamExt, TryStreamExt, future::ready, stream, stream::BoxStream};
use http::{HeaderMap, HeaderName, Method};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{WAIT_TIMEOUT, within};

/// An HTTP client that uses no proxy and follows no redirect.
pub fn http_client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    // This outlasts a test's wait, or a stream that timed out here would seem ended by the gateway.
    builder.read_timeout(2 * WAIT_TIMEOUT).build().unwrap()
}

/// A URL, and the headers that go with every request to it.
#[derive(Clone)]
pub struct Endpoint {
    http_client: reqwest::Client,
    pub url: String,
    pub headers: HeaderMap,
}

impl Endpoint {
    pub fn new(url: String) -> Self {
        Self { http_client: http_client(), url, headers: HeaderMap::new() }
            .with("accept", "application/json, text/event-stream")
            .with("content-type", "application/json")
    }

    /// The same endpoint with one header set.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut endpoint = self.clone();
        endpoint.headers.insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        endpoint
    }

    pub fn request(&self, method: Method) -> RequestBuilder {
        self.http_client.request(method, &self.url).headers(self.headers.clone())
    }

    pub async fn send(&self, method: Method) -> Response {
        self.request(method).send().await.unwrap()
    }

    pub async fn post(&self, body: impl ToString) -> Response {
        self.request(Method::POST).body(body.to_string()).send().await.unwrap()
    }

    /// Opens an event stream. An error status fails the test, or it would look like a stream that ended.
    pub async fn stream(&self) -> BoxStream<'static, Value> {
        let response = self.send(Method::GET).await.error_for_status().unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream; charset=utf-8");
        messages(response)
    }

    /// The status, and the last message of the reply.
    pub async fn exchange(&self, body: impl ToString) -> (u16, Value) {
        let response = self.post(body).await;
        let status = response.status().as_u16();
        (status, within("a reply", messages(response).collect::<Vec<_>>()).await.pop().unwrap_or_default())
    }
}

/// The lines of a body, until it ends or breaks off.
pub fn lines(response: Response) -> BoxStream<'static, String> {
    let body = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
    FramedRead::new(body, LinesCodec::new()).filter_map(|line| ready(line.ok())).boxed()
}

/// The messages in a JSON body or an event stream. An `endpoint` event comes out as a string.
pub fn messages(response: Response) -> BoxStream<'static, Value> {
    if response
        .headers()
        .get("content-type")
        .is_none_or(|kind| !kind.as_bytes().starts_with(b"text/event-stream"))
    {
        return stream::once(response.json()).filter_map(|message| ready(message.ok())).boxed();
    }
    let parse = |data: &str| serde_json::from_str(data).unwrap_or_else(|_| data.into());
    lines(response).filter_map(move |line| ready(line.strip_prefix("data: ").map(parse))).boxed()
}
