//! The common instance's links to each of several URLs: opening them, checking their health, and opening them again.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use portico_config::Remote;
use portico_protocol::{CallError, Era, FailureReason};
use portico_telemetry::Incident;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::{
    Instance, Role,
    backoff::Backoff,
    health::{self, ServerLoad},
    history::FAILURE_COUNT_LIFETIME,
    start::{close_when_drained, connect_to, is_about_credentials, new_context},
};
use crate::{
    catalog::ByEra,
    mcp::link::{Link, LinkContext},
    transport::without_secrets,
};

/// A task that outlasts such a link opens another.
const EXTRA_LINK_LIFETIME: Duration = Duration::from_secs(30);

/// Keeps the balancer supplied with links for ever, if this is the instance to do so.
pub async fn keep_open(instance: &Arc<Instance>) {
    let config = instance.config();
    let is_common = matches!(instance.role, Role::Shared | Role::SoleClient(..));
    if let Some(remote) = config.remote().filter(|remote| is_common && !remote.other_urls.is_empty()) {
        join_all(remote.urls().enumerate().map(|(position, url)| keep_one_open(instance, position, url)))
            .await;
    }
}

async fn keep_one_open(instance: &Arc<Instance>, position: usize, url: &Url) {
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let (incident, cause) = run_once(instance, position).await;
        instance.pool_state.balancer.note_outcome(position, true);
        if incident != Incident::UpstreamStartFailed && started.elapsed() >= FAILURE_COUNT_LIFETIME {
            failures = 0;
        }
        failures += 1;
        let url = without_secrets(url);
        incident.report(&instance.name, &url, format_args!("{} at {url} {cause}", instance.name));
        let config = instance.config();
        sleep(Backoff::after(failures, config.restart, &config.launch).unasked.unwrap_or_default()).await;
    }
}

/// Resolves once the URL is down, with a phrase that follows the upstream's name.
async fn run_once(instance: &Arc<Instance>, position: usize) -> (Incident, String) {
    let load = ServerLoad::default();
    let mut open = OpenLinks::new(instance, &load);
    let links = match open.connect(position).await {
        Ok(links) => links,
        Err(error) => return (Incident::UpstreamStartFailed, cause_of(error)),
    };
    instance.pool_state.balancer.add(links);
    let lost = |link: &Link| {
        (Incident::UpstreamLost, link.cause.get().map_or("was lost".into(), ToString::to_string))
    };
    tokio::select! {
        () = links[0].closed() => lost(&links[0]),
        () = links[1].closed() => lost(&links[1]),
        cause = health::until_unresponsive(instance, links, &load) => {
            links.iter().for_each(|link| link.close_as_unresponsive(&cause));
            (Incident::UpstreamUnresponsive, cause)
        }
    }
}

/// A link for a question or a task that has to go on at its URL, although the instance is at another by now.
pub async fn open_for_a_while(
    instance: &Arc<Instance>,
    position: usize,
    era: Era,
) -> Result<Arc<Link>, CallError> {
    let lost = |cause: &str| {
        instance.failure(
            FailureReason::Unavailable,
            format!("has lost the URL at which this call began: it {cause}"),
        )
    };
    if instance.config().remote().is_none_or(|remote| position >= remote.urls().count()) {
        return Err(lost("is no longer in the configuration"));
    }
    let mut open = OpenLinks::new(instance, &ServerLoad::default());
    let links = open.connect(position).await.map_err(|error| lost(&cause_of(error)))?;
    let link = Arc::clone(&links[era as usize]);
    let ended = instance.retiring.clone();
    tokio::spawn(async move {
        ended.run_until_cancelled(sleep(EXTRA_LINK_LIFETIME)).await;
        drop(open);
    });
    Ok(link)
}

/// Connects once to each of several URLs, and returns a sentence about each that fails.
pub async fn check(instance: &Arc<Instance>) -> Vec<String> {
    let config = instance.config();
    let urls =
        config.remote().filter(|remote| !remote.other_urls.is_empty()).into_iter().flat_map(Remote::urls);
    let attempts = urls.enumerate().map(async |(position, url)| {
        let error = OpenLinks::new(instance, &ServerLoad::default()).connect(position).await.err()?;
        // Such an upstream is not expected to let in anyone but a caller.
        let is_expected = instance.varies && is_about_credentials(&error);
        (!is_expected).then(|| format!("{} at {} {}", instance.name, without_secrets(url), cause_of(error)))
    });
    join_all(attempts).await.into_iter().flatten().collect()
}

fn cause_of(error: CallError) -> String {
    match error {
        CallError::Failed(failure) => failure.detail,
        error => format!("refused to start: {error}"),
    }
}

/// However a run ends, its links take no more calls, and close once those that they have are done.
struct OpenLinks {
    instance: Arc<Instance>,
    context: Arc<LinkContext>,
    links: Option<ByEra<Arc<Link>>>,
}

impl OpenLinks {
    fn new(instance: &Arc<Instance>, load: &ServerLoad) -> Self {
        Self {
            instance: Arc::clone(instance),
            context: new_context(instance, load, &Arc::default()),
            links: None,
        }
    }

    async fn connect(&mut self, position: usize) -> Result<&ByEra<Arc<Link>>, CallError> {
        let limit = self.instance.config().startup_timeout;
        let late = |_| {
            self.instance.failure(
                FailureReason::Unavailable,
                format!("did not start within startup_timeout ({limit:?})"),
            )
        };
        let links = timeout(limit, Box::pin(connect_to(&self.instance, &self.context, position)))
            .await
            .map_err(late)??;
        Ok(self.links.insert(links))
    }
}

impl Drop for OpenLinks {
    fn drop(&mut self) {
        let Self { instance, context, links } = self;
        links.iter().for_each(|links| instance.pool_state.balancer.remove(links));
        let links = links.take().map(Vec::from).unwrap_or_default();
        instance.shared.tasks.spawn(close_when_drained(
            Arc::clone(context),
            links,
            instance.stopping.clone(),
        ));
    }
}
