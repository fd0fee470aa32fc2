//! Sending a request with the account's token.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use portico_oauth::Challenge;
use portico_protocol::{FailureReason, printable};
use portico_store::Change;
use tokio::time::Instant;

use super::{
    Account,
    renewal::{renew, renew_ahead},
    session::{Lifetime, Scopes, Session, Tokens},
};
use crate::transport::{Credentials, HttpResult, PreparedRequest, TransportError};

const SCHEME: &str = "Bearer ";
/// Once a brand-new token has been refused, no refusal causes a renewal for this long.
const RENEWAL_BACKOFF_INTERVAL: Duration = Duration::from_secs(10);

/// An access token, ready to send.
pub struct Bearer {
    header: HeaderValue,
    pub life: Lifetime,
    refused_when_new: Mutex<Option<Instant>>,
}

impl Bearer {
    pub fn new(tokens: &Tokens) -> Option<Self> {
        let mut header = HeaderValue::try_from(format!("{SCHEME}{}", tokens.access)).ok()?;
        header.set_sensitive(true);
        Some(Self { header, life: tokens.life, refused_when_new: Mutex::default() })
    }

    /// The lifetime is compared too, since some issuers renew a token by extending it.
    pub fn holds(&self, tokens: &Tokens) -> bool {
        self.header.as_bytes()[SCHEME.len()..] == *tokens.access.as_bytes() && self.life == tokens.life
    }
}

impl Credentials for Arc<Account> {
    fn send_authorized<'a>(&'a self, request: PreparedRequest<'a>) -> BoxFuture<'a, HttpResult> {
        Box::pin(authorize(self, request))
    }
}

/// A request that gets a 401 did not run, so it is made once more with a new token.
async fn authorize(account: &Arc<Account>, request: PreparedRequest<'_>) -> HttpResult {
    if account.has_ended() {
        tracing::debug!(upstream = %account.name, "a request is not sent, since its caller's sign-in has ended");
        return Err(account.needs_sign_in(None));
    }
    let bearer = match account.bearer.load_full().filter(|bearer| !bearer.life.has_expired()) {
        Some(bearer) => bearer,
        None => Box::pin(renew(account, None)).await?,
    };
    if bearer.life.is_due() {
        renew_ahead(account, &bearer);
    }
    let mut response = request.send(bearer.header.clone()).await?;
    let is_backing_off =
        || bearer.refused_when_new.lock().is_some_and(|at| at.elapsed() < RENEWAL_BACKOFF_INTERVAL);
    if response.status() == StatusCode::UNAUTHORIZED && !is_backing_off() {
        tracing::debug!(upstream = %account.name, "the upstream refused its token, so a new one is tried");
        let renewed = Box::pin(renew(account, Some(bearer))).await?;
        response = request.send(renewed.header.clone()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            *renewed.refused_when_new.lock() = Some(Instant::now());
        }
    }
    let status = response.status();
    if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return Ok(response);
    }
    let challenge = Challenge::of(response.headers()).unwrap_or_default();
    Err(Box::pin(refusal(account, status, challenge)).await)
}

async fn refusal(account: &Account, status: StatusCode, challenge: Challenge) -> TransportError {
    let login = account.how_to_sign_in();
    // A caller is led to a new sign-in only where that can help. It does not against a plain 403.
    let error = |may_sign_in_help: bool, detail: String| {
        let is_for_caller = may_sign_in_help && account.holder.is_some() && account.is_interactive();
        let reason = if is_for_caller { FailureReason::NeedsSignIn } else { FailureReason::Unauthorized };
        TransportError::unsent(reason, detail)
    };
    let demanded = Scopes::default().with(challenge.scope.unwrap_or_default().split(' '));
    if challenge.error.as_deref() != Some("insufficient_scope") || demanded.is_empty() {
        let said = challenge.error_description.or(challenge.error);
        let said = said.map(|said| format!(": {}", printable(&said, 200))).unwrap_or_default();
        let advice = if account.is_interactive() { &login } else { "check its `oauth` settings" };
        let whose = if account.holder.is_some() { "caller" } else { "gateway" };
        let detail = format!("refused the {whose}'s token (HTTP {status}{said}); {advice}");
        return error(status == StatusCode::UNAUTHORIZED, detail);
    }
    let advice = match (account.is_interactive(), account.resource.settings.scopes.is_empty()) {
        (false, _) => "add what is missing to its `oauth.scopes`".to_owned(),
        (true, false) => format!("add what is missing to its `oauth.scopes`, then {login}"),
        (true, true) => {
            record_scopes(account, &demanded).await;
            format!("{login} to grant it")
        }
    };
    let detail = format!("needs the scope `{}` for this; {advice}", printable(&demanded.joined(), 500));
    error(account.resource.settings.scopes.is_empty(), detail)
}

/// Has the next sign-in ask for these scopes too.
async fn record_scopes(account: &Account, demanded: &Scopes) {
    let widen = |found: Option<Session>| {
        let Some(session) = found.filter(|found| account.owns(found)) else { return (Change::Keep, ()) };
        let scopes = session.scopes.clone().with(demanded.iter());
        let is_wider = scopes != session.scopes;
        (if is_wider { Change::Put(Session { scopes, ..session }, None) } else { Change::Keep }, ())
    };
    if let Err(error) = account.sessions.update(&account.key, widen).await {
        tracing::warn!(upstream = %account.name, "cannot note the scopes that it demands: {error}");
    }
}
