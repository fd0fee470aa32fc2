//! An OpenAI-compatible endpoint whose model knows three topics.

use std::sync::Arc;

use axum::{
    Router,
    response::{IntoResponse, Response},
    routing::post,
};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    fixture::host,
    harness::{Record, column},
};

pub const KEY: &str = "embeddings-key-4f9c2e7a1b8d";
/// A text has 1 in the dimension of each topic that it mentions.
const TOPICS: [[&str; 2]; 3] = [["weather", "umbrella"], ["money", "salary"], ["music", "jazz"]];

#[derive(Clone, Copy, Debug)]
pub enum Behaviour {
    Works,
    /// It works, with vectors of another length.
    HasAnotherModel,
    Fails(StatusCode),
    /// It fails for a request in which any text has this word.
    Refuses(&'static str, StatusCode),
    Hangs,
    SendsNoVectors,
    SendsTooMuch,
}

pub struct EmbeddingEndpoint {
    url: String,
    pub behaviour: Arc<Mutex<Behaviour>>,
    /// Each text that it has been sent, as `{model, text}`.
    pub inputs: Record<Value>,
    _serving: AbortOnDropHandle<()>,
}

impl EmbeddingEndpoint {
    pub async fn start(behaviour: Behaviour) -> Self {
        let behaviour = Arc::new(Mutex::new(behaviour));
        let inputs = Record::default();
        let shared = (Arc::clone(&behaviour), inputs.clone());
        let handle = move |headers: HeaderMap, body: String| async move {
            let (behaviour, inputs) = shared;
            assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
            let request: Value = serde_json::from_str(&body).unwrap();
            let texts: Vec<String> = serde_json::from_value(request["input"].clone()).unwrap();
            let behaviour = *behaviour.lock();
            texts.iter().for_each(|text| inputs.push(json!({"model": request["model"], "text": text})));
            respond(behaviour, &texts).await
        };
        let (url, _serving) = host(Router::new().route("/v1/embeddings", post(handle))).await;
        Self { url, behaviour, inputs, _serving }
    }

    /// The value of the `search` key.
    pub fn settings(&self, model: &str) -> Value {
        json!({"embeddings": {"url": format!("{}/v1", self.url), "model": model, "api_key": KEY}})
    }

    /// The texts of the tools that it has been sent since this was last asked.
    pub fn take_tools(&self) -> Vec<String> {
        column(&self.inputs.drain().into(), "text").into_iter().filter(|text| text.contains(": ")).collect()
    }
}

async fn respond(behaviour: Behaviour, texts: &[String]) -> Response {
    let vectors = |padding: usize| {
        let item = |(index, text): (usize, &String)| {
            let topics = TOPICS.map(|words| f32::from(words.iter().any(|word| text.contains(word))));
            json!({"index": index, "embedding": ([&topics[..], &vec![0.1; padding]].concat())})
        };
        json!({"data": texts.iter().enumerate().rev().map(item).collect::<Vec<_>>()}).to_string()
    };
    match behaviour {
        Behaviour::Refuses(word, status) if texts.iter().any(|text| text.contains(word)) => {
            status.into_response()
        }
        Behaviour::Works | Behaviour::Refuses(..) => vectors(1).into_response(),
        Behaviour::HasAnotherModel => vectors(2).into_response(),
        Behaviour::Fails(status) => (status, format!("Cannot use {KEY}")).into_response(),
        Behaviour::Hangs => std::future::pending().await,
        Behaviour::SendsNoVectors => r#"{"data":[]}"#.into_response(),
        Behaviour::SendsTooMuch => (vectors(1) + &" ".repeat(1 << 20)).into_response(),
    }
}
