//! Getting the next access token: once, however many calls and processes want it.
//!
//! A refresh token may work only once, and its second use may end the session. So a renewal runs in a task
//! that no caller can cancel, under a lease, on what the store holds at that moment, and is stored before use.

use std::{sync::Arc, time::Duration};

use portico_protocol::FailureReason;
use portico_store::Lease;
use portico_telemetry::Incident;
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{
    Account,
    account::{SessionState, lease},
    bearer::Bearer,
    error::SignInError,
    exchange::exchange,
    session::{Session, Tokens},
    sign_in,
    token_endpoint::TokenEndpoint,
};
use crate::transport::{Extent, TransportError};

/// For this long after a renewal fails, further attempts get the same error, which spares an issuer in trouble.
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// How long new tokens are offered to a store that is down. After that they wait for the next renewal.
const SAVE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// The codes with which issuers say that only a new sign-in will help.
const DEAD_TOKEN_CODES: &[&str] = &[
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

/// The codes with which an issuer refuses the token that it is asked to trade. RFC 8693 has the first for that.
const REFUSED_SUBJECT_CODES: &[&str] =
    &["invalid_request", "invalid_grant", "invalid_token", "access_denied"];

type Renewed = Result<Arc<Bearer>, TransportError>;

/// A token that has not expired, and that is not the `spent` one.
pub async fn renew(account: &Arc<Account>, spent: Option<Arc<Bearer>>) -> Renewed {
    let state = Arc::clone(&account.state).lock_owned().await;
    let renewal = Renewal { account: Arc::clone(account), state, spent, lease: None };
    if let Some(bearer) = renewal.successor() {
        return Ok(bearer);
    }
    if let Some(error) = renewal.recent_error() {
        tracing::debug!(upstream = %account.name, "the token is not renewed, since that has just failed");
        return Err(error.clone());
    }
    let lost = |_| TransportError::unsent(FailureReason::Unavailable, "lost the renewal of its token");
    account.tasks.spawn(renewal.run()).await.map_err(lost)?
}

/// Renews a token that still works, so that no call has to wait when it expires.
pub fn renew_ahead(account: &Arc<Account>, due: &Arc<Bearer>) {
    let Ok(state) = Arc::clone(&account.state).try_lock_owned() else { return };
    let renewal = Renewal { account: Arc::clone(account), state, spent: Some(Arc::clone(due)), lease: None };
    if renewal.recent_error().is_none() {
        account.tasks.spawn(renewal.run());
    }
}

/// Stores a caller's new tokens once the store is back, before another replica spends the old refresh token again.
/// The gateway's own account needs no such task, since it is polled.
async fn keep_trying_to_save(account: Arc<Account>) {
    let deadline = Instant::now() + SAVE_TIMEOUT;
    while Instant::now() < deadline && account.save(&mut *account.state.lock().await).await.is_err() {
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

struct Renewal {
    account: Arc<Account>,
    state: OwnedMutexGuard<SessionState>,
    /// The token to replace.
    spent: Option<Arc<Bearer>>,
    lease: Option<Lease>,
}

impl Renewal {
    fn recent_error(&self) -> Option<&TransportError> {
        self.state.last_error.as_ref().filter(|(at, _)| at.elapsed() < RETRY_DELAY).map(|(_, error)| error)
    }

    /// The account's token, if someone has replaced the spent one already.
    fn successor(&self) -> Option<Arc<Bearer>> {
        let is_spent = |bearer| self.spent.as_ref().is_some_and(|spent| Arc::ptr_eq(spent, bearer));
        let bearer = self.account.bearer.load_full()?;
        (!bearer.life.has_expired() && !is_spent(&bearer)).then_some(bearer)
    }

    async fn run(mut self) -> Renewed {
        let renewed = match self.account.is_interactive() {
            true => self.with_refresh_token().await,
            false => self.without_person().await,
        };
        let upstream = &self.account.name;
        match &renewed {
            Ok(_) => tracing::debug!(%upstream, "the upstream has a fresh token"),
            Err(error) => tracing::debug!(%upstream, reason = ?error.reason, "the token cannot be renewed"),
        }
        // Until the store has the new refresh token, others would only spend the old one again.
        if let Some(lease) = self.lease.filter(|_| self.state.unsaved.is_none()) {
            drop(lease.release().await);
        }
        // That nobody is signed in is cheap to find out again, and may change at any moment.
        let is_costly = |error: &&TransportError| {
            error.reason != FailureReason::NeedsSignIn || error.extent == Extent::Session
        };
        let error = renewed.as_ref().err().filter(is_costly);
        self.state.last_error = error.map(|error| (Instant::now(), error.clone()));
        renewed
    }

    async fn with_refresh_token(&mut self) -> Renewed {
        // The session is read again with the lease, since its last holder has probably done the work.
        loop {
            let session = self.account.read(&mut self.state).await?;
            if let Some(bearer) = self.successor() {
                return Ok(bearer);
            }
            let account = &self.account;
            let session = session.ok_or_else(|| account.needs_sign_in(None))?;
            let tokens = session.usable_tokens().map_err(|why| account.needs_sign_in(Some(why)))?;
            // The access token is kept, since one refusal may be temporary. A new connection will tell.
            let token = tokens.refresh.clone().ok_or_else(|| TransportError {
                extent: Extent::Session,
                ..account.needs_sign_in(Some("its token is refused, and came with no refresh token"))
            })?;
            if self.lease.is_some() {
                return self.refresh(session, token).await;
            }
            self.lease = Some(lease(&account.store, &account.key).await?);
        }
    }

    /// Client credentials and a token to exchange can be used any number of times, so this works without the store too.
    async fn without_person(&mut self) -> Renewed {
        self.lease = lease(&self.account.store, &self.account.key).await.ok();
        drop(self.account.read(&mut self.state).await);
        if let Some(bearer) = self.successor() {
            return Ok(bearer);
        }
        let obtained = match &self.account.holder {
            Some(holder) => exchange(&self.account, holder, &mut self.state).await,
            None => sign_in::as_client(&self.account, &mut self.state).await,
        };
        obtained.map_err(|error| self.report(error))?;
        self.account.bearer.load_full().ok_or_else(|| self.report("it has expired already".into()))
    }

    async fn refresh(&mut self, session: Session, token: String) -> Renewed {
        let account = &self.account;
        tracing::debug!(upstream = %account.name, "the refresh token is sent to the issuer");
        let endpoint = TokenEndpoint::new(&account.resource, &session.client);
        let tokens = match endpoint.refresh(&token).await {
            Ok(tokens) => Ok(Tokens { refresh: tokens.refresh.or(Some(token)), ..tokens }),
            Err(error) if self.ends_session(&error) => Err(account.redact(error).0),
            Err(error) => return Err(self.report(error)),
        };
        let renewed = Session { tokens, ..session };
        account.redact_secrets(&renewed);
        self.state.unsaved = Some(renewed.clone());
        if let Err(error) = account.save(&mut self.state).await {
            tracing::warn!(upstream = %account.name, "its new tokens are in memory alone until they can be stored: {error}");
            if account.holder.is_some() {
                tokio::spawn(keep_trying_to_save(Arc::clone(account)));
            }
        }
        if let (Some(holder), Err(why)) = (&account.holder, &renewed.tokens) {
            Incident::AccountDisconnected.report(&account.name, holder.caller().name(), why);
            // The person is about to be sent to the page, which any replica may serve.
            if let Some(mirror) = account.mirror() {
                mirror.announce_at_once(&account.key).await;
            }
        }
        account.adopt(&mut self.state, Some(&renewed));
        account.bearer.load_full().ok_or_else(|| account.needs_sign_in(renewed.usable_tokens().err()))
    }

    /// Whether the refresh token is dead. A configured client that is refused may only have a mistyped secret.
    fn ends_session(&self, error: &SignInError) -> bool {
        let SignInError::Issuer { code: Some(code), said } = error else { return false };
        // Atlassian and others use a general code, and say only in words that it is about the token.
        let words = said.to_lowercase().replace('_', " ");
        let phrases = ["refresh token is invalid", "invalid refresh token", "refresh token has expired"];
        let is_registered = self.account.resource.settings.client_id.is_none();
        DEAD_TOKEN_CODES.contains(&code.as_str())
            || phrases.iter().any(|phrase| words.contains(phrase))
            || is_registered && error.refuses_client()
    }

    /// The error for the calls that wait. An issuer's outage also goes in the journal.
    fn report(&self, error: SignInError) -> TransportError {
        let name = &self.account.name;
        let is_exchange = self.account.holder.is_some() && !self.account.is_interactive();
        if let SignInError::Issuer { code: Some(code), .. } = &error
            && is_exchange
            && REFUSED_SUBJECT_CODES.contains(&code.as_str())
        {
            let detail = format!("has no token for you, since {}", self.account.redact(&error));
            let refused = TransportError::unsent(FailureReason::NeedsSignIn, detail);
            return TransportError { extent: Extent::Session, ..refused };
        }
        let mut detail = format!("cannot get a token: {}", self.account.redact(&error));
        if !matches!(error, SignInError::Issuer { code: Some(_), .. }) {
            Incident::IssuerUnavailable.report(name, "", format_args!("{name} {detail}"));
            return TransportError::unsent(FailureReason::Unavailable, detail);
        }
        detail += "; check its `oauth` settings";
        if self.account.is_interactive() {
            detail += &format!(", or {}", self.account.how_to_sign_in());
        }
        TransportError::unsent(FailureReason::Unauthorized, detail)
    }
}
