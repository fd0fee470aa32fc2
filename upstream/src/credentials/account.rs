//! The gateway's standing at one upstream, kept in step with the store.

use std::{fmt::Display, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_config::{GrantType, Remote, UpstreamOAuth};
use portico_oauth::Web;
use portico_protocol::{FailureReason, printable, redact::Redactor};
use portico_store::{Change, Store, Table};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};
use tokio_util::task::TaskTracker;

use super::{Accounts, Error, bearer::Bearer, session::Session};
use crate::transport::TransportError;

/// How often the store is read for a sign-in or sign-out by another process.
const POLL: Duration = Duration::from_secs(1);

/// The gateway's standing at one upstream that needs OAuth.
pub struct Account {
    pub(super) name: String,
    pub(super) key: String,
    pub(super) remote: Remote,
    pub(super) settings: UpstreamOAuth,
    pub(super) sessions: Table<Session>,
    pub(super) store: Store,
    pub(super) web: Web,
    pub(super) redactor: Arc<Redactor>,
    /// The supervisor waits for these as it stops, so that no renewal is left halfway.
    pub(super) tasks: TaskTracker,
    /// All that an ordinary request reads.
    pub(super) bearer: ArcSwapOption<Bearer>,
    /// Held by whoever reads or changes the session.
    pub(super) memory: Arc<Mutex<Memory>>,
    /// Marks each change of who is signed in.
    turns: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// The id of the living session, if there is one. `None` until the store has been asked.
    standing: Option<Option<String>>,
    last_read: Option<Instant>,
    /// A renewal that the store would not take. It may hold the only refresh token that still works.
    pub unsaved: Option<Session>,
    /// The last renewal's failure, which those who were waiting for it share.
    pub failure: Option<(Instant, TransportError)>,
}

/// Where a session is kept. Under any other URL or client there is none, so no token can go astray. The URL
/// may hold a secret, and keys are not encrypted.
fn key(name: &str, remote: &Remote, settings: &UpstreamOAuth) -> String {
    let alone = (settings.grant == GrantType::ClientCredentials).then_some(&settings.scopes);
    let mut binding = serde_json::json!([remote.url, settings.issuer, settings.client_id, alone]).to_string();
    // These count only when they are set, so that a session which was stored without them keeps its key.
    let parameters = alone.map(|_| &settings.authorize_params).filter(|parameters| !parameters.is_empty());
    if settings.resource.is_some() || parameters.is_some() {
        binding += &serde_json::json!([settings.resource, parameters]).to_string();
    }
    format!("{name} {}", BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, binding.as_bytes())))
}

impl Account {
    pub(super) fn new(name: &str, remote: &Remote, settings: &UpstreamOAuth, shared: &Accounts) -> Self {
        Self {
            name: name.to_owned(),
            key: key(name, remote, settings),
            remote: remote.clone(),
            settings: settings.clone(),
            sessions: shared.store.encrypted_table("upstream_sessions"),
            store: shared.store.clone(),
            web: Web::default(),
            redactor: Arc::clone(&shared.redactor),
            tasks: shared.tasks.clone(),
            bearer: ArcSwapOption::empty(),
            memory: Arc::default(),
            turns: watch::Sender::new(()),
        }
    }

    /// Whether signing in takes a person.
    pub fn is_interactive(&self) -> bool {
        self.settings.grant == GrantType::AuthorizationCode
    }

    /// Resolves once a person has signed in or out, or their session has ended.
    pub(crate) fn turn(self: Arc<Self>) -> impl Future<Output = ()> {
        let mut turns = self.turns.subscribe();
        async move {
            if !self.is_interactive() {
                return std::future::pending().await;
            }
            let follow = async {
                loop {
                    sleep(POLL).await;
                    // The instances of a `per_caller` upstream all wait here, and one read serves them all.
                    if let Ok(mut memory) = self.memory.try_lock()
                        && memory.last_read.is_none_or(|read| read.elapsed() >= POLL / 2)
                    {
                        drop(self.read(&mut memory).await);
                    }
                }
            };
            tokio::select! {
                biased;
                _ = turns.changed() => {}
                () = follow => {}
            }
        }
    }

    /// Reads the session, and goes by it from now on. While the store is away, what is in memory stands.
    pub(super) async fn read(&self, memory: &mut Memory) -> Result<Option<Session>, TransportError> {
        memory.last_read = Some(Instant::now());
        let found = async {
            self.save(memory).await?;
            self.sessions.read(&self.key).await
        };
        let session = match found.await {
            Ok(Some(Ok(session))) => Some(session),
            Ok(Some(Err(unreadable))) => {
                self.adopt(memory, None);
                return Err(self.needs_sign_in(Some(&unreadable.to_string())));
            }
            Ok(None) => None,
            Err(error) => {
                memory.standing.get_or_insert(None);
                return Err(store_fault(error));
            }
        };
        self.adopt(memory, session.as_ref());
        Ok(session)
    }

    /// Writes a renewed session, unless someone has signed in or out since it was read.
    pub(super) async fn save(&self, memory: &mut Memory) -> portico_store::Result<()> {
        if let Some(renewed) = &memory.unsaved {
            let replace = |found: Option<Session>| match found.filter(|found| found.id == renewed.id) {
                Some(Session { scopes, .. }) => {
                    (Change::Put(Session { scopes, ..renewed.clone() }, None), ())
                }
                None => (Change::Keep, ()),
            };
            if !matches!(self.sessions.read(&self.key).await?, Some(Err(_))) {
                self.sessions.update(&self.key, replace).await?;
            }
            memory.unsaved = None;
        }
        Ok(())
    }

    pub(super) fn adopt(&self, memory: &mut Memory, session: Option<&Session>) {
        let living = session.and_then(|session| Some((session, session.living_tokens().ok()?)));
        let held = self.bearer.load();
        let is_held = |tokens| held.as_ref().is_some_and(|held| held.is_of(tokens));
        if !living.map_or(held.is_none(), |(_, tokens)| is_held(tokens)) {
            session.inspect(|session| self.conceal(session));
            self.bearer.store(living.and_then(|(_, tokens)| Bearer::new(tokens)).map(Arc::new));
            memory.failure = None;
        }
        let standing = living.map(|(session, _)| session.id.clone());
        if memory.standing.replace(standing.clone()).is_some_and(|before| before != standing) {
            self.turns.send_replace(());
        }
    }

    /// Tells the redactor of a session's secrets.
    pub(super) fn conceal(&self, session: &Session) {
        let tokens = session.tokens.iter().flat_map(|tokens| tokens.refresh.iter().chain([&tokens.access]));
        self.redactor.learn(&self.name, tokens.chain(&session.client.secret).map(String::as_str));
    }

    pub(super) fn needs_sign_in(&self, why: Option<&str>) -> TransportError {
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        TransportError::unsent(
            FailureReason::NeedsSignIn,
            format_args!("needs sign-in{why}: run `portico login {}`", self.name),
        )
    }

    pub(super) fn error(&self, problem: impl Display) -> Error {
        Error(printable(&self.redactor.text(&problem.to_string()), 2000).to_string())
    }
}

pub(super) fn store_fault(error: portico_store::Error) -> TransportError {
    TransportError::unsent(
        FailureReason::Unavailable,
        format_args!("has no token while the gateway's state is out of reach: {error}"),
    )
}
