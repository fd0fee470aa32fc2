//! Makes an OpenTelemetry span of each call, between the client's span and the upstream's.
//!
//! Without a tracer the layer does nothing, and the client's trace context passes upstream as it is.
//!
//! ```
//! use portico_middleware::trace::TraceLayer;
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(TraceLayer::new(Some(opentelemetry::global::tracer("portico"))));
//! ```

use std::{collections::HashMap, sync::Arc};

use opentelemetry::{
    Context, KeyValue,
    global::BoxedTracer,
    propagation::TextMapPropagator,
    trace::{SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use portico_protocol::{Call, Method, meta::TRACE_CONTEXT};

use crate::{CallFuture, CallLayer, Concern, Inner, audit::UNROUTED, layer::observed, metrics::Ending};

/// Applies [`Trace`].
pub type TraceLayer = CallLayer<Trace>;

/// The tracer, if spans are exported.
#[derive(Debug)]
pub struct Trace(Option<BoxedTracer>);

impl TraceLayer {
    /// A layer that starts spans with this tracer.
    pub fn new(tracer: Option<BoxedTracer>) -> Self {
        Trace(tracer).into()
    }
}

impl Concern for Trace {
    fn call(self: &Arc<Self>, mut call: Call, inner: &mut impl Inner) -> CallFuture {
        let Some(tracer) = &self.0 else { return inner.call(call) };
        let propagator = TraceContextPropagator::new();
        let given = TRACE_CONTEXT
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), call.meta.take(key)?.string()?.into_owned())));
        let parent = propagator.extract_with_context(&Context::new(), &given.collect::<HashMap<_, _>>());

        // Nothing here is free text, so a span has nothing to redact.
        let mut attributes = vec![
            KeyValue::new("mcp.method.name", call.method.name()),
            KeyValue::new("mcp.protocol.version", call.client.revision.name()),
            KeyValue::new(
                "portico.upstream",
                call.upstream().map_or(UNROUTED, |upstream| upstream).to_owned(),
            ),
            KeyValue::new("portico.caller", call.caller.name().to_owned()),
            KeyValue::new("portico.request_id", call.request_id.as_str().to_owned()),
        ];
        let key = if call.method == Method::CallTool { "gen_ai.tool.name" } else { "gen_ai.prompt.name" };
        attributes.extend(call.listed_name().map(|name| KeyValue::new(key, name.to_owned())));
        let name = [call.method.name()].into_iter().chain(call.listed_name()).collect::<Vec<_>>().join(" ");
        let span = tracer
            .span_builder(name)
            .with_kind(SpanKind::Server)
            .with_attributes(attributes)
            .start_with_context(tracer, &parent);

        let (context, mut onward) = (parent.with_span(span), HashMap::new());
        propagator.inject_context(&context, &mut onward);
        for key in TRACE_CONTEXT {
            if let Some(value) = onward.remove(key).filter(|value| !value.is_empty()) {
                call.meta.set(key, value);
            }
        }
        observed(inner.call(call), move |outcome| {
            let (span, ending) = (context.span(), Ending::of(outcome));
            if ending != Ending::Ok {
                span.set_attribute(KeyValue::new("error.type", ending.name()));
                span.set_status(Status::error(ending.name()));
            }
            span.end();
        })
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use portico_protocol::Object;
    use tower::{Layer, ServiceExt};

    use super::*;
    use crate::stub;

    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    async fn onward(tracer: Option<BoxedTracer>) -> String {
        let call = Call { meta: Object::new().with("traceparent", PARENT), ..Call::example("up", "tool") };
        let reply = TraceLayer::new(tracer).layer(stub::answering(|call| Ok(call.meta))).oneshot(call).await;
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
