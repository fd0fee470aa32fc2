//! The steps of one start of an instance, from waiting for its turn to publishing its lists, and closing its links.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use portico_config::{Launch, UpstreamConfig};
use portico_protocol::{CallError, Era, FailureReason, ListKind};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Instance, Role,
    health::ServerLoad,
    lists::ListReader,
    probe,
    processes::{ProcessPermit, Purpose},
    saving::ListSaver,
    session,
};
use crate::{
    catalog::{ByEra, Listing},
    folders::{FolderKey, Owner},
    mcp::link::{ConnectAs, Link, LinkContext, connect},
    supervisor::lease::Lease,
    transport::{Connections, StderrTail},
};

/// How long a start waits on lists while the upstream waits on a question that nobody can be asked yet.
const HELD_QUESTION_TIMEOUT: Duration = Duration::from_secs(1);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Waits until a child may be started, or until a caller's session is needed.
pub async fn wait_for_turn(instance: &Instance) -> Option<ProcessPermit> {
    if instance.role.is_session() {
        if instance.lists().listings.is_some() && !instance.varies {
            instance.publish(&[], |lists| lists.listings = None);
        }
        instance.usage.next_use().await;
    }
    if !matches!(instance.config().launch, Launch::Command(_)) {
        return None;
    }
    let processes = &instance.processes;
    let is_first = instance.state.borrow().first_start.is_none();
    Some(match &instance.role {
        Role::Personal { caller, common, .. } => {
            // This tells a probe that is still reading a late list to make way.
            let _waiting = Lease::new(common, None);
            if is_first {
                processes.hand_over_for(caller).await;
            }
            let permit = processes.add_for_caller(caller, || instance.config().max_instances).await;
            instance.state.send_modify(|state| state.started_at = Some(Instant::now()));
            permit
        }
        Role::Probe => processes.add_after_handover(Purpose::Probe).await,
        _ if is_first => processes.add_after_handover(Purpose::Shared).await,
        _ => processes.add(Purpose::Shared),
    })
}

pub fn new_context(
    instance: &Arc<Instance>,
    load: &ServerLoad,
    connections: &Arc<Connections>,
) -> Arc<LinkContext> {
    let era = instance.role.client().map_or(Era::Legacy, |client| client.revision.era());
    let own_redactor = instance.role.identity().map(|_| Arc::clone(&instance.redactor));
    Arc::new(LinkContext {
        upstream: Arc::clone(&instance.name),
        owner: instance.role.owner().map(|caller| (caller.clone(), era)),
        offer: instance.offered(),
        separates_cookies: instance.role.owner().is_none() && instance.config().instance.separates_callers(),
        connections: if instance.varies {
            instance.pool_state.connections.load_full()
        } else {
            Arc::clone(connections)
        },
        message_limit: instance.settings.load().gateway.message_limit,
        budget: instance.shared.budget.clone(),
        launcher: Arc::clone(&instance.shared.launcher),
        installed: instance.config().install.as_ref().map(|install| install.directory.clone()),
        observer: Arc::downgrade(instance) as Weak<_>,
        stderr: Arc::new(StderrTail::new(Arc::clone(&instance.stderr), own_redactor)),
        answered_calls: Arc::clone(&load.answered_calls),
        closing: CancellationToken::new(),
        tasks: TaskTracker::new(),
    })
}

/// Connects, and publishes the lists.
pub async fn start(
    instance: &Instance,
    context: &Arc<LinkContext>,
    saver: Option<&ListSaver<'_>>,
) -> Result<ByEra<Arc<Link>>, CallError> {
    let model = instance.role.common().filter(|_| instance.role.is_session() && !instance.varies);
    let links = match model {
        Some(common) => session::open(common, context).await?,
        None => connect_to_any(instance, context).await?,
    };
    if instance.role.identity().is_some() {
        instance.pool_state.note_links(&links);
    } else if let Some(rest) = links[0].transport.rest_api() {
        instance.pool_state.api.store(Some(Arc::clone(&rest.api)));
    }
    let mut revisions = links.each_ref().map(|link| link.server().revision).to_vec();
    revisions.dedup();
    // A session that is offered what the common one was has no reason to list anything else.
    let listings = if model.is_some() && instance.role.client().is_none() {
        instance.state.send_modify(|state| state.freshness = Default::default());
        None
    } else {
        let listings = read_lists(ListReader { instance, links: &links, saver }).await?;
        tracing::info!(
            upstream = %instance.name,
            caller = instance.role.owner().map(tracing::field::display),
            tools = listings[0].entries(ListKind::Tools).len(),
            "up, speaking {}",
            match instance.config().launch.is_mcp_server() {
                true => revisions.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and "),
                false => "plain HTTP".into(),
            }
        );
        Some(listings)
    };
    instance.state.send_modify(|state| {
        state.has_failed = false;
        state.needs_sign_in = false;
        state.unresponsive_since = None;
        state.transport = Some(links[0].transport.name());
        state.revisions = revisions;
    });
    if listings.is_some() {
        instance.publish(&[], |lists| {
            lists.listings = listings;
            lists.is_outdated = false;
            lists.is_withdrawn = false;
        });
    }
    Ok(links)
}

/// Tries each URL in turn. One that is silent gets only `health.timeout`, unless it is the last.
async fn connect_to_any(
    instance: &Instance,
    context: &Arc<LinkContext>,
) -> Result<ByEra<Arc<Link>>, CallError> {
    let config = instance.config();
    let balancer = &instance.pool_state.balancer;
    let mut order =
        config.remote().map(|it| balancer.start_order(it, instance.role.caller())).unwrap_or_default();
    let last = order.pop().unwrap_or_default();
    for position in order {
        match timeout(config.health.timeout, Box::pin(connect_to(instance, context, position))).await {
            Ok(Err(error)) if !is_about_credentials(&error) => {}
            Ok(outcome) => return outcome,
            Err(_) => balancer.note_outcome(position, true),
        }
    }
    connect_to(instance, context, last).await
}

pub async fn connect_to(
    instance: &Instance,
    context: &Arc<LinkContext>,
    url_position: usize,
) -> Result<ByEra<Arc<Link>>, CallError> {
    let config = instance.config();
    let identity = ConnectAs {
        api: instance.pool_state.api.load_full(),
        is_personal: instance.role.common().is_some(),
        ..connect_as(instance, &config).await
    };
    let links = connect(&config, &folder_key(instance), identity, url_position, context).await;
    if config.remote().is_some_and(|remote| !remote.other_urls.is_empty()) {
        let has_failed = links.as_ref().is_err_and(|error| !is_about_credentials(error));
        instance.pool_state.balancer.note_outcome(url_position, has_failed);
    }
    links
}

/// Every URL gets the same credentials, so such an error says nothing of the one that gave it.
pub fn is_about_credentials(error: &CallError) -> bool {
    matches!(error, CallError::Failed(failure) if matches!(failure.reason, FailureReason::Unauthorized | FailureReason::NeedsSignIn))
}

/// Closes links once their calls are done, or at once if the instance is stopping.
pub async fn close_when_drained(
    context: Arc<LinkContext>,
    links: Vec<Arc<Link>>,
    stopping: CancellationToken,
) {
    while links.iter().any(|link| link.pending.lock().has_calls_up_to(u64::MAX))
        && stopping.run_until_cancelled(sleep(DRAIN_POLL_INTERVAL)).await.is_some()
    {}
    context.closing.cancel();
    context.tasks.close();
    context.tasks.wait().await;
}

async fn connect_as(instance: &Instance, config: &UpstreamConfig) -> ConnectAs {
    match instance.role.identity() {
        Some(identity) => identity.connect_as(&instance.shared, config),
        None if instance.varies => probe::connect_as(instance, config).await,
        None => {
            let account = instance.shared.accounts.of(&instance.name, &config.launch);
            ConnectAs { credentials: account.map(|account| Box::new(account) as _), ..ConnectAs::default() }
        }
    }
}

async fn read_lists(reader: ListReader<'_>) -> Result<ByEra<Arc<Listing>>, CallError> {
    let mut reading = std::pin::pin!(reader.read_all());
    loop {
        match timeout(HELD_QUESTION_TIMEOUT, &mut reading).await {
            Ok(listings) => return listings,
            Err(_) => drop(reader.links[Era::Legacy as usize].questions.take_held()),
        }
    }
}

/// What decides where the folders of its child are.
fn folder_key(instance: &Instance) -> FolderKey {
    let settings = instance.settings.load();
    let owner = match &instance.role {
        Role::Personal { caller, .. } => Owner::Caller(settings.gateway.access.lasting_name(caller.name())),
        Role::Probe => Owner::Nobody,
        Role::Shared | Role::SoleClient(..) => {
            Owner::Shared { sole_caller: settings.upstream.folder_owner.clone() }
        }
    };
    FolderKey {
        state_dir: settings.gateway.state_dir.clone(),
        upstream: settings.upstream.name.clone(),
        owner,
    }
}
