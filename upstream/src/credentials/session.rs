//! What the store holds for one account.

use std::time::{Duration, SystemTime};

use portico_protocol::redact::Redactor;
use portico_store::Change;
use serde::{Deserialize, Serialize};

use super::{callers::Owner, client::Client};

/// A token is renewed this long before it expires, or a quarter of its life if that is less.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
const MAX_TOKEN_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// How long a token from an exchange is stored, if its issuer does not say when it expires.
const MAX_EXCHANGED_AGE: Duration = Duration::from_secs(3600);
/// The id of every session that an exchange began. They follow one another as a sign-in's tokens do.
const EXCHANGED: &str = "exchanged";
const MAX_SCOPES: usize = 256;
const MAX_SCOPE_LENGTH: usize = 256;

/// One sign-in, through all its renewals.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    /// Tells this session from the next, which may be another person's.
    pub id: String,
    pub client: Client,
    /// The scopes that were asked for, and those that the upstream has demanded since.
    pub scopes: Scopes,
    /// The tokens, or why the issuer will give no more.
    pub tokens: Result<Tokens, String>,
    /// Whose it is, unless it is the gateway's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
}

impl Session {
    pub fn exchanged(owner: Owner, client: Client, scopes: Scopes, mut tokens: Tokens) -> Self {
        if tokens.life.end().is_none() {
            tokens.life = Lifetime::new(SystemTime::now(), Some(MAX_EXCHANGED_AGE));
        }
        Self { id: EXCHANGED.into(), client, scopes, tokens: Ok(tokens), owner: Some(owner) }
    }

    pub fn is_exchanged(&self) -> bool {
        self.id == EXCHANGED
    }

    pub fn is_owned_by(&self, current: &Owner) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.is(current))
    }

    /// When the store may drop it. A sign-in that has ended stays, so that its person can be told.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.tokens.as_ref().ok().filter(|_| self.is_exchanged())?.life.end()
    }

    /// The change that stores it.
    pub fn into_change(self) -> Change<Self> {
        let expiry = self.expiry();
        Change::Put(self, expiry)
    }

    pub fn tokens(&self) -> impl Iterator<Item = &str> {
        self.tokens
            .iter()
            .flat_map(|tokens| tokens.refresh.iter().chain([&tokens.access]))
            .map(String::as_str)
    }

    /// Has the secrets of a caller's session redacted. Its client's is learned once, for all who share that.
    pub fn redact_as_callers(&self, key: &str, redactor: &Redactor) {
        redactor.learn_tokens(key, self.tokens());
        if let Some(secret) = &self.client.secret {
            redactor.learn_tokens(&format!("client:{}", self.client.id), [secret.as_str()]);
        }
    }

    /// The tokens, or why only a new sign-in can bring usable ones.
    pub fn usable_tokens(&self) -> Result<&Tokens, &str> {
        match &self.tokens {
            Ok(tokens) if tokens.refresh.is_none() && tokens.life.has_expired() => {
                Err("its token has expired, and came with no refresh token")
            }
            tokens => tokens.as_ref().map_err(String::as_str),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    pub life: Lifetime,
}

/// When an access token is due for renewal and when it expires, if its issuer said.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime(Option<(SystemTime, SystemTime)>);

impl Lifetime {
    pub fn new(start: SystemTime, length: Option<Duration>) -> Self {
        // Some issuers say 0 of a token that never expires.
        let length = length.filter(|length| !length.is_zero()).map(|length| length.min(MAX_TOKEN_LIFETIME));
        Self(length.map(|length| (start + (length - RENEWAL_MARGIN.min(length / 4)), start + length)))
    }

    pub fn end(self) -> Option<SystemTime> {
        self.0.map(|(_, end)| end)
    }

    pub fn is_due(self) -> bool {
        self.0.is_some_and(|(due, _)| due <= SystemTime::now())
    }

    pub fn has_expired(self) -> bool {
        self.0.is_some_and(|(_, end)| end <= SystemTime::now())
    }
}

/// A bounded set of well-formed scopes, in the order in which they were met.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scopes(Vec<String>);

impl Scopes {
    pub fn with<'a>(mut self, scopes: impl IntoIterator<Item = &'a str>) -> Self {
        for scope in scopes {
            let is_valid = scope.len() <= MAX_SCOPE_LENGTH && portico_config::is_scope(scope);
            if is_valid && self.0.len() < MAX_SCOPES && self.iter().all(|known| known != scope) {
                self.0.push(scope.to_owned());
            }
        }
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn joined(&self) -> String {
        self.0.join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_due_for_renewal_before_it_expires() {
        let state = |age, length| {
            let life = Lifetime::new(
                SystemTime::now() - Duration::from_secs(age),
                Some(Duration::from_secs(length)),
            );
            (life.is_due(), life.has_expired())
        };
        assert_eq!(state(3000, 3600), (false, false));
        assert_eq!(state(3541, 3600), (true, false));
        assert_eq!(state(3601, 3600), (true, true));
        assert_eq!([state(5, 0), state(5, u64::MAX)], [(false, false); 2]);
    }

    #[test]
    fn scopes_from_outside_are_checked_and_bounded() {
        assert_eq!(Scopes::default().with(["a", "", "b\n", "c\"", "a", "d:e"]).joined(), "a d:e");
        let many: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
        assert_eq!(Scopes::default().with(many.iter().map(String::as_str)).iter().count(), MAX_SCOPES);
    }
}
