//! The gateway's tokens for each upstream, kept in step with the store.

use std::{
    fmt::Display,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwapOption;
use portico_config::{Config, GrantType, Launch, Remote, UpstreamOAuth};
use portico_oauth::hashed;
use portico_protocol::{FailureReason, printable, redact::Redactor};
use portico_store::{Change, Lease, Store, Table};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};
use tokio_util::task::TaskTracker;
use url::Url;

use super::{
    AccountError,
    bearer::Bearer,
    discovery::ProtectedResource,
    session::Session,
    sign_in::{self, Pending, SignedIn, SignedOut},
};
use crate::transport::TransportError;

/// How often the store is read for a sign-in or sign-out by another process.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The lifetime of the right to use a refresh token. It is longer than a request to the issuer and a write to the
/// store take together, and shorter than the 30 seconds for which issuers commonly forgive a second use.
const LEASE_LIFETIME: Duration = Duration::from_secs(20);
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The gateway's account at one upstream that needs OAuth.
pub struct Account {
    pub(super) name: String,
    pub(super) key: String,
    pub(super) resource: ProtectedResource,
    pub(super) sessions: Table<Session>,
    store: Store,
    pub(super) redactor: Arc<Redactor>,
    /// The supervisor waits for these as it stops, so that no renewal is left halfway.
    pub(super) tasks: TaskTracker,
    /// The current token, which is all that an ordinary request reads.
    pub(super) bearer: ArcSwapOption<Bearer>,
    /// Held by whoever reads or changes the session.
    pub(super) state: Arc<Mutex<SessionState>>,
    /// Marks each change of who is signed in.
    session_changes: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct SessionState {
    /// The id of the usable session, if there is one. It is `None` until the store has been asked.
    session_id: Option<Option<String>>,
    last_read: Option<Instant>,
    /// A renewal that the store would not take. It may hold the only refresh token that still works.
    pub unsaved: Option<Session>,
    /// The last renewal's failure, which those who were waiting for it share.
    pub last_error: Option<(Instant, TransportError)>,
}

/// A session's key in the store. It changes with the URL and the client, so no token can go to another server.
/// It is a digest because the URL may hold a secret, and keys are not encrypted.
fn key(name: &str, remote: &Remote, settings: &UpstreamOAuth) -> String {
    let own_scopes = (settings.grant == GrantType::ClientCredentials).then_some(&settings.scopes);
    let mut binding =
        serde_json::json!([remote.url, settings.issuer, settings.client_id, own_scopes]).to_string();
    // These count only when they are set, so that a session which was stored without them keeps its key.
    let parameters =
        own_scopes.map(|_| &settings.authorize_params).filter(|parameters| !parameters.is_empty());
    if settings.resource.is_some() || parameters.is_some() {
        binding += &serde_json::json!([settings.resource, parameters]).to_string();
    }
    format!("{name} {}", hashed(&binding))
}

impl Account {
    /// Whether signing in takes a person.
    pub fn is_interactive(&self) -> bool {
        self.resource.settings.grant == GrantType::AuthorizationCode
    }

    /// The redirect URI that the configuration gives `portico login`, if any.
    pub fn redirect_uri(&self) -> Option<&Url> {
        self.resource.settings.redirect_uri.as_ref()
    }

    /// Finds the issuer, and returns the page to send a person to. The issuer sends them on to `redirect_uri`.
    pub async fn begin(&self, redirect_uri: &Url) -> Result<(Url, Pending), AccountError> {
        sign_in::begin(self, redirect_uri).await.map_err(|error| self.redact(error))
    }

    /// Takes the query with which the person came back, and stores the tokens that it leads to.
    pub async fn finish(&self, pending: Pending, query: &str) -> Result<SignedIn, AccountError> {
        sign_in::finish(self, pending, query).await.map_err(|error| self.redact(error))
    }

    /// Gets a token with `grant: client_credentials`, as the gateway does by itself when it needs one.
    pub async fn sign_in_as_client(&self) -> Result<(), AccountError> {
        sign_in::as_client(self, &mut *self.state.lock().await).await.map_err(|error| self.redact(error))
    }

    /// Forgets the tokens, and asks the issuer to revoke them.
    pub async fn sign_out(&self) -> Result<SignedOut, AccountError> {
        sign_in::sign_out(self).await.map_err(|error| self.redact(error))
    }

    /// Tells this account, with whoever is signed in to it, from any other. It is `None` if that takes a person and
    /// nobody is known to be. The session's secrets are redacted from here on, since saved lists may hold them.
    pub(crate) async fn identity(&self) -> Option<String> {
        let session = self.sessions.get(&self.key).await.ok().flatten();
        session.as_ref().inspect(|session| self.redact_secrets(session));
        Some(if self.is_interactive() { format!("{} {}", self.key, session?.id) } else { self.key.clone() })
    }

    /// Resolves once a person has signed in or out, or their session has ended. Another process may do that, so
    /// one of those who wait here `polls` the store.
    pub(crate) fn session_change(self: Arc<Self>, polls: bool) -> impl Future<Output = ()> {
        let mut session_changes = self.session_changes.subscribe();
        async move {
            if !self.is_interactive() {
                return std::future::pending().await;
            }
            let follow = async {
                loop {
                    sleep(POLL_INTERVAL).await;
                    if let Ok(mut state) = self.state.try_lock()
                        && state.last_read.is_none_or(|read| read.elapsed() >= POLL_INTERVAL / 2)
                    {
                        drop(self.read(&mut state).await);
                    }
                }
            };
            tokio::select! {
                biased;
                _ = session_changes.changed() => {}
                () = follow, if polls => {}
            }
        }
    }

    /// Reads the session from the store and adopts it. While the store is away, the token in memory stays in use.
    pub(super) async fn read(&self, state: &mut SessionState) -> Result<Option<Session>, TransportError> {
        state.last_read = Some(Instant::now());
        let found = async {
            self.save(state).await?;
            self.sessions.read(&self.key).await
        };
        let session = match found.await {
            Ok(Some(Ok(session))) => Some(session),
            Ok(Some(Err(unreadable))) => {
                self.adopt(state, None);
                return Err(self.needs_sign_in(Some(&unreadable.to_string())));
            }
            Ok(None) => None,
            Err(error) => {
                state.session_id.get_or_insert(None);
                return Err(store_unavailable(error));
            }
        };
        self.adopt(state, session.as_ref());
        Ok(session)
    }

    /// Writes a renewed session, unless someone has signed in or out since it was read.
    pub(super) async fn save(&self, state: &mut SessionState) -> portico_store::Result<()> {
        if let Some(renewed) = &state.unsaved {
            let replace = |found: Option<Session>| match found.filter(|found| found.id == renewed.id) {
                Some(Session { scopes, .. }) => {
                    (Change::Put(Session { scopes, ..renewed.clone() }, None), ())
                }
                None => (Change::Keep, ()),
            };
            if !matches!(self.sessions.read(&self.key).await?, Some(Err(_))) {
                self.sessions.update(&self.key, replace).await?;
            }
            state.unsaved = None;
        }
        Ok(())
    }

    /// Makes this session's token the one that requests use.
    pub(super) fn adopt(&self, state: &mut SessionState, session: Option<&Session>) {
        let usable = session.and_then(|session| Some((session, session.usable_tokens().ok()?)));
        let current = self.bearer.load();
        let is_current = |tokens| current.as_ref().is_some_and(|current| current.holds(tokens));
        if !usable.map_or(current.is_none(), |(_, tokens)| is_current(tokens)) {
            session.inspect(|session| self.redact_secrets(session));
            self.bearer.store(usable.and_then(|(_, tokens)| Bearer::new(tokens)).map(Arc::new));
            state.last_error = None;
        }
        let session_id = usable.map(|(session, _)| session.id.clone());
        if state.session_id.replace(session_id.clone()).is_some_and(|before| before != session_id) {
            self.session_changes.send_replace(());
        }
    }

    /// Waits for the right to use the refresh token. A holder that has died loses it when the lease expires.
    pub(super) async fn lease(&self) -> Result<Lease, TransportError> {
        let name = format!("upstream {}", self.key);
        let deadline = Instant::now() + LEASE_LIFETIME + LEASE_LIFETIME / 4;
        while Instant::now() < deadline {
            if let Some(lease) = self.store.lease(&name, LEASE_LIFETIME).await.map_err(store_unavailable)? {
                return Ok(lease);
            }
            sleep(LEASE_POLL_INTERVAL).await;
        }
        let detail = "is having its token renewed by another process, which takes too long";
        Err(TransportError::unsent(FailureReason::Unavailable, detail))
    }

    pub(super) fn redact_secrets(&self, session: &Session) {
        let tokens = session.tokens.iter().flat_map(|tokens| tokens.refresh.iter().chain([&tokens.access]));
        self.redactor.learn(&self.name, tokens.chain(&session.client.secret).map(String::as_str));
    }

    pub(super) fn needs_sign_in(&self, why: Option<&str>) -> TransportError {
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        let detail = format_args!("needs sign-in{why}: run `portico login {}`", self.name);
        TransportError::unsent(FailureReason::NeedsSignIn, detail)
    }

    pub(super) fn redact(&self, error: impl Display) -> AccountError {
        AccountError(printable(&self.redactor.text(&error.to_string()), 2000).to_string())
    }
}

fn store_unavailable(error: portico_store::Error) -> TransportError {
    let detail = format_args!("has no token while the gateway's state is out of reach: {error}");
    TransportError::unsent(FailureReason::Unavailable, detail)
}

/// The accounts that are in use, so that all instances of an upstream share one.
pub struct Accounts {
    store: Store,
    redactor: Arc<Redactor>,
    tasks: TaskTracker,
    in_use: parking_lot::Mutex<Vec<Weak<Account>>>,
}

impl Accounts {
    /// The accounts whose sessions are kept in this store.
    pub fn new(store: Store, redactor: Arc<Redactor>) -> Self {
        Self { store, redactor, tasks: TaskTracker::new(), in_use: Default::default() }
    }

    /// Waits for the renewals that are under way, so that no new token is lost.
    pub(crate) async fn finish_renewals(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// The account for exactly these settings, if they have `oauth`.
    pub fn of(&self, name: &str, launch: &Launch) -> Option<Arc<Account>> {
        let Launch::Remote(remote @ Remote { oauth: Some(settings), .. }) = launch else { return None };
        let mut in_use = self.in_use.lock();
        in_use.retain(|account| account.strong_count() > 0);
        let mut accounts = in_use.iter().filter_map(Weak::upgrade);
        accounts.find(|account| account.name == name && account.resource.remote == *remote).or_else(|| {
            self.redactor.learn(name, []);
            let account = Arc::new(Account {
                name: name.to_owned(),
                key: key(name, remote, settings),
                resource: ProtectedResource {
                    remote: remote.clone(),
                    settings: UpstreamOAuth::clone(settings),
                },
                sessions: self.store.encrypted_table("upstream_sessions"),
                store: self.store.clone(),
                redactor: Arc::clone(&self.redactor),
                tasks: self.tasks.clone(),
                bearer: ArcSwapOption::empty(),
                state: Arc::default(),
                session_changes: watch::Sender::new(()),
            });
            in_use.push(Arc::downgrade(&account));
            Some(account)
        })
    }

    /// The account at one of a configuration's upstreams, or why that upstream has none.
    pub fn named(&self, config: &Config, upstream: &str) -> Result<Arc<Account>, AccountError> {
        let name = printable(upstream, 100);
        let found = config.upstreams.iter().find(|known| known.name == upstream);
        let found =
            found.ok_or_else(|| AccountError(format!("there is no enabled upstream named `{name}`")))?;
        let why = match &found.launch {
            Launch::Remote(_) => "has no `oauth`; add `oauth: {}` to it",
            Launch::Command(_) => "is a command, and OAuth is for one with a `url`",
            Launch::Blocked(why) => &format!("cannot be used: {why}"),
        };
        self.of(upstream, &found.launch).ok_or_else(|| AccountError(format!("upstream `{name}` {why}")))
    }
}
