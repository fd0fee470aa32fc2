//! Writes each call's parameters and outcome to a file of their own, redacted. It is for debugging.
//!
//! ```
//! use portico_middleware::payloads::PayloadLayer;
//! use portico_protocol::{Call, CallService, Object, Reply};
//! use portico_telemetry::journal::Journal;
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let file = tempfile::NamedTempFile::new().unwrap();
//! let (log, writer) = Journal::open(Some(file.path().into()), u64::MAX).unwrap();
//! let upstream = CallService::new(service_fn(async |_| Ok(Reply::Result(Object::new().with("hits", 3_u64)))));
//! let service = PayloadLayer::new(Some(log), Default::default()).layer(upstream);
//! service.oneshot(Call::example("github", "search")).await.unwrap();
//!
//! drop(writer);
//! let line = std::fs::read_to_string(file.path()).unwrap();
//! assert!(line.contains(r#""params":{"name":"search"},"result":{"hits":3}"#));
//! # }
//! ```

use std::{sync::Arc, time::SystemTime};

use portico_protocol::{Call, Json, Object, redact::Redactor};
use portico_telemetry::journal::{Journal, Time};
use tower::ServiceExt;

use crate::{CallFuture, CallLayer, Concern, Inner, common::layer::observed};

/// Applies [`Payloads`].
pub type PayloadLayer = CallLayer<Payloads>;

/// The file, if there is one, and what to keep out of it.
#[derive(Debug)]
pub struct Payloads {
    log: Option<Journal>,
    redactor: Arc<Redactor>,
}

impl PayloadLayer {
    /// A layer that writes to `log`, or does nothing without one.
    pub fn new(log: Option<Journal>, redactor: Arc<Redactor>) -> Self {
        Payloads { log, redactor }.into()
    }
}

impl Concern for Payloads {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let Some(log) = self.log.clone() else { return inner.call(call) };
        let redactor = self.redactor.for_caller(&call.caller);
        let era = call.client.revision.era();
        let line = Object::new()
            .with("time", Json::of(&Time(SystemTime::now())))
            .with("request_id", call.request_id.as_str())
            .with("upstream", call.upstream_label())
            .with("method", call.method.name())
            .with("params", call.params.clone());
        let inner = inner.clone();
        let waiting = log.clone();
        let reply = async move {
            waiting.caught_up().await;
            inner.oneshot(call).await
        };
        observed(reply, move |outcome| {
            let mut line = match outcome.clone() {
                Ok(result) => line.with("result", result),
                Err(error) => line.with("error", error.into_rpc(era).members().clone()),
            };
            redactor.everything(&mut line);
            log.append_line([line.to_json().text(), "\n"].concat().as_bytes());
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tower::Layer;

    use super::*;
    use crate::common::stub::{self, recorded};

    #[tokio::test]
    async fn even_a_short_secret_stays_out_of_both_directions() {
        let redactor = Arc::new(Redactor::new(&["hunter2".into()], &[], &[], false).unwrap());
        let call = Call { params: Object::new().with("name", "hunter2!"), ..Call::example("up", "tool") };
        let lines = recorded(|log| async {
            drop(
                PayloadLayer::new(Some(log), redactor)
                    .layer(stub::answering(|call| Ok(call.params)))
                    .oneshot(call)
                    .await,
            )
        })
        .await;
        assert_eq!([&lines[0]["params"], &lines[0]["result"]], [&json!({"name": "***!"}); 2]);
    }
}
