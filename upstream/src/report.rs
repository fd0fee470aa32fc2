//! Things that an operator should hear about.

use std::{
    collections::HashMap,
    fmt::Display,
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use portico_protocol::printable;

/// An upstream can cause the same incident thousands of times a second; once a minute is enough to hear.
const QUIET: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Incident {
    UpstreamStartFailed,
    UpstreamLost,
    UpstreamGaveUp,
    ListFailed,
    NotificationDropped,
    ServerRequestDropped,
    SseStreamUnavailable,
    CatalogCollision,
    CatalogBadTemplate,
    ToolWithheld,
}

impl Incident {
    fn name(self) -> &'static str {
        match self {
            Self::UpstreamStartFailed => "upstream_start_failed",
            Self::UpstreamLost => "upstream_lost",
            Self::UpstreamGaveUp => "upstream_gave_up",
            Self::ListFailed => "list_failed",
            Self::NotificationDropped => "notification_dropped",
            Self::ServerRequestDropped => "server_request_dropped",
            Self::SseStreamUnavailable => "sse_stream_unavailable",
            Self::CatalogCollision => "catalog_collision",
            Self::CatalogBadTemplate => "catalog_bad_template",
            Self::ToolWithheld => "tool_withheld",
        }
    }

    pub fn report(self, upstream: &str, subject: &str, detail: impl Display) {
        type Recent = HashMap<(Incident, String, String), Instant>;
        static RECENT: LazyLock<Mutex<Recent>> = LazyLock::new(Mutex::default);

        let subject = printable(subject, 200).to_string();
        let key = (self, upstream.to_owned(), subject.clone());
        let mut recent = RECENT.lock();
        if recent.get(&key).is_some_and(|last| last.elapsed() < QUIET) {
            return;
        }
        if recent.len() >= MAX_REMEMBERED {
            recent.clear();
        }
        recent.insert(key, Instant::now());
        drop(recent);
        let subject = (!subject.is_empty()).then_some(tracing::field::display(subject));
        tracing::warn!(event = %self.name(), %upstream, subject, "{}", printable(&detail.to_string(), 4000));
    }
}
