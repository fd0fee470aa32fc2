//! Makes an OpenTelemetry span of each call, between the client's span and the upstream's.
//!
//! Its attributes are those of OpenTelemetry's conventions for MCP. Without a tracer the layer does nothing, and the
//! client's trace context passes upstream as it is.
//!
//! ```
//! use opentelemetry::{global::BoxedTracer, trace::TracerProvider};
//! use opentelemetry_sdk::trace::SdkTracerProvider;
//! use portico_middleware::trace::TraceLayer;
//! use portico_protocol::{Call, CallService, Reply};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let tracer = BoxedTracer::new(Box::new(SdkTracerProvider::builder().build().tracer("portico")));
//! let echo_meta = CallService::new(service_fn(async |call: Call| Ok(Reply::Result(call.meta))));
//! let service = TraceLayer::new(Some(tracer), Default::default()).layer(echo_meta);
//! let reply = service.oneshot(Call::example("github", "search")).await;
//!
//! assert!(matches!(reply, Ok(Reply::Result(meta)) if meta.get("traceparent").is_some()));
//! # }
//! ```

use std::{collections::HashMap, sync::Arc};

use http::Version;
use opentelemetry::{
    Context, KeyValue,
    global::BoxedTracer,
    propagation::TextMapPropagator,
    trace::{SpanKind, SpanRef, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use portico_protocol::{
    Call, CallError, Era, Json, ListKind, Outcome, Via, code, meta::TRACE_CONTEXT, printable,
    redact::Redactor,
};

use crate::{
    CallFuture, CallLayer, Concern, Inner,
    common::{layer::observed, outcome::OutcomeKind},
};

/// The most characters of a text that a client or an upstream chose.
const MAX_TEXT_CHARS: usize = 500;
/// The conventions count these as the caller's mistakes, and not as errors of the server's span.
const CALLERS_MISTAKES: [i64; 5] = [
    code::PARSE_ERROR,
    code::INVALID_REQUEST,
    code::METHOD_NOT_FOUND,
    code::INVALID_PARAMS,
    code::RESOURCE_NOT_FOUND,
];

/// Applies [`Trace`].
pub type TraceLayer = CallLayer<Trace>;

/// The tracer, if spans are exported.
#[derive(Debug)]
pub struct Trace {
    tracer: Option<BoxedTracer>,
    redactor: Arc<Redactor>,
}

impl TraceLayer {
    /// A layer that starts spans with this tracer.
    pub fn new(tracer: Option<BoxedTracer>, redactor: Arc<Redactor>) -> Self {
        Trace { tracer, redactor }.into()
    }
}

impl Concern for Trace {
    fn call(self: &Arc<Self>, mut call: Call, inner: &mut impl Inner) -> CallFuture {
        let Some(tracer) = &self.tracer else { return inner.call(call) };
        let propagator = TraceContextPropagator::new();
        let given = TRACE_CONTEXT
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), call.meta.take(key)?.string()?.into_owned())));
        let parent = propagator.extract_with_context(&Context::new(), &given.collect::<HashMap<_, _>>());

        let name = [call.method.name()].into_iter().chain(call.listed_name()).collect::<Vec<_>>().join(" ");
        let span = tracer
            .span_builder(name)
            .with_kind(SpanKind::Server)
            .with_attributes(self.attributes(&call))
            .start_with_context(tracer, &parent);

        let context = parent.with_span(span);
        let mut onward = HashMap::new();
        propagator.inject_context(&context, &mut onward);
        for key in TRACE_CONTEXT {
            if let Some(value) = onward.remove(key).filter(|value| !value.is_empty()) {
                call.meta.set(key, value);
            }
        }
        let trace = Arc::clone(self);
        let era = call.origin.id.as_ref().map(|_| call.client.revision.era());
        observed(inner.call(call), move |outcome| trace.end(&context.span(), outcome, era))
    }
}

impl Trace {
    fn attributes(&self, call: &Call) -> Vec<KeyValue> {
        let origin = &call.origin;
        let is_stdio = matches!(call.via, Via::Stdio | Via::Command);
        let named =
            |kind| call.listed_name().filter(|_| call.method.listed_kind() == Some(kind)).map(str::to_owned);
        let uri = call.asked_for.as_ref().filter(|_| call.method.names_resource());
        let id = origin.id.clone().map(Json::from);
        let http_version = origin.http_version.map(|version| match version {
            Version::HTTP_10 => "1.0",
            Version::HTTP_2 => "2",
            _ => "1.1",
        });
        let attributes = [
            ("mcp.method.name", Some(call.method.name().to_owned())),
            ("mcp.protocol.version", Some(call.client.revision.name().to_owned())),
            ("mcp.session.id", origin.session.as_deref().map(str::to_owned)),
            ("mcp.resource.uri", uri.and_then(Json::string).map(|uri| self.redacted(&uri))),
            ("jsonrpc.request.id", id.map(|id| self.redacted(&id.string().unwrap_or(id.text().into())))),
            ("gen_ai.operation.name", call.method.runs_tool().then(|| "execute_tool".to_owned())),
            ("gen_ai.tool.name", named(ListKind::Tools)),
            ("gen_ai.prompt.name", named(ListKind::Prompts)),
            ("network.transport", Some(if is_stdio { "pipe" } else { "tcp" }.to_owned())),
            ("network.protocol.name", (!is_stdio).then(|| "http".to_owned())),
            ("network.protocol.version", http_version.map(str::to_owned)),
            ("portico.upstream", Some(call.upstream_label().to_owned())),
            ("portico.caller", Some(call.caller.name().to_owned())),
            ("portico.request_id", Some(call.request_id.as_str().to_owned())),
        ];
        attributes.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?))).collect()
    }

    /// Ends a call's span. `era` is that of the JSON-RPC response, if the call gets one.
    fn end(&self, span: &SpanRef<'_>, outcome: &Outcome, era: Option<Era>) {
        let kind = OutcomeKind::of(outcome);
        span.set_attribute(KeyValue::new("portico.outcome", kind.name()));
        // A cancelled call gets no response, and the form of a refusal depends on its client.
        let error = outcome
            .as_ref()
            .err()
            .filter(|error| !matches!(error, CallError::Cancelled | CallError::Refused(_)));
        let response = error.zip(era).map(|(error, era)| error.clone().into_rpc(era));
        let failure = match response {
            Some(error) => {
                let code = error.code().to_string();
                // The conventions have renamed the second to the first, and backends still read either.
                for key in ["rpc.status_code", "rpc.response.status_code"] {
                    span.set_attribute(KeyValue::new(key, code.clone()));
                }
                (!CALLERS_MISTAKES.contains(&error.code())).then(|| (code, self.redacted(&error.message())))
            }
            None if matches!(kind, OutcomeKind::Ok | OutcomeKind::Invalid) => None,
            None => Some((kind.name().to_owned(), kind.name().to_owned())),
        };
        if let Some((error_type, description)) = failure {
            span.set_attribute(KeyValue::new("error.type", error_type));
            span.set_status(Status::error(description));
        }
        span.end();
    }

    fn redacted(&self, text: &str) -> String {
        printable(&self.redactor.text(text), MAX_TEXT_CHARS).to_string()
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use portico_protocol::Object;
    use tower::{Layer, ServiceExt};

    use super::*;
    use crate::common::stub;

    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    async fn onward(tracer: Option<BoxedTracer>) -> String {
        let call = Call { meta: Object::new().with("traceparent", PARENT), ..Call::example("up", "tool") };
        let reply = TraceLayer::new(tracer, Arc::default())
            .layer(stub::answering(|call| Ok(call.meta)))
            .oneshot(call)
            .await;
        stub::outcome(reply).await.unwrap().string("traceparent").unwrap().into_owned()
    }

    #[tokio::test]
    async fn the_upstream_continues_the_clients_trace_below_the_gateways_span() {
        assert_eq!(onward(None).await, PARENT);
        let provider = SdkTracerProvider::builder().build();
        let traced = onward(Some(BoxedTracer::new(Box::new(provider.tracer("test"))))).await;
        assert!(traced[..36] == PARENT[..36] && traced != PARENT, "{traced}");
    }
}
