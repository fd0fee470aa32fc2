//! Counts and times calls, through whichever `metrics` recorder is installed.
//!
//! Every label value comes from the configuration or the catalog, so no client can make a new series.
//!
//! ```
//! use portico_middleware::metrics::MetricsLayer;
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(MetricsLayer::new());
//! ```

use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    histogram,
};
use portico_protocol::{Call, CallError, Failure, Limit, Method, Outcome, Reason};

use crate::{CallFuture, CallLayer, Concern, Inner, audit::UNROUTED, layer::observed, pulse::Pulse};

/// The buckets of `portico_call_duration_seconds`.
pub const DURATION_BUCKETS: &[f64] = &[
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0,
    300.0,
];
/// An upstream that keeps inventing tools must not grow the metrics without end.
const MAX_TOOLS: usize = 10_000;

/// How a call ended, as the `outcome` label has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Ok,
    ToolError,
    UpstreamError,
    Invalid,
    Refused,
    Timeout,
    Failed,
    Cancelled,
}

impl Ending {
    const NAMES: [&str; 8] =
        ["ok", "tool_error", "upstream_error", "invalid", "refused", "timeout", "failed", "cancelled"];

    pub(crate) fn of(outcome: &Outcome) -> Self {
        match outcome {
            Ok(result) if result.flag("isError") => Self::ToolError,
            Ok(_) => Self::Ok,
            Err(CallError::Upstream(_)) => Self::UpstreamError,
            Err(CallError::Invalid(_) | CallError::Unknown(_)) => Self::Invalid,
            Err(CallError::Limited(_)) => Self::Refused,
            Err(CallError::Failed(Failure { reason: Reason::Timeout, .. })) => Self::Timeout,
            Err(CallError::Failed(_)) => Self::Failed,
            Err(CallError::Cancelled) => Self::Cancelled,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// No client chooses the keys, so the hash need not stand up to one.
type Map<K, V> = DashMap<K, V, foldhash::fast::RandomState>;

/// Applies [`Metrics`].
pub type MetricsLayer = CallLayer<Metrics>;

/// Handles to the series, kept so that a call need not look its labels up.
#[derive(Debug)]
pub struct Metrics {
    in_flight: Gauge,
    refusals: [Counter; 2],
    pulse: Arc<Pulse>,
    /// By upstream, by `method as usize`, then by tool.
    series: Map<Arc<str>, [Map<String, Arc<Series>>; Method::ALL.len()]>,
}

#[derive(Debug)]
struct Series {
    labels: [(&'static str, String); 3],
    duration: Histogram,
    calls: [OnceLock<Counter>; Ending::NAMES.len()],
}

impl MetricsLayer {
    /// A layer that records to the recorder installed by now.
    #[expect(clippy::new_without_default, reason = "it registers series, which a default should not")]
    pub fn new() -> Self {
        describe_counter!("portico_calls_total", "Calls that have ended.");
        describe_histogram!(
            "portico_call_duration_seconds",
            "Time from taking a call in to its last message."
        );
        describe_gauge!("portico_calls_in_flight", "Calls that have begun and not ended.");
        describe_counter!("portico_refusals_total", "Calls and requests that were turned away.");
        let refusals = [Limit::Rate, Limit::Concurrency]
            .map(|limit| counter!("portico_refusals_total", "reason" => limit.name()));
        Metrics {
            in_flight: gauge!("portico_calls_in_flight"),
            refusals,
            pulse: Arc::default(),
            series: Map::default(),
        }
        .into()
    }

    /// Its counts of all calls together.
    pub fn pulse(&self) -> Arc<Pulse> {
        Arc::clone(&self.0.pulse)
    }
}

impl Concern for Metrics {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let (metrics, series, received) = (Arc::clone(self), self.series_of(&call), call.received);
        self.in_flight.increment(1);
        observed(inner.call(call), move |outcome| {
            let (ending, duration) = (Ending::of(outcome), received.elapsed());
            metrics.in_flight.decrement(1);
            metrics.pulse.record(duration, ending == Ending::Ok);
            series.duration.record(duration);
            let register = || {
                counter!(
                    "portico_calls_total",
                    &[&series.labels[..], &[("outcome", ending.name().to_owned())]].concat()
                )
            };
            series.calls[ending as usize].get_or_init(register).increment(1);
            if let Err(CallError::Limited(refusal)) = outcome {
                metrics.refusals[refusal.limit as usize].increment(1);
            }
        })
    }
}

impl Metrics {
    fn series_of(&self, call: &Call) -> Arc<Series> {
        let upstream = call.upstream().map_or(UNROUTED, |upstream| upstream);
        let methods = self
            .series
            .get(upstream)
            .unwrap_or_else(|| self.series.entry(upstream.into()).or_default().downgrade());
        let (tools, tool) = (&methods[call.method as usize], call.listed_name().unwrap_or_default());
        if let Some(series) = tools.get(tool) {
            return Arc::clone(&series);
        }
        let tool = if tools.len() < MAX_TOOLS { tool } else { "(other)" };
        let series = tools.entry(tool.to_owned()).or_insert_with(|| {
            let labels = [("upstream", upstream), ("method", call.method.name()), ("tool", tool)]
                .map(|(key, value)| (key, value.to_owned()));
            // A histogram for each tool would multiply the series by twenty.
            Arc::new(Series {
                duration: histogram!("portico_call_duration_seconds", &labels[..2]),
                labels,
                calls: Default::default(),
            })
        });
        Arc::clone(&series)
    }
}

#[cfg(test)]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;
    use portico_protocol::ListKind;
    use tower::{Layer, ServiceExt};

    use super::*;
    use crate::stub;

    #[tokio::test(start_paused = true)]
    async fn a_call_is_in_flight_until_its_last_message_and_an_unknown_name_makes_no_label() {
        let recorder = PrometheusBuilder::new().build_recorder();
        let _installed = metrics::set_default_local_recorder(&recorder);
        let has = |line: &str| recorder.handle().render().lines().any(|rendered| rendered == line);
        let service = MetricsLayer::new().layer(stub::streaming(1));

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
