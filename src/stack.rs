//! Builds the parts of the gateway and puts the layers in order, outermost first, with the reason for each position.

use std::sync::Arc;

use axum::response::IntoResponse;
use portico_approvals::Approvals;
use portico_config::{Config, Paths};
// Every layer's module, so that adding a layer takes one line below.
use portico_middleware::*;
use portico_protocol::{CallService, redact::Redactor};
use portico_routes::{Admin, Gateway, GatewayParts, Signer, Supervised, TokenCheck};
use portico_runtime::Budget;
use portico_sandbox::Launcher;
use portico_store::Store;
use portico_upstream::{
    Catalogs, Forwarder, Placement, RelayHeaders, ReloadDiff, Router, Sink, Subscriptions, Supervisor,
    credentials::Accounts,
};
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;

use crate::{
    confinement,
    listener::{HttpService, LatestService},
    redaction,
    telemetry::Telemetry,
};

/// The parts of a gateway, with its call stack and its HTTP stack.
pub struct Stacks {
    pub gateway: Arc<Gateway>,
    pub catalogs: Arc<Catalogs>,
    pub supervisor: Arc<Supervisor>,
    pub placement: Option<Arc<Placement>>,
    pub accounts: Arc<Accounts>,
    pub budget: Budget,
    pub http: LatestService,
    admin: Option<Arc<Admin>>,
    router: Router,
    store: Store,
    pub layers: Layers,
}

/// The layers whose state outlives a configuration.
pub struct Layers {
    pub redactor: Arc<Redactor>,
    audit: audit::AuditLayer,
    pub metrics: metrics::MetricsLayer,
    trace: trace::TraceLayer,
    payloads: payloads::PayloadLayer,
    approvals: Approvals,
    rate: Arc<rate::RateLimiters>,
    concurrency: Arc<concurrency::ConcurrencyLimiters>,
    truncate: truncate::TruncateLayer,
    request_id: request_id::RequestIdLayer,
    auth: auth::AuthLayer,
}

impl Stacks {
    pub fn new(config: &Arc<Config>, telemetry: &Telemetry, store: Store, signer: Signer) -> Self {
        let redactor = || Arc::clone(&telemetry.redactor);
        let replicas = || store.replicas().cloned();
        redaction::learn_key_files(config, &telemetry.redactor);
        let layers = Layers {
            redactor: redactor(),
            audit: audit::AuditLayer::new(telemetry.journal.clone(), telemetry.usage.clone(), redactor()),
            metrics: metrics::MetricsLayer::new(),
            trace: trace::TraceLayer::new(telemetry.tracer(), redactor()),
            payloads: payloads::PayloadLayer::new(telemetry.payloads.clone(), redactor()),
            approvals: Approvals::new(store.clone()),
            rate: rate::RateLimiters::new(replicas()),
            concurrency: concurrency::ConcurrencyLimiters::new(replicas()),
            truncate: truncate::TruncateLayer::new(replicas()),
            request_id: request_id::RequestIdLayer::new(),
            auth: auth::AuthLayer::new(&config.access, Paths::of(config), store.clone()),
        };
        let replicas = replicas();
        let (supervisor, accounts, parts) = supervise(config, store.clone(), redactor());
        accounts.reconfigure(config);
        let catalogs = Arc::clone(&parts.catalogs);
        catalogs.configure_embeddings(config, &store);
        let budget = parts.budget.clone();
        let placement = replicas
            .map(|replicas| Placement::start(replicas, Arc::clone(&supervisor), budget.clone(), redactor()));
        let subscriptions = Arc::clone(&parts.subscriptions);
        let router =
            Router::new(Arc::clone(&supervisor), Arc::clone(&catalogs), subscriptions, placement.clone());
        let recorder = telemetry.metrics.clone();
        let series = layers.metrics.series();
        let scrape = move || recorder.render() + &series.to_string();
        let stack = calls(config, &supervisor, &router, &accounts, &layers);
        let gateway = Gateway::new(Arc::clone(config), parts, signer, stack, scrape);
        portico_routes::serve_replicas(&gateway);
        let http = LatestService::new(http(config, &gateway, &supervisor, None, &layers));
        Self {
            gateway,
            catalogs,
            supervisor,
            placement,
            accounts,
            budget,
            http,
            admin: None,
            router,
            store,
            layers,
        }
    }

    /// The same stacks with a web UI, for as long as the configuration has it on.
    pub fn with_admin(self, config: &Config, admin: Arc<Admin>) -> Self {
        self.http.replace(http(config, &self.gateway, &self.supervisor, Some(&admin), &self.layers));
        Self { admin: Some(admin), ..self }
    }

    /// Builds both stacks anew around the same state. Calls in flight finish in the old ones.
    pub fn reconfigure(&mut self, config: &Arc<Config>) -> anyhow::Result<ReloadDiff> {
        let layers = &mut self.layers;
        // The redactor is updated before any child starts, since one may print its secret at once. No later step fails.
        layers.redactor.replace(redaction::redactor(config)?);
        redaction::learn_key_files(config, &layers.redactor);
        self.accounts.reconfigure(config);
        layers.auth = layers.auth.reconfigured(&config.access, Paths::of(config));
        let stack = calls(config, &self.supervisor, &self.router, &self.accounts, layers);
        layers.truncate.forget(config.access.dropped_since(&self.gateway.config().access));
        self.gateway.reconfigure(Arc::clone(config), stack);
        self.http.replace(http(config, &self.gateway, &self.supervisor, self.admin.as_ref(), layers));
        self.supervisor.launcher().reconfigure(confinement::protected(config));
        self.catalogs.configure_embeddings(config, &self.store);
        // The supervisor comes last, so that no call resolves to a new upstream before the new stack is in place.
        let diff = self.supervisor.reconfigure(Arc::clone(config));
        layers.rate.forget_changed(config);
        layers.concurrency.forget_changed(config);
        Ok(diff)
    }
}

/// Builds a supervisor and all that it needs. The admin UI tests unsaved settings under a second one.
pub fn supervise(config: &Arc<Config>, store: Store, redactor: Arc<Redactor>) -> Supervised {
    let budget = Budget::new(config.max_calls, config.buffer_limit);
    let accounts = Arc::new(Accounts::new(store.clone(), Arc::clone(&redactor)));
    let catalogs = Catalogs::new(Arc::clone(config));
    let subscriptions = Subscriptions::new(Arc::clone(&catalogs), &budget);
    let sink = Sink::new(Arc::clone(&catalogs), Arc::clone(&subscriptions));
    let supervisor = Supervisor::new(
        Arc::clone(config),
        sink,
        budget.clone(),
        Arc::clone(&redactor),
        Arc::clone(&accounts),
        launcher(config),
    );
    (
        supervisor,
        Arc::clone(&accounts),
        GatewayParts { catalogs, subscriptions, accounts, budget, redactor, store },
    )
}

/// The binary of the unit tests cannot act as the launcher.
fn launcher(config: &Config) -> Arc<Launcher> {
    if cfg!(test) { Launcher::unconfined() } else { Launcher::new(confinement::protected(config)) }
}

/// What every call passes through, whichever way it came in. Replies travel back up the list.
fn calls(
    config: &Config,
    supervisor: &Arc<Supervisor>,
    router: &Router,
    accounts: &Arc<Accounts>,
    layers: &Layers,
) -> CallService {
    let supervisor = Arc::clone(supervisor);
    let relay_headers = RelayHeaders::new(config, Arc::clone(accounts));
    let relay = ServiceBuilder::new()
        .layer(rewrite::RewriteLayer::new(
            rewrite::Mount::all(config),
            Arc::new(move |upstream, caller| relay_headers.fill(upstream, caller)),
        ))
        .service(Forwarder::new(config, Arc::new(move |upstream| supervisor.hold_child(upstream))));
    let stack = ServiceBuilder::new()
        // The observers are outermost, so that they see every call, and see it end as its client does.
        .layer(layers.audit.clone())
        .layer(layers.metrics.clone())
        .layer(layers.trace.clone())
        .layer(layers.payloads.clone())
        // Outside the limits, so that a forbidden call neither uses up an upstream's limits nor is refused in its name.
        .layer(policy::PolicyLayer::default())
        // The caller's own limits are outside the upstream's, so a call that they refuse uses none of the upstream's.
        .layer(layers.rate.layer(LimitScope::callers(config)))
        .layer(layers.concurrency.layer(LimitScope::callers(config)))
        // Inside the caller's limits, which then bound how often a person or a webhook is asked. Outside the upstream's, so
        // that a call which a rule stops uses none of those.
        .layer(rules::RulesLayer::new(config, layers.approvals.clone(), Arc::clone(&layers.redactor)))
        // Rate is outside concurrency, so that a call which waits for a token holds no slot meanwhile.
        .layer(layers.rate.layer(LimitScope::Upstream))
        .layer(layers.concurrency.layer(LimitScope::Upstream))
        // Relayed exchanges leave here, once they are admitted. The layers further inside are about MCP messages.
        .layer(branch::RelayBranchLayer::new(CallService::new(relay)))
        // Outside redaction, so that no secret is split by a cut or kept for `gate_read_result`.
        .layer(layers.truncate.clone())
        .layer(redact::RedactLayer::new(Arc::clone(&layers.redactor)))
        // Inside the limits and outside the retries, so that it times all the attempts but no wait in a queue.
        .layer(timeout::TimeoutLayer::default())
        // Innermost, so that a call costs one token, one slot and one journal line however often it is tried.
        .layer(retry::RetryLayer::default())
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
    let auth = layers.auth.clone();
    let check_token: TokenCheck = Arc::new(move |token| {
        let auth = auth.clone();
        Box::pin(async move { auth.caller_of(&token).await })
    });
    let stack = ServiceBuilder::new()
        // Outermost, so that every response has an id and is counted, rejections and panics too.
        .layer(layers.request_id.clone())
        .map_response(IntoResponse::into_response)
        // A bug anywhere inside costs one request a 500 and no more.
        .layer(CatchPanicLayer::new())
        // Outside everything that reads a body or touches a session.
        .layer(origin::OriginLayer::new(origin::Trusted::of(config)))
        // Inside the origin check, so it can approve of every origin that it sees; outside authentication,
        // because a preflight has no token and a browser must be able to read a 401.
        .layer(cors::CorsLayer::default())
        .layer(layers.auth.clone())
        .service(portico_routes::router(gateway, supervisor, admin, check_token));
    HttpService::new(stack)
}

/// What a request to `metrics.listen_addr` passes through. It has no authentication, so the Host and Origin checks
/// are what keeps web pages out.
pub fn metrics_http(config: &Config, gateway: &Arc<Gateway>, supervisor: &Arc<Supervisor>) -> LatestService {
    let is_local = config.metrics.listen_addr.is_some_and(|address| address.ip().is_loopback());
    let trusted = origin::Trusted { any_host: !is_local, ..origin::Trusted::of(config) };
    let stack = ServiceBuilder::new()
        .layer(request_id::RequestIdLayer::new())
        .layer(origin::OriginLayer::new(trusted))
        .service(portico_routes::metrics_router(gateway, supervisor));
    LatestService::new(HttpService::new(stack))
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::time::Duration;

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
        let emptied = Arc::new(Config { upstreams: Vec::new(), ..config.clone() });
        let config = Arc::new(config);
        let telemetry = Telemetry::silent(Arc::default());
        let mut stacks = Stacks::new(&config, &telemetry, Store::of(&config), Signer::new(b"key"));
        stacks.supervisor.start(None);

        let resolved = Call::example_with("up", "tool", (*config.upstreams[0].calls).clone());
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
