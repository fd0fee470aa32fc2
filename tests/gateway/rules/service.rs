//! A service that the gateway posts to.

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::{Router, response::Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderMap;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    fixture::{host, in_seconds},
    harness::Record,
};

#[derive(Clone)]
pub struct Posted {
    pub headers: HeaderMap,
    pub text: String,
    pub body: Value,
}

impl Posted {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// Checks the signature as Standard Webhooks describes it.
    #[track_caller]
    pub fn assert_signed(&self, key: &[u8]) {
        let timestamp = self.header("webhook-timestamp");
        assert!((in_seconds(-300)..=in_seconds(0)).contains(&timestamp.parse().unwrap()));
        let signed = format!("{}.{timestamp}.{}", self.header("webhook-id"), self.text);
        let tag =
            BASE64_STANDARD.decode(self.header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes(), &tag).unwrap();
        assert_eq!(self.header("content-type"), "application/json");
    }
}

pub struct Service {
    pub url: String,
    pub posted: Record<Posted>,
    _serving: AbortOnDropHandle<()>,
}

impl Service {
    /// `answer` gets each body and how many came before it. If it gives no response, the service hangs.
    pub async fn start(answer: impl Fn(&Value, usize) -> Option<Response> + Send + Sync + 'static) -> Self {
        let posted = Record::default();
        let shared = (posted.clone(), Arc::new(answer));
        let handle = move |headers: HeaderMap, text: String| async move {
            let (posted, answer) = shared;
            let body = serde_json::from_str(&text).unwrap_or_default();
            let response = answer(&body, posted.all().len());
            posted.push(Posted { headers, text, body });
            match response {
                Some(response) => response,
                None => std::future::pending().await,
            }
        };
        let (url, _serving) = host(Router::new().fallback(handle)).await;
        Self { url: format!("{url}/hooks/T0KEN-in-the-path"), posted, _serving }
    }

    pub async fn nth(&self, index: usize) -> Posted {
        self.posted.nth(index, "a request", |_| true).await
    }
}
