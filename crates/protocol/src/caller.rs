//! Who is calling, with which credential, and in which request.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use http::HeaderValue;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

/// One identity. Sessions, questions, instances and limits never cross from one caller to another.
#[derive(Clone, Debug)]
pub struct Caller(Arc<Identity>);

#[derive(Clone, Debug)]
struct Identity {
    name: String,
    entry: Option<String>,
    details: CallerDetails,
}

/// What upstreams may be told of a caller. Authentication keeps only what the configuration needs.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallerDetails {
    /// The name that stays this caller's, if its usual one may pass to another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lasting_name: Option<String>,
    /// An e-mail address that has been verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    /// Claims, by the names under which the configuration asks for them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, Value>,
    /// The outside issuer's token that the caller came with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl CallerDetails {
    /// Whether nothing is known.
    pub fn is_empty(&self) -> bool {
        self.lasting_name.is_none() && self.email.is_none() && self.claims.is_empty() && self.token.is_none()
    }
}

// The token is a secret, and a claim may be one.
impl fmt::Debug for CallerDetails {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallerDetails").finish_non_exhaustive()
    }
}

impl Caller {
    /// The caller with this name, and full access.
    pub fn new(name: &str) -> Self {
        Self::with_entry(name, None)
    }

    /// The caller with this name, under the policy of a `clients` entry.
    pub fn with_entry(name: &str, entry: Option<&str>) -> Self {
        let details = CallerDetails::default();
        Self(Arc::new(Identity { name: name.to_owned(), entry: entry.map(str::to_owned), details }))
    }

    /// The same caller with these details.
    pub fn with_details(mut self, details: CallerDetails) -> Self {
        Arc::make_mut(&mut self.0).details = details;
        self
    }

    /// The one caller that there is without authentication.
    pub fn anonymous() -> Self {
        Self::new("anonymous")
    }

    /// The caller's name, which is all of its identity.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The `clients` entry that supplies its policy, or [several](crate::entries).
    pub fn entry(&self) -> Option<&str> {
        self.0.entry.as_deref()
    }

    /// What its token said of it. Another request of the same caller may have other details.
    pub fn details(&self) -> &CallerDetails {
        &self.0.details
    }

    /// The name by which upstreams know it.
    pub fn lasting_name(&self) -> &str {
        self.0.details.lasting_name.as_deref().unwrap_or(self.name())
    }

    /// Its verified e-mail address.
    pub fn email(&self) -> Option<&str> {
        self.0.details.email.as_deref()
    }

    /// A claim that the configuration asks for.
    pub fn claim(&self, name: &str) -> Option<&Value> {
        self.0.details.claims.get(name)
    }

    /// The outside issuer's token that it came with, if an upstream has `grant: token_exchange`.
    pub fn token(&self) -> Option<&str> {
        self.0.details.token.as_deref()
    }
}

// A person is the same caller with a new token, even if its claims match another entry.
impl PartialEq for Caller {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Caller {}

impl std::hash::Hash for Caller {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What authentication established. It travels to the routes as a request extension.
#[derive(Clone, Debug)]
pub struct Credential {
    /// Whose it is.
    pub caller: Caller,
    /// When it expires, if it does.
    pub expires: Option<SystemTime>,
    /// Cancelled when it is revoked.
    pub revoked: CancellationToken,
    /// For a stream opened with `?key=`: the id with which its client may post, in place of the key.
    pub ticket: Option<String>,
}

impl Credential {
    /// A credential that does not expire.
    pub fn without_expiry(caller: Caller) -> Self {
        Self { caller, expires: None, revoked: CancellationToken::new(), ticket: None }
    }

    /// Whether it has neither expired nor been revoked.
    pub fn is_valid(&self) -> bool {
        self.expires.is_none_or(|expiry| SystemTime::now() < expiry) && !self.revoked.is_cancelled()
    }

    /// Resolves once it has expired or been revoked.
    pub async fn invalidated(self: Arc<Self>) {
        let left = self
            .expires
            .map_or(Duration::MAX, |expiry| expiry.duration_since(SystemTime::now()).unwrap_or_default());
        drop(tokio::time::timeout(left, self.revoked.cancelled()).await);
    }
}

/// Names one request in its response, in the journal and in traces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestId(HeaderValue);

impl RequestId {
    /// An id that no other request has, in this gateway or another.
    pub fn generate() -> Self {
        static PROCESS: LazyLock<u64> =
            LazyLock::new(|| getrandom::u64().expect("the system provides random numbers"));
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = u128::from(*PROCESS) << 64 | u128::from(COUNT.fetch_add(1, Relaxed));
        let digits: [u8; 32] = std::array::from_fn(|position| {
            b"0123456789abcdef"[(number >> (124 - 4 * position)) as usize & 15]
        });
        Self(HeaderValue::from_bytes(&digits).expect("hexadecimal digits are valid in a header"))
    }

    /// The id that a client or an ingress sent, if it is short and plain.
    pub fn given(value: &HeaderValue) -> Option<Self> {
        let is_plain =
            value.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte));
        (is_plain && (1..=128).contains(&value.len())).then(|| Self(value.clone()))
    }

    /// A copy that does not keep the rest of its request's head in memory.
    pub(crate) fn detached(&self) -> Self {
        Self(HeaderValue::from_bytes(self.0.as_bytes()).expect("the bytes come from a header's value"))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }

    /// The id as a header's value.
    pub fn into_header(self) -> HeaderValue {
        self.0
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
