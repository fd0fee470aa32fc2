//! Counts and times calls: in its [`Tally`] as they end, and otherwise through the installed `metrics` recorder.
//!
//! Every label value comes from the configuration or the catalog, so no client can make a new series.
//!
//! ```
//! use portico_middleware::metrics::MetricsLayer;
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(MetricsLayer::new());
//! ```

mod tally;

use std::sync::Arc;

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use portico_protocol::{Call, CallError, FailureReason, Limit, Outcome, UpstreamFailure};
use portico_telemetry::call_stats::CallStats;

pub use self::tally::Tally;
use crate::{CallFuture, CallLayer, Concern, Inner, layer::observed};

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
            Err(CallError::Failed(UpstreamFailure { reason: FailureReason::Timeout, .. })) => Self::Timeout,
            Err(CallError::Failed(_)) => Self::Failed,
            Err(CallError::Cancelled) => Self::Cancelled,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// Applies [`Metrics`].
pub type MetricsLayer = CallLayer<Metrics>;

/// Handles to the series, kept so that a call need not look its labels up.
#[derive(Debug)]
pub struct Metrics {
    in_flight: Gauge,
    refusals: [Counter; 2],
    pulse: Arc<CallStats>,
    tally: Arc<Tally>,
}

impl MetricsLayer {
    /// A layer that records to the recorder installed by now.
    #[expect(clippy::new_without_default, reason = "it registers series, which a default should not")]
    pub fn new() -> Self {
        describe_gauge!("portico_calls_in_flight", "Calls that have begun and not ended.");
        describe_counter!("portico_refusals_total", "Calls and requests that were turned away.");
        let refusals = [Limit::Rate, Limit::Concurrency]
            .map(|limit| counter!("portico_refusals_total", "reason" => limit.name()));
        Metrics {
            in_flight: gauge!("portico_calls_in_flight"),
            refusals,
            pulse: Arc::default(),
            tally: Arc::default(),
        }
        .into()
    }

    /// Its counts by upstream and tool, which belong in a scrape beside the recorder's.
    pub fn tally(&self) -> Arc<Tally> {
        Arc::clone(&self.0.tally)
    }

    /// Its counts of all calls together.
    pub fn pulse(&self) -> Arc<CallStats> {
        Arc::clone(&self.0.pulse)
    }
}

impl Concern for Metrics {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let (metrics, series, received) = (Arc::clone(self), self.tally.series_of(&call), call.received);
        self.in_flight.increment(1);
        observed(inner.call(call), move |outcome| {
            let (ending, duration) = (Ending::of(outcome), received.elapsed());
            metrics.in_flight.decrement(1);
            metrics.pulse.record(duration, ending == Ending::Ok);
            series.record(ending, duration);
            if let Err(CallError::Limited(refusal)) = outcome {
                metrics.refusals[refusal.limit as usize].increment(1);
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
    use crate::stub;

    #[tokio::test(start_paused = true)]
    async fn a_call_is_in_flight_until_its_last_message_and_an_unknown_name_makes_no_label() {
        let recorder = PrometheusBuilder::new().build_recorder();
        let _installed = metrics::set_default_local_recorder(&recorder);
        let layer = MetricsLayer::new();
        let scrape = || recorder.handle().render() + &layer.tally().to_string();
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
