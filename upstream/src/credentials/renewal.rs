//! Getting the next access token: once, however many calls and processes want it.
//!
//! A refresh token may work only once, and its second use may end the session. So a renewal runs in a task
//! that no caller can cancel, under a lease, on what the store holds at that moment, and is stored before use.

use std::{sync::Arc, time::Duration};

use portico_protocol::{FailureReason, Incident};
use portico_store::Lease;
use tokio::{
    sync::OwnedMutexGuard,
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{
    Account,
    account::{Memory, store_fault},
    bearer::Bearer,
    session::{Session, Tokens},
    token_endpoint::Denial,
};
use crate::transport::{Extent, TransportError};

/// Over what a request to the issuer and a write to the store may take together, and under the 30 seconds for
/// which issuers commonly forgive a refresh token's second use.
const TERM: Duration = Duration::from_secs(20);
const LEASE_POLL: Duration = Duration::from_millis(50);
/// How long a failure answers for further attempts, which spares an issuer that is in trouble.
const COOL_DOWN: Duration = Duration::from_secs(2);
/// The codes with which issuers say that only a new sign-in will help.
const DEAD_TOKEN: &[&str] = &[
    "invalid_grant",
    "invalid_token",
    // GitHub
    "bad_refresh_token",
    // Slack
    "invalid_refresh_token",
    "token_expired",
    "token_revoked",
    // OpenID Connect's, which Entra ID also gives to a refresh
    "consent_required",
    "interaction_required",
    "login_required",
];

type Renewed = Result<Arc<Bearer>, TransportError>;

impl Memory {
    fn recent_failure(&self) -> Option<&TransportError> {
        self.failure.as_ref().filter(|(at, _)| at.elapsed() < COOL_DOWN).map(|(_, fault)| fault)
    }
}

impl Account {
    /// A token that has not expired, and that is not the `spent` one.
    pub(super) async fn renew(self: &Arc<Self>, spent: Option<Arc<Bearer>>) -> Renewed {
        let memory = Arc::clone(&self.memory).lock_owned().await;
        if let Some(bearer) = self.successor(spent.as_ref()) {
            return Ok(bearer);
        }
        if let Some(fault) = memory.recent_failure() {
            return Err(fault.clone());
        }
        let renewed = self.spawn_renewal(memory, spent).await;
        renewed.unwrap_or_else(|_| {
            Err(TransportError::unsent(FailureReason::Unavailable, "lost the renewal of its token"))
        })
    }

    /// Renews a token that still works, so that no call has to wait when it expires.
    pub(super) fn renew_ahead(self: &Arc<Self>, waning: &Arc<Bearer>) {
        if let Ok(memory) = Arc::clone(&self.memory).try_lock_owned()
            && memory.recent_failure().is_none()
        {
            self.spawn_renewal(memory, Some(Arc::clone(waning)));
        }
    }

    fn successor(&self, spent: Option<&Arc<Bearer>>) -> Option<Arc<Bearer>> {
        let held = self.bearer.load_full();
        held.filter(|held| !held.life.is_over() && spent.is_none_or(|spent| !Arc::ptr_eq(spent, held)))
    }

    fn spawn_renewal(
        self: &Arc<Self>,
        mut memory: OwnedMutexGuard<Memory>,
        spent: Option<Arc<Bearer>>,
    ) -> JoinHandle<Renewed> {
        let account = Arc::clone(self);
        self.tasks.spawn(async move {
            let mut lease = None;
            let renewed = match account.is_interactive() {
                true => account.renew_in_turn(&mut memory, spent.as_ref(), &mut lease).await,
                false => account.renew_alone(&mut memory, spent.as_ref(), &mut lease).await,
            };
            // Until the store has the new refresh token, others would only spend the old one again.
            if let Some(lease) = lease.filter(|_| memory.unsaved.is_none()) {
                drop(lease.release().await);
            }
            // That nobody is signed in is cheap to find out again, and may change at any moment.
            let is_costly = |fault: &&TransportError| {
                fault.reason != FailureReason::NeedsSignIn || fault.extent == Extent::Session
            };
            memory.failure =
                renewed.as_ref().err().filter(is_costly).map(|fault| (Instant::now(), fault.clone()));
            renewed
        })
    }

    async fn renew_in_turn(
        &self,
        memory: &mut Memory,
        spent: Option<&Arc<Bearer>>,
        lease: &mut Option<Lease>,
    ) -> Renewed {
        // The second round comes with the lease, whose last holder has probably done the work.
        loop {
            let session = self.read(memory).await?;
            if let Some(bearer) = self.successor(spent) {
                return Ok(bearer);
            }
            let (session, token) = self.refreshable(session)?;
            if lease.is_some() {
                return self.refresh(memory, session, token).await;
            }
            *lease = Some(self.lease().await?);
        }
    }

    /// Client credentials can be used any number of times, so they work on without the store.
    async fn renew_alone(
        &self,
        memory: &mut Memory,
        spent: Option<&Arc<Bearer>>,
        lease: &mut Option<Lease>,
    ) -> Renewed {
        *lease = self.lease().await.ok();
        drop(self.read(memory).await);
        if let Some(bearer) = self.successor(spent) {
            return Ok(bearer);
        }
        self.start_alone(memory).await.map_err(|denial| self.setback(&denial))?;
        self.bearer.load_full().ok_or_else(|| self.setback(&"it has expired already".to_owned().into()))
    }

    /// A session with its refresh token.
    fn refreshable(&self, session: Option<Session>) -> Result<(Session, String), TransportError> {
        let session = session.ok_or_else(|| self.needs_sign_in(None))?;
        let tokens = session.living_tokens().map_err(|why| self.needs_sign_in(Some(why)))?;
        // The token is kept, since one refusal may be a hiccup. A new connection will tell.
        let token = tokens.refresh.clone().ok_or_else(|| TransportError {
            extent: Extent::Session,
            ..self.needs_sign_in(Some("its token is refused, and came with no refresh token"))
        })?;
        Ok((session, token))
    }

    /// Waits for the right to use the refresh token. A holder that has died loses it after its term.
    pub(super) async fn lease(&self) -> Result<Lease, TransportError> {
        let (name, deadline) = (format!("upstream {}", self.key), Instant::now() + TERM + TERM / 4);
        while Instant::now() < deadline {
            if let Some(lease) = self.store.lease(&name, TERM).await.map_err(store_fault)? {
                return Ok(lease);
            }
            sleep(LEASE_POLL).await;
        }
        Err(TransportError::unsent(
            FailureReason::Unavailable,
            "is having its token renewed by another process, which takes too long",
        ))
    }

    async fn refresh(&self, memory: &mut Memory, session: Session, token: String) -> Renewed {
        let tokens = match self.token_endpoint(&session.client).refresh(&token).await {
            Ok(tokens) => Ok(Tokens { refresh: tokens.refresh.or(Some(token)), ..tokens }),
            Err(denial) if self.is_final(&denial) => Err(self.error(denial.text).0),
            Err(denial) => return Err(self.setback(&denial)),
        };
        let renewed = Session { tokens, ..session };
        self.conceal(&renewed);
        memory.unsaved = Some(renewed.clone());
        if let Err(error) = self.save(memory).await {
            tracing::warn!(upstream = %self.name, "its new tokens are in memory alone until they can be stored: {error}");
        }
        self.adopt(memory, Some(&renewed));
        self.bearer.load_full().ok_or_else(|| self.needs_sign_in(renewed.living_tokens().err()))
    }

    /// Whether a refresh token is dead. A client's secret from the file may only be mistyped.
    fn is_final(&self, denial: &Denial) -> bool {
        // Atlassian and others use a general code, and say only in words that it is about the token.
        let words = denial.text.to_lowercase().replace('_', " ");
        let blames_token = ["refresh token is invalid", "invalid refresh token", "refresh token has expired"]
            .iter()
            .any(|phrase| words.contains(phrase));
        match denial.code.as_deref() {
            Some(code) if DEAD_TOKEN.contains(&code) || blames_token => true,
            Some("invalid_client" | "unauthorized_client") => self.settings.client_id.is_none(),
            _ => false,
        }
    }

    fn setback(&self, denial: &Denial) -> TransportError {
        let detail = format!("cannot get a token: {}", self.error(&denial.text));
        if denial.code.is_none() {
            Incident::IssuerUnavailable.report(&self.name, "", format_args!("{} {detail}", self.name));
            return TransportError::unsent(FailureReason::Unavailable, detail);
        }
        let login = self.is_interactive().then(|| format!(", or run `portico login {}`", self.name));
        let login = login.unwrap_or_default();
        TransportError::unsent(
            FailureReason::Unauthorized,
            format_args!("{detail}; check its `oauth` settings{login}"),
        )
    }
}
