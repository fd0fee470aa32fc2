//! All that the gateway records about itself: the log, the journal, the daily totals, metrics and traces.

use std::{env, sync::Arc, time::Duration};

use anyhow::Context;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use opentelemetry::{global::BoxedTracer, trace::TracerProvider};
use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use portico_config::Config;
use portico_net::{Proxy, client_builder};
use portico_protocol::redact::Redactor;
use portico_telemetry::journal::{Events, Journal, Writer};
use portico_usage::Counter;
use portico_webhooks::Notifier;

use crate::{logging, redaction};

const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// The recorders of a running gateway. Dropping it writes out whatever is still in memory.
pub struct Telemetry {
    pub redactor: Arc<Redactor>,
    pub journal: Journal,
    pub usage: Counter,
    pub payloads: Option<Journal>,
    pub metrics: PrometheusHandle,
    pub events: Arc<Events>,
    pub notifier: Notifier,
    spans: Option<SdkTracerProvider>,
    _writers: [Option<Writer>; 2],
}

impl Telemetry {
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let redactor = Arc::new(redaction::redactor(config)?);
        // The recorder is given no histograms, so it needs no upkeep.
        let metrics = PrometheusBuilder::new().install_recorder()?;
        let open = |path| Journal::open(path, config.log_max_bytes);
        let (journal, writer) = open(config.log_file.clone())?;
        let (payloads, payload_writer) =
            config.debug_payload_log.clone().map(|path| open(Some(path))).transpose()?.unzip();
        let events = Arc::new(Events::new(journal.clone()));
        let notifier = Notifier::new(config);
        logging::start(config, Arc::clone(&redactor), Arc::clone(&events), notifier.clone())?;
        let spans = span_export()?;
        let _writers = [Some(writer), payload_writer];
        Ok(Self {
            redactor,
            journal,
            usage: Counter::default(),
            payloads,
            metrics,
            events,
            notifier,
            spans,
            _writers,
        })
    }

    /// Telemetry that records nothing.
    pub fn silent(redactor: Arc<Redactor>) -> Self {
        Self {
            redactor,
            journal: Journal::unwritten(),
            usage: Counter::default(),
            payloads: None,
            metrics: PrometheusBuilder::new().build_recorder().handle(),
            events: Arc::new(Events::new(Journal::unwritten())),
            notifier: Notifier::default(),
            spans: None,
            _writers: [None, None],
        }
    }

    pub fn tracer(&self) -> Option<BoxedTracer> {
        self.spans.as_ref().map(|provider| BoxedTracer::new(Box::new(provider.tracer("portico"))))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        drop(self.spans.as_ref().map(|provider| provider.shutdown_with_timeout(LAST_EXPORT_TIMEOUT)));
        self.events.flush();
    }
}

/// A client with the same proxies and certificates as the program's others.
fn export_client(endpoint: Option<String>, timeout: Duration) -> anyhow::Result<reqwest::blocking::Client> {
    // With no endpoint the collector is on loopback, and the exporter itself reports one that is malformed.
    let endpoint = endpoint.and_then(|endpoint| endpoint.parse().ok());
    let proxy = endpoint.as_ref().map_or(Ok(None), Proxy::for_url)?;
    let builder = client_builder(proxy.as_ref())?.redirect(reqwest::redirect::Policy::default());
    let builder = reqwest::blocking::ClientBuilder::from(builder).timeout(timeout);
    // A blocking client cannot be built on a thread of the runtime.
    let built = std::thread::Builder::new().spawn(|| builder.build())?.join();
    Ok(built.map_err(|_| anyhow::anyhow!("cannot set up the HTTP client for OTLP export"))??)
}

/// The exporter, if the standard variables ask for one. The SDK reads the rest of them itself.
pub fn span_export() -> anyhow::Result<Option<SdkTracerProvider>> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let otlp = |suffix| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
    };
    let is_wanted = variable("OTEL_TRACES_EXPORTER")
        .map_or(otlp("ENDPOINT").is_some(), |names| names.split(',').any(|name| name.trim() == "otlp"));
    if !is_wanted
        || variable("OTEL_SDK_DISABLED").is_some_and(|disabled| disabled.eq_ignore_ascii_case("true"))
    {
        return Ok(None);
    }
    if otlp("PROTOCOL").is_some_and(|protocol| protocol != "http/protobuf") {
        tracing::warn!("spans are not exported: the only OTLP protocol that Portico has is http/protobuf");
        return Ok(None);
    }
    let timeout = otlp("TIMEOUT").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
    let client = export_client(otlp("ENDPOINT"), timeout.unwrap_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT))?;
    let exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(client)
        .build()
        .context("cannot set up OTLP export from the OTEL_* variables")?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|list| list.contains("service.name="));
    let resource =
        if is_named { Resource::builder() } else { Resource::builder().with_service_name("portico") };
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build());
    Ok(Some(provider.build()))
}
