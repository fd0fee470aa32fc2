//! The tokens of the gateway, or of one caller, for one upstream, kept in step with the store.

use std::{
    fmt::Display,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwapOption;
use portico_config::GrantType;
use portico_protocol::{Caller, FailureReason, redact::Redactor};
use portico_store::{Change, Lease, Store, Table};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use url::Url;

use super::{
    AccountError,
    bearer::Bearer,
    callers::{Mirror, Owner},
    discovery::ProtectedResource,
    error::shown,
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

/// The account of the gateway, or of one caller, at one upstream that needs OAuth.
pub struct Account {
    pub(super) name: String,
    /// Its session's key in the store.
    pub(super) key: String,
    pub(super) resource: Arc<ProtectedResource>,
    /// `None` for the gateway's own account.
    pub(super) holder: Option<Holder>,
    pub(super) sessions: Table<Session>,
    pub(super) store: Store,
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

/// The caller whose own an account is.
pub(super) struct Holder {
    pub owner: Owner,
    /// The caller as of their latest call, whose token an exchange trades.
    caller: parking_lot::Mutex<Caller>,
    /// The one sign-in that the account serves. The next may be as another user of the upstream, who must not go on
    /// in this one's MCP session. It is `None` for an account that exchanges tokens, or only signs in.
    session_id: Option<String>,
    /// Cancelled when that sign-in ends.
    ended: CancellationToken,
    mirror: Weak<Mirror>,
}

impl Holder {
    pub fn new(
        owner: Owner,
        caller: &Caller,
        session_id: Option<String>,
        ended: CancellationToken,
        mirror: &Arc<Mirror>,
    ) -> Self {
        Self { owner, caller: caller.clone().into(), session_id, ended, mirror: Arc::downgrade(mirror) }
    }

    pub fn caller(&self) -> Caller {
        self.caller.lock().clone()
    }
}

impl Account {
    pub(super) fn new(
        name: &str,
        resource: Arc<ProtectedResource>,
        holder: Option<Holder>,
        mirror: &Mirror,
        tasks: &TaskTracker,
    ) -> Self {
        let (key, sessions) = match &holder {
            Some(holder) => (holder.owner.key(), mirror.sessions.clone()),
            None => {
                (format!("{name} {}", resource.digest), mirror.store.encrypted_table("upstream_sessions"))
            }
        };
        Self {
            name: name.to_owned(),
            key,
            resource,
            holder,
            sessions,
            store: mirror.store.clone(),
            redactor: Arc::clone(&mirror.redactor),
            tasks: tasks.clone(),
            bearer: ArcSwapOption::empty(),
            state: Arc::default(),
            session_changes: watch::Sender::new(()),
        }
    }

    /// Gives a new account the token of a session that is in memory, so that its first request asks no store.
    pub(super) fn start_with(&self, session: Option<&Session>) {
        self.bearer
            .store(session.and_then(|session| Bearer::new(session.usable_tokens().ok()?)).map(Arc::new));
    }

    /// Has the next exchange trade this caller's token. That the issuer has refused another says nothing of this one.
    pub(super) fn note_caller(&self, caller: &Caller) {
        let Some(holder) = self.holder.as_ref().filter(|_| !self.is_interactive()) else { return };
        let mut latest = holder.caller.lock();
        if latest.token() != caller.token() {
            *latest = caller.clone();
            drop(self.state.try_lock().map(|mut state| state.last_error = None));
        }
    }

    /// Whether signing in takes a person. The operator has no token to exchange, and so signs in.
    pub fn is_interactive(&self) -> bool {
        match self.resource.settings.grant {
            GrantType::AuthorizationCode => true,
            GrantType::ClientCredentials => false,
            GrantType::TokenExchange => self.holder.is_none(),
        }
    }

    /// Whether it is the operator's sign-in at an upstream where callers have their own.
    pub fn is_for_lists_only(&self) -> bool {
        self.holder.is_none() && self.resource.settings.varies_by_caller()
    }

    /// Whether it is a caller's, whose sign-in has ended.
    pub(super) fn has_ended(&self) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.ended.is_cancelled())
    }

    /// Whether a session that is stored under its key is its own.
    pub(super) fn owns(&self, session: &Session) -> bool {
        self.holder.as_ref().is_none_or(|holder| {
            session.is_owned_by(&holder.owner)
                && holder.session_id.as_ref().is_none_or(|id| *id == session.id)
        })
    }

    /// Tells a sign-in that is begun here from one for any other caller, upstream or settings.
    pub(super) fn binding(&self) -> String {
        let Some(Holder { owner, .. }) = &self.holder else { return self.key.clone() };
        serde_json::json!([self.key, owner.server, owner.issuer, owner.credential]).to_string()
    }

    /// Has every process see what a caller's account has just stored.
    pub(super) async fn announce(&self) {
        if let Some(mirror) = self.mirror() {
            mirror.announce(&self.key).await;
        }
    }

    pub(super) fn mirror(&self) -> Option<Arc<Mirror>> {
        self.holder.as_ref()?.mirror.upgrade()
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
        let session = self.sessions.get(&self.key).await.ok().flatten().filter(|session| self.owns(session));
        session.as_ref().inspect(|session| self.redact_secrets(session));
        Some(if self.is_interactive() { format!("{} {}", self.key, session?.id) } else { self.key.clone() })
    }

    /// Whether anyone is signed in. From here on, [`Self::session_change`] tells of any other answer.
    pub(crate) async fn is_signed_in(&self) -> bool {
        let session = self.read(&mut *self.state.lock().await).await;
        session.ok().flatten().is_some_and(|session| session.usable_tokens().is_ok())
    }

    /// Resolves once a person has signed in or out, or their session has ended. Another process may do that, so
    /// one of those who wait here `polls` the store. For a caller's account nobody has to.
    pub(crate) fn session_change(self: Arc<Self>, polls: bool) -> impl Future<Output = ()> {
        let mut session_changes = self.session_changes.subscribe();
        async move {
            if let Some(holder) = &self.holder {
                return holder.ended.cancelled().await;
            }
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
            Ok(Some(Ok(session))) => Some(session).filter(|session| self.owns(session)),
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
                Some(Session { scopes, owner, .. }) => {
                    (Change::Put(Session { scopes, owner, ..renewed.clone() }, None), ())
                }
                None => (Change::Keep, ()),
            };
            if !matches!(self.sessions.read(&self.key).await?, Some(Err(_))) {
                self.sessions.update(&self.key, replace).await?;
            }
            state.unsaved = None;
            self.announce().await;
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

    pub(super) fn redact_secrets(&self, session: &Session) {
        match self.holder {
            Some(_) => session.redact_as_callers(&self.key, &self.redactor),
            None => self.redactor.learn(&self.name, session.tokens().chain(session.client.secret.as_deref())),
        }
    }

    /// What a person has to do for a new sign-in.
    pub(super) fn how_to_sign_in(&self) -> String {
        match self.holder {
            Some(_) => "connect it again at the gateway's /account page".to_owned(),
            None => format!("run `portico login {}`", self.name),
        }
    }

    pub(super) fn needs_sign_in(&self, why: Option<&str>) -> TransportError {
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        let detail = format_args!("needs sign-in{why}: {}", self.how_to_sign_in());
        TransportError::unsent(FailureReason::NeedsSignIn, detail)
    }

    pub(super) fn redact(&self, error: impl Display) -> AccountError {
        shown(&self.redactor, error)
    }
}

/// Waits for the right to use the refresh token under a key. A holder that has died loses it when the lease expires.
pub(super) async fn lease(store: &Store, key: &str) -> Result<Lease, TransportError> {
    let name = format!("upstream {key}");
    let deadline = Instant::now() + LEASE_LIFETIME + LEASE_LIFETIME / 4;
    while Instant::now() < deadline {
        if let Some(lease) = store.lease(&name, LEASE_LIFETIME).await.map_err(store_unavailable)? {
            return Ok(lease);
        }
        sleep(LEASE_POLL_INTERVAL).await;
    }
    let detail = "is having its token renewed by another process, which takes too long";
    Err(TransportError::unsent(FailureReason::Unavailable, detail))
}

fn store_unavailable(error: portico_store::Error) -> TransportError {
    let detail = format_args!("has no token while the gateway's state is out of reach: {error}");
    TransportError::unsent(FailureReason::Unavailable, detail)
}
