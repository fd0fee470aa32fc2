//! One request to `/embeddings`.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use http::{StatusCode, header};
use portico_config::EmbeddingEndpoint;
use portico_net::{Proxy, client_builder, tls};
use portico_oauth::{FetchError, read_body};
use portico_runtime::offload;
use portico_search::Vector;
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::OnceCell, time::timeout};

/// The most texts in one request. Some servers take no more by default.
pub const BATCH_SIZE: usize = 32;
/// A text that any working endpoint embeds.
pub const PROBE_TEXT: &str = "ping";
/// This is enough for the longest vector, written with one indented number on each line.
const MAX_BYTES_PER_VECTOR: usize = 256 << 10;

/// Why texts were not embedded. It quotes no response, since that may repeat the key or a query.
#[derive(Debug, thiserror::Error)]
pub enum EmbeddingError {
    #[error("{}", .0.reason)]
    Unreachable(#[from] FetchError),
    #[error("it did not answer within {0:?}")]
    Timeout(Duration),
    #[error("it answers HTTP {0}")]
    Status(StatusCode),
    #[error("its answer does not have one vector for each text, all of one length")]
    Malformed,
}

impl EmbeddingError {
    /// Whether the endpoint may well embed other texts.
    pub fn blames_the_input(&self) -> bool {
        matches!(
            self,
            Self::Status(
                StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY
            )
        )
    }
}

pub struct Client {
    pub endpoint: EmbeddingEndpoint,
    /// It is built for the first request, since that may mean loading the system's certificates.
    http: OnceCell<reqwest::Client>,
    /// The length of the latest vector, or 0 before the first.
    dimensions: AtomicUsize,
}

impl Client {
    pub fn new(endpoint: EmbeddingEndpoint) -> Self {
        Self { endpoint, http: OnceCell::new(), dimensions: AtomicUsize::new(0) }
    }

    /// Whether the endpoint still makes vectors of this length. Another model may have taken the name of the old one.
    pub fn could_make(&self, vector: &Vector) -> bool {
        [0, vector.dimensions()].contains(&self.dimensions.load(Relaxed))
    }

    /// The vector of each text, in the same order.
    pub async fn embed(&self, texts: &[&str], limit: Duration) -> Result<Vec<Vector>, EmbeddingError> {
        let body = timeout(limit, self.post(texts)).await.map_err(|_| EmbeddingError::Timeout(limit))??;
        let count = texts.len();
        // A query's one vector is parsed at once, so that its search waits behind no other work.
        let parsed =
            if count == 1 { parse(&body, count) } else { offload(move || parse(&body, count)).await };
        let vectors = parsed.ok_or(EmbeddingError::Malformed)?;
        self.dimensions.store(vectors.first().map_or(0, Vector::dimensions), Relaxed);
        Ok(vectors)
    }

    async fn post(&self, texts: &[&str]) -> Result<Vec<u8>, EmbeddingError> {
        let EmbeddingEndpoint { url, model, api_key } = &self.endpoint;
        let http = self.http.get_or_try_init(|| self.connect()).await?;
        let mut request = http
            .post(url.clone())
            .header(header::CONTENT_TYPE, "application/json")
            .body(json!({"model": model, "input": texts}).to_string());
        if let Some(key) = api_key {
            request = request.bearer_auth(key);
        }
        let response = request.send().await.map_err(|error| FetchError::of_request(url, error))?;
        if !response.status().is_success() {
            return Err(EmbeddingError::Status(response.status()));
        }
        Ok(read_body(response, texts.len() * MAX_BYTES_PER_VECTOR).await?)
    }

    async fn connect(&self) -> Result<reqwest::Client, FetchError> {
        let url = &self.endpoint.url;
        let proxy = Proxy::for_url(url).map_err(|error| FetchError::caused_by(url, error))?;
        if url.scheme() == "https" {
            tls::load_trusted_certificates().await;
        }
        let client = client_builder(proxy.as_ref()).and_then(reqwest::ClientBuilder::build);
        client.map_err(|error| FetchError::of_request(url, error))
    }
}

#[derive(Deserialize)]
struct Response {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    /// The position of the text in the request. Some servers leave it out, and keep to that order.
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

fn parse(body: &[u8], count: usize) -> Option<Vec<Vector>> {
    let Response { mut data } = serde_json::from_slice(body).ok()?;
    let dimensions = data.first()?.embedding.len();
    if data.len() != count || data.iter().any(|item| item.embedding.len() != dimensions) {
        return None;
    }
    data.sort_by_key(|item| item.index);
    data.iter().map(|item| Vector::new(&item.embedding)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vectors_are_put_in_the_order_of_their_texts() {
        let expected = Some(vec![Vector::new(&[1.0, 0.0]).unwrap(), Vector::new(&[0.0, 1.0]).unwrap()]);
        let reversed = br#"{"data":[{"index":1,"embedding":[0,1]},{"index":0,"embedding":[1,0]}]}"#;
        assert_eq!(parse(reversed, 2), expected);
        assert_eq!(parse(br#"{"data":[{"embedding":[1,0]},{"embedding":[0,1]}]}"#, 2), expected);
    }

    #[test]
    fn an_answer_without_a_usable_vector_for_each_text_is_refused() {
        for second in
            ["", r#",{"embedding":[1]}"#, r#",{"embedding":[0,0]}"#, r#",{"embedding":[1e99,0]}"#, ",{}"]
        {
            let body = format!(r#"{{"data":[{{"embedding":[1,0]}}{second}]}}"#);
            assert_eq!(parse(body.as_bytes(), 2), None, "{body}");
        }
    }
}
