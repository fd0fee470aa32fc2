//! `notify`: a queue of events, and the task that posts them in order.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::StatusCode;
use portico_config::Config;
use portico_protocol::{Json, random_id};
use portico_telemetry::{Incident, journal::Occurrence};
use serde::Serialize;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::{sleep, timeout},
};

use crate::{PostError, WebhookClient};

const MAX_QUEUED: usize = 1000;
const MAX_ATTEMPTS: u32 = 8;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// The wait after the first failure. It doubles each time, so the attempts span about a minute.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// How long a process that is ending waits for the queue to empty.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

struct Destination {
    client: WebhookClient,
    events: Vec<Incident>,
}

enum Job {
    Post(Bytes),
    /// Says that all before it is done.
    Flush(oneshot::Sender<()>),
}

/// Takes events without ever waiting. The default has nowhere to post them. Its clones share the queue.
#[derive(Clone)]
pub struct Notifier {
    destination: Arc<ArcSwapOption<Destination>>,
    queue: mpsc::Sender<Job>,
    queued: Arc<Mutex<mpsc::Receiver<Job>>>,
}

impl Default for Notifier {
    fn default() -> Self {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        Self { destination: Arc::default(), queue, queued: Arc::new(Mutex::new(queued)) }
    }
}

/// Slack shows `text`, and ignores the members that are for other programs.
#[derive(Serialize)]
struct Notification<'a> {
    text: String,
    /// Without these two, Slack would format an upstream's words, and fetch any link in them.
    mrkdwn: bool,
    unfurl_links: bool,
    time: String,
    #[serde(flatten)]
    occurrence: &'a Occurrence,
}

impl Notifier {
    /// A notifier for this configuration's `notify`, if it has one. Nothing is posted until it [runs](Self::run).
    pub fn new(config: &Config) -> Self {
        let notifier = Self::default();
        notifier.reconfigure(config);
        notifier
    }

    /// Events that are still in the queue go to the new address, so a reload can mend a wrong one.
    pub fn reconfigure(&self, config: &Config) {
        let destination = config.notify.clone().and_then(|notify| {
            Some(Destination { client: WebhookClient::new(notify.webhook?), events: notify.events })
        });
        self.destination.store(destination.map(Arc::new));
    }

    /// Queues an event if it is of a chosen kind. Its text must have been redacted.
    pub fn offer(&self, occurrence: &Occurrence) {
        let Some(destination) = &*self.destination.load() else { return };
        if Incident::named(&occurrence.event).is_some_and(|event| destination.events.contains(&event))
            && self.queue.try_send(Job::Post(body(occurrence))).is_err()
        {
            count("dropped");
        }
    }

    /// Gives the events in the queue a moment to be posted.
    pub async fn flush(&self) {
        let (done, is_done) = oneshot::channel();
        let emptied = async {
            drop(self.queue.send(Job::Flush(done)).await);
            is_done.await
        };
        drop(timeout(FLUSH_TIMEOUT, emptied).await);
    }

    /// Posts each event in turn, for ever.
    pub async fn run(self) {
        let mut queued = self.queued.lock().await;
        while let Some(job) = queued.recv().await {
            match job {
                Job::Post(body) => self.deliver(body).await,
                Job::Flush(done) => _ = done.send(()),
            }
        }
    }

    async fn deliver(&self, body: Bytes) {
        let id = random_id();
        for attempt in 1..=MAX_ATTEMPTS {
            let Some(destination) = self.destination.load_full() else { return };
            let Err(error) = destination.client.post(&id, body.clone(), ATTEMPT_TIMEOUT).await else {
                return count("sent");
            };
            match retry_delay(&error, attempt) {
                Some(delay) => sleep(delay).await,
                None => {
                    // This is no event, since that would be posted in its turn.
                    tracing::warn!("an event was not posted to `notify.url`: {error}");
                    return count("failed");
                }
            }
        }
    }
}

/// How long to wait before another attempt, if there is to be one.
fn retry_delay(error: &PostError, attempt: u32) -> Option<Duration> {
    let may_pass = |status: &StatusCode| {
        status.is_server_error()
            || matches!(*status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
    };
    let asked_for = match error {
        PostError::Status(status, _) if !may_pass(status) => return None,
        PostError::Status(_, asked_for) => asked_for.unwrap_or_default(),
        PostError::Unreachable(_) | PostError::Timeout(_) => Duration::ZERO,
    };
    let backoff = FIRST_RETRY_DELAY * 2_u32.pow(attempt - 1);
    (attempt < MAX_ATTEMPTS).then(|| backoff.max(asked_for).min(MAX_RETRY_DELAY))
}

fn count(outcome: &'static str) {
    metrics::counter!("portico_notifications_total", "outcome" => outcome).increment(1);
}

fn body(occurrence: &Occurrence) -> Bytes {
    let Occurrence { event, upstream, subject, detail } = occurrence;
    let about: Vec<_> = [upstream, subject].into_iter().filter(|name| !name.is_empty()).cloned().collect();
    let about = if about.is_empty() { String::new() } else { format!(" ({})", about.join("/")) };
    // In Slack these three characters make mentions and links.
    let text = format!("Portico: {event}{about}: {detail}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    Json::of(&Notification { text, mrkdwn: false, unfurl_links: false, time, occurrence }).into()
}

#[cfg(test)]
mod tests {
    use portico_config::{Notify, Process, Sources, Webhook, load_single};

    use super::*;

    #[test]
    fn the_queue_takes_only_the_chosen_events_and_no_more_than_a_thousand() {
        let sources = Sources::new(Process { state_dir: Some("/unused".into()), ..Process::default() });
        let mut config = load_single(&sources, "up", "unused".into(), Vec::new()).unwrap().config;
        let webhook = Some(Webhook { url: "http://127.0.0.1/".parse().unwrap(), key: None });
        config.notify = Some(Notify { webhook, events: vec![Incident::ToolChanged] });
        let notifier = Notifier::new(&config);
        let offer =
            |event: &str| notifier.offer(&Occurrence { event: event.into(), ..Occurrence::default() });
        offer("auth_failed");
        assert_eq!(notifier.queued.blocking_lock().len(), 0);
        (0..1500).for_each(|_| offer("tool_changed"));
        assert_eq!(notifier.queued.blocking_lock().len(), 1000);
    }

    #[test]
    fn only_a_failure_that_may_pass_is_retried_and_not_for_ever() {
        let status = |code, seconds: Option<u64>| {
            PostError::Status(StatusCode::from_u16(code).unwrap(), seconds.map(Duration::from_secs))
        };
        let millis = |error, attempt| retry_delay(&error, attempt).map(|delay| delay.as_millis());
        assert_eq!(
            [1, 2, 7, 8].map(|attempt| millis(status(503, None), attempt)),
            [Some(500), Some(1000), Some(32_000), None]
        );
        assert_eq!(
            [5, 3600].map(|seconds| millis(status(429, Some(seconds)), 1)),
            [Some(5000), Some(60_000)]
        );
        assert_eq!([302, 400, 404].map(|code| millis(status(code, None), 1)), [None; 3]);
    }
}
