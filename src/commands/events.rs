//! The events of a command that changes what a gateway has stored.

use std::{path::PathBuf, sync::Arc};

use portico_config::{Config, LogLevel};
use portico_telemetry::journal::{Events, Journal};
use portico_webhooks::Notifier;

use crate::{executor, logging, redaction};

/// Does `work`, and sends its events to `notify`, and to the gateway's journal if its file is here. The file is neither
/// made nor rotated, since a new one would belong to whoever runs the command, and the gateway might not be able to
/// write to it.
pub fn with_events<T>(config: &Config, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // Here `/dev/stdout` would be the command's own output.
    let is_shared =
        |file: &PathBuf| file.is_file() && !["/dev", "/proc"].iter().any(|folder| file.starts_with(folder));
    let file = config.log_file.clone().filter(is_shared);
    let (journal, _writer) = file.map(|file| Journal::open(Some(file), u64::MAX)).transpose()?.unzip();
    let events = Events::new(journal.unwrap_or_else(Journal::unwritten));
    let notifier = Notifier::new(config);
    let quiet = Config { log_level: LogLevel::Error, ..config.clone() };
    logging::start(&quiet, Arc::new(redaction::redactor(config)?), Arc::new(events), notifier.clone())?;
    executor::block_on(async {
        tokio::spawn(notifier.clone().run());
        let outcome = work.await;
        notifier.flush().await;
        outcome
    })
}
