//! Turns the incidents that arise while the upstreams' lists are read into findings.

use std::{collections::HashMap, fmt, sync::mpsc};

use portico_telemetry::Incident;
use tracing::{Metadata, Subscriber, field::Field};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use super::Finding;

/// The other events repeat what the doctor finds out by itself, or say nothing about the catalog.
const WANTED: [&str; 6] = [
    "catalog_collision",
    "catalog_bad_template",
    "tool_withheld",
    "entry_withheld",
    "entry_repaired",
    "list_failed",
];

/// Installs a collector as the process's `tracing` subscriber, and returns the channel of its findings.
pub fn collect() -> mpsc::Receiver<Finding> {
    let (sender, receiver) = mpsc::channel();
    tracing_subscriber::registry().with(Collector(sender)).init();
    receiver
}

struct Collector(mpsc::Sender<Finding>);

impl<S: Subscriber> Layer<S> for Collector {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target() == Incident::TARGET
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut fields = HashMap::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = fields.insert(field.name(), format!("{value:?}"))
        });
        let [event, upstream, subject, detail] =
            ["event", "upstream", "subject", "message"].map(|name| fields.remove(name).unwrap_or_default());
        if let Some(check) = WANTED.into_iter().find(|wanted| *wanted == event) {
            let message = format!("upstream `{upstream}`: {check} `{subject}`: {detail}");
            drop(self.0.send(Finding::new(check, message)));
        }
    }
}
