//! Posting one signed request.

use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{StatusCode, header};
use portico_config::Webhook;
use portico_net::{Proxy, client_builder, tls};
use portico_oauth::{FetchError, read_body};
use portico_protocol::headers::JSON;
use tokio::{sync::OnceCell, time::timeout};

const MAX_ANSWER_BYTES: usize = 64 << 10;

/// Why a request had no success. It leaves out the URL, whose path may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum PostError {
    /// No whole response came.
    #[error("{}", .0.reason)]
    Unreachable(#[from] FetchError),
    /// None came in time.
    #[error("it did not answer within {0:?}")]
    Timeout(Duration),
    /// The status is not a success. The service may have said when to come back.
    #[error("it answers HTTP {0}")]
    Status(StatusCode, Option<Duration>),
}

/// Posts to one address, over connections that it keeps. It follows no redirect.
pub struct WebhookClient {
    webhook: Webhook,
    /// It is built for the first request, since that may mean loading the system's certificates.
    client: OnceCell<reqwest::Client>,
}

impl WebhookClient {
    /// A client that has not connected yet.
    pub fn new(webhook: Webhook) -> Self {
        Self { webhook, client: OnceCell::new() }
    }

    /// Posts a JSON body, and returns that of a successful response. `id` is the same in each attempt at one message.
    pub async fn post(&self, id: &str, body: Bytes, limit: Duration) -> Result<Vec<u8>, PostError> {
        timeout(limit, self.exchange(id, body)).await.map_err(|_| PostError::Timeout(limit))?
    }

    async fn exchange(&self, id: &str, body: Bytes) -> Result<Vec<u8>, PostError> {
        let Webhook { url, key } = &self.webhook;
        let timestamp = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut request = (self.client.get_or_try_init(|| self.connect()).await?.post(url.clone()))
            .header(header::CONTENT_TYPE, JSON)
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp);
        if let Some(key) = key {
            request = request.header("webhook-signature", signature(key, id, timestamp, &body));
        }
        let response = request.body(body).send().await.map_err(|error| FetchError::of_request(url, error))?;
        if !response.status().is_success() {
            let seconds =
                response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
            return Err(PostError::Status(response.status(), seconds.map(Duration::from_secs)));
        }
        Ok(read_body(response, MAX_ANSWER_BYTES).await?)
    }

    async fn connect(&self) -> Result<reqwest::Client, FetchError> {
        let url = &self.webhook.url;
        let proxy = Proxy::for_url(url).map_err(|error| FetchError::caused_by(url, error))?;
        if url.scheme() == "https" {
            tls::load_trusted_certificates().await;
        }
        let client = client_builder(proxy.as_ref()).and_then(reqwest::ClientBuilder::build);
        client.map_err(|error| FetchError::of_request(url, error))
    }
}

fn signature(key: &[u8], id: &str, timestamp: u64, body: &[u8]) -> String {
    let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    mac.update(format!("{id}.{timestamp}.").as_bytes());
    mac.update(body);
    format!("v1,{}", BASE64_STANDARD.encode(mac.sign()))
}
