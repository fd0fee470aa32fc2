//! The order of the layers, outermost first, and the reason for each position.

use std::{collections::HashSet, fs, sync::Arc, time::Duration};

use axum::response::IntoResponse;
use portico_config::{Config, Paths, UpstreamConfig};
use portico_middleware::{
    Limited,
    audit::AuditLayer,
    auth::AuthLayer,
    branch::BranchLayer,
    concurrency::ConcurrencyLayer,
    cors::CorsLayer,
    metrics::MetricsLayer,
    origin::{OriginLayer, Trusted},
    payloads::PayloadLayer,
    policy::{Policy, PolicyLayer},
    rate::RateLayer,
    redact::RedactLayer,
    request_id::RequestIdLayer,
    retry::RetryLayer,
    rewrite::{Mount, RewriteLayer},
    timeout::TimeoutLayer,
    trace::TraceLayer,
    truncate::TruncateLayer,
};
use portico_protocol::{
    CallService, Target,
    redact::{Redactor, is_distinctive},
};
use portico_routes::{Admin, Gateway, GatewayParts, Host, Signer};
use portico_runtime::Budget;
use portico_store::{Replicas, Store};
use portico_telemetry::call_stats::CallStats;
use portico_upstream::{
    Catalogs, Forwarder, ReloadDiff, Router, Sink, Subscriptions, Supervisor, credentials::Accounts,
};
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;

use crate::{
    listener::HttpService,
    swap::Swap,
    telemetry::{self, Telemetry},
};

const KEY_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Both stacks, as the configuration now has them.
pub struct Stacks {
    pub gateway: Arc<Gateway>,
    pub catalogs: Arc<Catalogs>,
    pub supervisor: Arc<Supervisor>,
    pub accounts: Arc<Accounts>,
    pub budget: Budget,
    pub http: Swap<HttpService>,
    admin: Option<Arc<Admin>>,
    router: Router,
    layers: Layers,
}

/// The layers whose state outlives a configuration.
struct Layers {
    redactor: Arc<Redactor>,
    replicas: Option<Replicas>,
    audit: AuditLayer,
    metrics: MetricsLayer,
    trace: TraceLayer,
    payloads: PayloadLayer,
    caller_rate: RateLayer,
    caller_concurrency: ConcurrencyLayer,
    upstream_rate: RateLayer,
    upstream_concurrency: ConcurrencyLayer,
    truncate: TruncateLayer,
    request_id: RequestIdLayer,
    auth: AuthLayer,
}

impl Stacks {
    pub fn new(config: &Arc<Config>, telemetry: &Telemetry, store: Store, signer: Signer) -> Self {
        let ([callers, upstreams], redactor) =
            (Limited::of(config, store.replicas()), || Arc::clone(&telemetry.redactor));
        redact_key_files(config, &telemetry.redactor);
        let layers = Layers {
            redactor: redactor(),
            replicas: store.replicas().cloned(),
            audit: AuditLayer::new(telemetry.journal.clone(), redactor()),
            metrics: MetricsLayer::new(),
            trace: TraceLayer::new(telemetry.tracer(), redactor()),
            payloads: PayloadLayer::new(telemetry.payloads.clone(), redactor()),
            caller_rate: RateLayer::new(&callers),
            caller_concurrency: ConcurrencyLayer::new(&callers),
            upstream_rate: RateLayer::new(&upstreams),
            upstream_concurrency: ConcurrencyLayer::new(&upstreams),
            truncate: TruncateLayer::among(store.replicas(), result_limits(config, config)),
            request_id: RequestIdLayer::new(),
            auth: AuthLayer::new(&config.access, Paths::of(config), store.clone()),
        };
        let budget = Budget::new(config.max_calls, config.buffer_limit);
        let accounts = Arc::new(Accounts::new(store.clone(), redactor()));
        let catalogs = Catalogs::new(Arc::clone(config));
        let subscriptions = Subscriptions::new(Arc::clone(&catalogs), &budget);
        let sink = Sink::new(Arc::clone(&catalogs), Arc::clone(&subscriptions));
        let supervisor =
            Supervisor::new(Arc::clone(config), sink, budget.clone(), redactor(), Arc::clone(&accounts));
        let router = Router::new(Arc::clone(&supervisor), Arc::clone(&catalogs), Arc::clone(&subscriptions));
        let parts = GatewayParts {
            catalogs: Arc::clone(&catalogs),
            subscriptions,
            budget: budget.clone(),
            redactor: redactor(),
            store,
            signer,
        };
        let (recorder, tally) = (telemetry.metrics.clone(), layers.metrics.tally());
        let stack = calls(config, &supervisor, &router, &layers);
        let gateway =
            Gateway::new(Arc::clone(config), parts, stack, move || recorder.render() + &tally.to_string());
        let http = Swap::new(http(config, &gateway, &supervisor, None, &layers));
        Self { gateway, catalogs, supervisor, accounts, budget, http, admin: None, router, layers }
    }

    pub fn redactor(&self) -> &Redactor {
        &self.layers.redactor
    }

    pub fn pulse(&self) -> Arc<CallStats> {
        self.layers.metrics.pulse()
    }

    /// The same stacks with a web UI, for as long as the configuration has it on.
    pub fn with_admin(self, config: &Config, host: Host) -> Self {
        let admin = Admin::new(Arc::clone(&self.gateway), host);
        self.http.replace(http(config, &self.gateway, &self.supervisor, Some(&admin), &self.layers));
        Self { admin: Some(admin), ..self }
    }

    /// Builds both stacks anew around the same state. Calls in flight finish in the old ones.
    pub fn reconfigure(&mut self, config: &Arc<Config>) -> anyhow::Result<ReloadDiff> {
        let layers = &mut self.layers;
        let with_leaving = with_leaving_upstreams(config, &self.supervisor);
        let [callers, upstreams] = Limited::of(&with_leaving, layers.replicas.as_ref());
        // First, since a new child may speak its secret at once. Nothing after it can fail.
        layers.redactor.replace(telemetry::redactor(config)?);
        redact_key_files(config, &layers.redactor);
        layers.caller_rate = layers.caller_rate.reconfigured(&callers);
        layers.caller_concurrency = layers.caller_concurrency.reconfigured(&callers);
        layers.upstream_rate = layers.upstream_rate.reconfigured(&upstreams);
        layers.upstream_concurrency = layers.upstream_concurrency.reconfigured(&upstreams);
        layers.truncate = layers.truncate.reconfigured(result_limits(config, &with_leaving));
        layers.auth = layers.auth.reconfigured(&config.access, Paths::of(config));
        self.gateway
            .reconfigure(Arc::clone(config), calls(&with_leaving, &self.supervisor, &self.router, layers));
        self.http.replace(http(config, &self.gateway, &self.supervisor, self.admin.as_ref(), layers));
        // Last, so that a name leads to a new upstream only once the layers know its limits.
        Ok(self.supervisor.reconfigure(Arc::clone(config)))
    }
}

/// A call may have resolved to an upstream just before a reload removed it, so the layers keep that one's settings.
fn with_leaving_upstreams(config: &Config, supervisor: &Supervisor) -> Config {
    let mut names: HashSet<_> = config.upstreams.iter().map(|upstream| upstream.name.clone()).collect();
    let leaving =
        supervisor.reachable_upstreams().into_iter().filter(|upstream| names.insert(upstream.name.clone()));
    Config { upstreams: config.upstreams.iter().cloned().chain(leaving).collect(), ..config.clone() }
}

/// A disk that is full at the start gets its `secret_key` file later, and that must be redacted too.
pub async fn redact_key_once_stored(config: Arc<Config>, store: Store, redactor: Arc<Redactor>) {
    while store.key("check").is_err() {
        tokio::time::sleep(KEY_RETRY_INTERVAL).await;
    }
    redact_key_files(&config, &redactor);
}

/// Has the keys that the gateway keeps in files redacted, since a file server among the upstreams can read them.
fn redact_key_files(config: &Config, redactor: &Redactor) {
    let tls_key = config.tls.as_ref().map(|tls| tls.key_file.clone());
    let files = [config.state_dir.join("secret_key")].into_iter().chain(tls_key);
    let keys: Vec<_> =
        files.filter(|path| path.is_file()).filter_map(|path| fs::read_to_string(path).ok()).collect();
    if !keys.is_empty() {
        redactor.learn(Target::GATEWAY, keys.iter().map(|key| key.trim()).filter(|key| is_distinctive(key)));
    }
}

/// What every call passes through, whichever way it came in. Replies travel back up the list.
fn calls(config: &Config, supervisor: &Arc<Supervisor>, router: &Router, layers: &Layers) -> CallService {
    let supervisor = Arc::clone(supervisor);
    let relay = ServiceBuilder::new()
        .layer(RewriteLayer::new(Mount::all(config)))
        .service(Forwarder::new(config, Arc::new(move |upstream| supervisor.child_started(upstream))));
    let stack = ServiceBuilder::new()
        // The observers come first, so that they see every call, and see it end as its client does.
        .layer(layers.audit.clone())
        .layer(layers.metrics.clone())
        .layer(layers.trace.clone())
        .layer(layers.payloads.clone())
        // Before the limits, so that a forbidden call takes nothing from an upstream, nor learns of one.
        .layer(PolicyLayer::from(Policy))
        // What a caller's own limits refuse takes nothing from those that all callers share.
        .layer(layers.caller_rate.clone())
        .layer(layers.caller_concurrency.clone())
        // A call that waits for a token must not sit on a slot meanwhile.
        .layer(layers.upstream_rate.clone())
        .layer(layers.upstream_concurrency.clone())
        // The relay leaves here, having shared all that admits a call. The rest is about MCP messages.
        .layer(BranchLayer::new(CallService::new(relay)))
        // A reply is redacted before it is cut, so no secret is split or kept for `gate_read_result`.
        .layer(layers.truncate.clone())
        .layer(RedactLayer::new(Arc::clone(&layers.redactor)))
        // Below the queues and above the retries: it times all the attempts, and no waiting in line.
        .layer(TimeoutLayer::new(by_upstream(config, |upstream| Some(upstream.calls.call_timeout))))
        // Innermost, so that a call costs one token, one slot and one journal line however often it is tried.
        .layer(RetryLayer::new(by_upstream(config, |upstream| Some(upstream.calls.retry))))
        .service(router.clone());
    CallService::new(stack)
}

/// What every HTTP request passes through.
fn http(
    config: &Config,
    gateway: &Arc<Gateway>,
    supervisor: &Arc<Supervisor>,
    admin: Option<&Arc<Admin>>,
    layers: &Layers,
) -> HttpService {
    let stack = ServiceBuilder::new()
        // Outermost, so that every response has an id and is counted, refusals and panics too.
        .layer(layers.request_id.clone())
        .map_response(IntoResponse::into_response)
        // A bug anywhere inside costs one request a 500 and no more.
        .layer(CatchPanicLayer::new())
        // Before anything reads a body or touches a session.
        .layer(OriginLayer::new(Trusted::of(config)))
        // Inside the origin check, so it can approve of every origin that it sees; outside authentication,
        // because a preflight has no token and a browser must be able to read a 401.
        .layer(CorsLayer::default())
        .layer(layers.auth.clone())
        .service(portico_routes::router(gateway, supervisor, admin));
    HttpService::new(stack)
}

/// What a request to `metrics.listen_addr` passes through. It has no authentication, so it keeps the checks
/// that stand in for that against web pages.
pub fn operations(
    config: &Config,
    gateway: &Arc<Gateway>,
    supervisor: &Arc<Supervisor>,
) -> Swap<HttpService> {
    let is_local = config.metrics_addr.is_some_and(|address| address.ip().is_loopback());
    let stack = ServiceBuilder::new()
        .layer(RequestIdLayer::new())
        .layer(OriginLayer::new(Trusted { any_host: !is_local, ..Trusted::of(config) }))
        .service(portico_routes::operations_router(gateway, supervisor));
    Swap::new(HttpService::new(stack))
}

/// The gateway's own tools speak of every upstream, so they are held to the loosest limit.
fn result_limits(config: &Config, with_leaving: &Config) -> impl Iterator<Item = (String, usize)> {
    let limits = config.upstreams.iter().map(|upstream| upstream.calls.max_result_bytes);
    let loosest = limits.reduce(|one, other| Some(one?.max(other?))).flatten();
    by_upstream(with_leaving, |upstream| upstream.calls.max_result_bytes)
        .chain(loosest.map(|limit| (Target::GATEWAY.to_owned(), limit)))
}

fn by_upstream<T>(
    config: &Config,
    setting: fn(&UpstreamConfig) -> Option<T>,
) -> impl Iterator<Item = (String, T)> {
    config.upstreams.iter().filter_map(move |upstream| Some((upstream.name.clone(), setting(upstream)?)))
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use portico_config::{Process, Sources, load_single};
    use portico_protocol::{Call, CallError, FailureReason, UpstreamFailure};

    use super::*;

    #[tokio::test]
    async fn a_call_that_resolved_before_its_upstream_was_removed_keeps_its_timeout() {
        let sources = Sources::new(Process { state_dir: Some("/unused".into()), ..Process::default() });
        let silent = vec!["-c".into(), "while read -r _; do :; done".into()];
        let mut config = load_single(&sources, "up", "/bin/sh".into(), silent).unwrap().config;
        Arc::make_mut(&mut Arc::make_mut(&mut config.upstreams[0]).calls).call_timeout =
            Duration::from_millis(10);
        let (emptied, config) =
            (Arc::new(Config { upstreams: Vec::new(), ..config.clone() }), Arc::new(config));
        let telemetry = Telemetry::silent(Arc::default());
        let mut stacks = Stacks::new(&config, &telemetry, Store::of(&config), Signer::new(b"key"));
        stacks.supervisor.start(None);

        let resolved = Call::example("up", "tool");
        // The second reload must not forget what the first has kept.
        (0..2).for_each(|_| drop(stacks.reconfigure(&emptied).unwrap()));
        let reply = stacks.gateway.call(resolved).await;
        assert!(
            matches!(reply, Err(CallError::Failed(UpstreamFailure { reason: FailureReason::Timeout, .. }))),
            "{reply:?}"
        );
        stacks.supervisor.stop().await;
    }
}
