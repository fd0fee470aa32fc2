//! Counts and times calls. Those that have ended go into its own [`CallSeries`]; calls in flight and refusals go to
//! the installed `metrics` recorder.
//!
//! Every label value comes from the configuration or the catalog, so no client can make a new series.
//!
//! ```
//! use portico_middleware::metrics::MetricsLayer;
//! use portico_protocol::{Call, CallService, Object, Reply};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let layer = MetricsLayer::new();
//! let upstream = CallService::new(service_fn(async |_| Ok(Reply::Result(Object::new()))));
//! layer.layer(upstream).oneshot(Call::example("github", "search")).await.unwrap();
//!
//! let line = r#"portico_calls_total{upstream="github",method="tools/call",tool="search",outcome="ok"} 1"#;
//! assert!(layer.series().to_string().contains(line));
//! # }
//! ```

mod series;

use std::sync::Arc;

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use portico_protocol::{Call, CallError, Limit};
use portico_telemetry::call_stats::CallStats;

pub use self::series::CallSeries;
use crate::{
    CallFuture, CallLayer, Concern, Inner,
    common::{layer::observed, outcome::OutcomeKind},
};

/// Applies [`Metrics`].
pub type MetricsLayer = CallLayer<Metrics>;

/// Handles to the series, kept so that a call need not look its labels up.
#[derive(Debug)]
pub struct Metrics {
    in_flight: Gauge,
    /// Indexed by `limit as usize`.
    refusals: [Counter; 2],
    stats: Arc<CallStats>,
    series: Arc<CallSeries>,
}

impl MetricsLayer {
    /// A layer that records to the recorder that is installed at this point.
    pub fn new() -> Self {
        describe_gauge!("portico_calls_in_flight", "Calls that have begun and not ended.");
        describe_counter!("portico_refusals_total", "Calls and requests that were turned away.");
        let refusals = [Limit::Rate, Limit::Concurrency]
            .map(|limit| counter!("portico_refusals_total", "reason" => limit.name()));
        let in_flight = gauge!("portico_calls_in_flight");
        Metrics { in_flight, refusals, stats: Arc::default(), series: Arc::default() }.into()
    }

    /// Its counts by upstream and tool, which belong in a scrape beside the recorder's.
    pub fn series(&self) -> Arc<CallSeries> {
        Arc::clone(&self.0.series)
    }

    /// Its counts of all calls together.
    pub fn stats(&self) -> Arc<CallStats> {
        Arc::clone(&self.0.stats)
    }
}

impl Concern for Metrics {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let metrics = Arc::clone(self);
        let series = self.series.of(&call);
        let received = call.received;
        self.in_flight.increment(1);
        observed(inner.call(call), move |outcome| {
            let kind = OutcomeKind::of(outcome);
            let duration = received.elapsed();
            metrics.in_flight.decrement(1);
            metrics.stats.record(duration, kind == OutcomeKind::Ok);
            series.record(kind, duration);
            if let Err(CallError::Limited(exceeded)) = outcome {
                metrics.refusals[exceeded.limit as usize].increment(1);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;
    use portico_protocol::ListKind;
    use tower::{Layer, ServiceExt};

    use super::*;
    use crate::common::stub;

    #[tokio::test(start_paused = true)]
    async fn a_call_is_in_flight_until_its_last_message_and_an_unknown_name_makes_no_label() {
        let recorder = PrometheusBuilder::new().build_recorder();
        let _installed = metrics::set_default_local_recorder(&recorder);
        let layer = MetricsLayer::new();
        let scrape = || recorder.handle().render() + &layer.series().to_string();
        let has = |line: &str| scrape().lines().any(|rendered| rendered == line);
        let service = layer.layer(stub::streaming(1));

        let reply = service.clone().oneshot(Call::example("up", "tool")).await;
        assert!(has("portico_calls_in_flight 1"));
        stub::outcome(reply).await.unwrap();
        drop(
            service
                .oneshot(Call {
                    target: Err(CallError::unknown(ListKind::Tools, "x")),
                    ..Call::example("up", "x")
                })
                .await,
        );

        assert!(has("portico_calls_in_flight 0"));
        assert!(has(r#"portico_calls_total{upstream="up",method="tools/call",tool="tool",outcome="ok"} 1"#));
        assert!(has(
            r#"portico_calls_total{upstream="(unrouted)",method="tools/call",tool="",outcome="cancelled"} 1"#
        ));
    }
}
