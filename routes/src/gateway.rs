//! What every route shares.

use std::sync::Arc;

use arc_swap::ArcSwap;
use dashmap::DashMap;
use http::{Extensions, StatusCode, request::Parts};
use portico_approvals::Approvals;
use portico_config::{Config, Paths, UpstreamConfig};
use portico_protocol::{Call, CallService, Caller, Credential, redact::Redactor};
use portico_runtime::{Budget, PerThread, PerThreadFuture, Quota};
use portico_store::Store;
use portico_upstream::{Catalogs, Subscriptions, credentials::Accounts};

use crate::{
    base_url,
    drain::Drain,
    error::Rejection,
    parked::ParkedCalls,
    session::{Connection, SessionTable},
    signer::Signer,
    task_store::TaskStore,
};

/// How many requests and sessions may wait for a person to connect an account, or to confirm a call.
const MAX_WAITS_FOR_PEOPLE: usize = 4096;

/// The state behind the routes.
pub struct Gateway {
    current: ArcSwap<Current>,
    pub(crate) catalogs: Arc<Catalogs>,
    pub(crate) subscriptions: Arc<Subscriptions>,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) budget: Budget,
    pub(crate) redactor: Arc<Redactor>,
    pub(crate) store: Store,
    pub(crate) approvals: Approvals,
    pub(crate) signer: Signer,
    /// The gateway's shutdown.
    pub drain: Drain,
    pub(crate) sessions: Arc<SessionTable>,
    pub(crate) parked: Arc<ParkedCalls>,
    pub(crate) tasks: TaskStore,
    pub(crate) waits_for_people: Arc<Quota>,
    /// The open HTTP+SSE connections, by the id that their clients post with.
    pub(crate) sse: DashMap<String, Arc<Connection>>,
    pub(crate) metrics: Box<dyn Fn() -> String + Send + Sync>,
}

/// What the routes are handed that outlives a configuration.
pub struct GatewayParts {
    /// Lists are answered from these, and names are resolved in them.
    pub catalogs: Arc<Catalogs>,
    /// Carries the messages that belong to no call.
    pub subscriptions: Arc<Subscriptions>,
    /// Holds what each caller has connected.
    pub accounts: Arc<Accounts>,
    /// What the gateway may hold at once.
    pub budget: Budget,
    /// Takes secrets out of whatever reaches a client without passing the layers.
    pub redactor: Arc<Redactor>,
    /// Keeps what outlives the process.
    pub store: Store,
}

/// The part that a reload replaces.
pub(crate) struct Current {
    pub config: Arc<Config>,
    pub paths: Paths,
    /// Whether people sign in to any upstream for themselves, or store a secret for one.
    pub has_own_accounts: bool,
    /// Whether any rule has a call wait for a person.
    pub asks_people: bool,
    pub anonymous: Arc<Credential>,
    stack: PerThread<CallService>,
}

impl Current {
    fn new(config: Arc<Config>, stack: CallService, anonymous: Option<Arc<Credential>>) -> Self {
        let anonymous =
            anonymous.unwrap_or_else(|| Arc::new(Credential::without_expiry(Caller::anonymous())));
        let has_accounts = |upstream: &Arc<UpstreamConfig>| {
            upstream.oauth().is_some_and(|oauth| oauth.per_caller) || !upstream.caller_secrets.is_empty()
        };
        let has_own_accounts = config.upstreams.iter().any(has_accounts);
        let paths = Paths::of(&config);
        let asks_people = config.asks_people();
        Self { paths, has_own_accounts, asks_people, config, anonymous, stack: PerThread::new(stack) }
    }
}

impl Gateway {
    /// A gateway that sends every call through `stack`. `metrics` gives the text of a scrape.
    pub fn new(
        config: Arc<Config>,
        GatewayParts { catalogs, subscriptions, accounts, budget, redactor, store }: GatewayParts,
        signer: Signer,
        stack: CallService,
        metrics: impl Fn() -> String + Send + Sync + 'static,
    ) -> Arc<Self> {
        let sessions = SessionTable::start(store.replicas());
        Arc::new(Self {
            current: ArcSwap::from_pointee(Current::new(config, stack, None)),
            catalogs,
            subscriptions,
            accounts,
            budget,
            redactor,
            approvals: Approvals::new(store.clone()),
            tasks: TaskStore::new(&store),
            store,
            signer,
            drain: Drain::default(),
            sessions,
            parked: Arc::default(),
            waits_for_people: Quota::new("waits for a person", MAX_WAITS_FOR_PEOPLE),
            sse: DashMap::new(),
            metrics: Box::new(metrics),
        })
    }

    /// Serves later requests under another configuration. If that needs credentials, the streams that were
    /// opened without any end.
    pub fn reconfigure(&self, config: Arc<Config>, stack: CallService) {
        let mut anonymous = Some(Arc::clone(&self.current().anonymous));
        anonymous.take_if(|_| config.access.is_required()).inspect(|anonymous| anonymous.revoked.cancel());
        self.current.store(Arc::new(Current::new(config, stack, anonymous)));
    }

    /// The configuration that is in force.
    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.current.load().config)
    }

    pub(crate) fn current(&self) -> Arc<Current> {
        self.current.load_full()
    }

    /// The gateway's URL as a request has it, if a link to the account page may need that for want of a `public_url`.
    pub(crate) fn requested_url(&self, head: &Parts) -> Option<Arc<str>> {
        let Current { config, has_own_accounts, asks_people, .. } = &**self.current.load();
        let gives_links = *has_own_accounts || *asks_people;
        (gives_links && config.public_url.is_none()).then(|| base_url::of(config, head).into())
    }

    pub(crate) fn asks_people(&self) -> bool {
        self.current.load().asks_people
    }

    /// Sends a call through the stack.
    pub fn call(&self, call: Call) -> PerThreadFuture<CallService, Call> {
        self.current.load().stack.call(call)
    }

    /// Who sent a request. If credentials are required, a request that missed the authentication layer is refused.
    pub(crate) fn credential(&self, extensions: &Extensions) -> Result<Arc<Credential>, Rejection> {
        if let Some(credential) = extensions.get() {
            return Ok(Arc::clone(credential));
        }
        let current = self.current();
        if current.config.access.is_required() {
            return Err(Rejection::new(StatusCode::UNAUTHORIZED, "A token is needed"));
        }
        Ok(Arc::clone(&current.anonymous))
    }
}
