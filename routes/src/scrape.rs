//! `/metrics`.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    response::IntoResponse,
};
use http::{StatusCode, header};
use metrics::{counter, describe_counter, describe_gauge, gauge};
use portico_runtime::Budget;
use portico_upstream::Supervisor;

use crate::{error::Rejection, gateway::Gateway};

/// The labels name every upstream and tool, which a restricted caller is not meant to know of.
pub async fn for_callers(
    State(gateway): State<Arc<Gateway>>,
    supervisor: Extension<Arc<Supervisor>>,
    request: Request,
) -> Result<impl IntoResponse, Rejection> {
    let credential = gateway.credential(request.extensions())?;
    if !gateway.current().config.access.shows_metrics(credential.caller.entry()) {
        counter!("portico_refusals_total", "reason" => "forbidden").increment(1);
        let why = "A restricted client needs `metrics: true` to read this";
        return Err(Rejection::new(StatusCode::FORBIDDEN, why));
    }
    Ok(for_anyone(State(gateway), supervisor).await)
}

pub async fn for_anyone(
    State(gateway): State<Arc<Gateway>>,
    supervisor: Extension<Arc<Supervisor>>,
) -> impl IntoResponse {
    describe_gauge!("portico_upstream_up", "Whether an upstream could take a call.");
    describe_counter!("portico_upstream_restarts_total", "Starts of an upstream after a failure.");
    describe_gauge!("portico_upstream_instances", "Callers' own children or sessions.");
    describe_counter!(
        "portico_upstream_evictions_total",
        "Callers' instances that were stopped to make room."
    );
    describe_gauge!("portico_buffered_bytes", "What counts against buffer_limit.");
    describe_gauge!("portico_tasks", "Tasks that are alive in the runtime.");
    let Budget { requests, replies, notifications, .. } = &gateway.budget;
    for (kind, quota) in [("requests", requests), ("replies", replies), ("notifications", notifications)] {
        gauge!("portico_buffered_bytes", "kind" => kind).set(quota.used() as f64);
    }
    gauge!("portico_tasks").set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as f64);
    for status in supervisor.statuses() {
        let name = &status.upstream.name;
        gauge!("portico_upstream_up", "upstream" => name.clone()).set(u8::from(status.is_up()));
        counter!("portico_upstream_restarts_total", "upstream" => name.clone()).absolute(status.restarts);
        let instances = status.instances.unwrap_or_default();
        for (state, count) in [("up", instances.up), ("failed", instances.failed)] {
            gauge!("portico_upstream_instances", "upstream" => name.clone(), "state" => state)
                .set(count as f64);
        }
        counter!("portico_upstream_evictions_total", "upstream" => name.clone()).absolute(instances.evicted);
    }
    if let Some(replicas) = gateway.store.replicas() {
        describe_gauge!("portico_store_up", "Whether the store that replicas share can be used.");
        gauge!("portico_store_up").set(u8::from(replicas.is_connected()));
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], (gateway.metrics)() + &process())
}

/// The process metrics are written here because the recorder's counters hold whole numbers, and CPU time is not one.
fn process() -> String {
    let process = metrics_process::collector::collect();
    let whole = |value: Option<u64>| value.map(|value| value as f64);
    let started = whole(process.start_time_seconds);
    let figures = [
        ("cpu_seconds_total", "counter", "User and system CPU time spent.", process.cpu_seconds_total),
        ("resident_memory_bytes", "gauge", "Resident memory.", whole(process.resident_memory_bytes)),
        ("virtual_memory_bytes", "gauge", "Virtual memory.", whole(process.virtual_memory_bytes)),
        ("open_fds", "gauge", "Open file descriptors.", whole(process.open_fds)),
        ("max_fds", "gauge", "The limit on open file descriptors.", whole(process.max_fds)),
        ("threads", "gauge", "Threads.", whole(process.threads)),
        ("start_time_seconds", "gauge", "When the process started, since the Unix epoch.", started),
    ];
    let lines = figures.into_iter().filter_map(|(name, kind, help, value)| {
        let name = format!("process_{name}");
        Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {}\n", value?))
    });
    lines.collect()
}
