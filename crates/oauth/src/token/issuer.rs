//! The issuer's signing keys, kept current.
//!
//! `jwks_client_rs` caches the keys, and asks its source again for every key id that it does not know.
//! So its source holds only what a [`KeyFetcher`] has fetched, which limits how often and how long the issuer is asked.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, header::CACHE_CONTROL};
use jsonwebtoken::AlgorithmFamily;
use jwks_client_rs::{JsonWebKey, JsonWebKeySet, JwksClient, JwksClientError, source::JwksSource};
use parking_lot::Mutex;
use portico_protocol::printable;
use portico_telemetry::Incident;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use url::Url;

use super::{Claims, TokenError};
use crate::{
    fetch::fetch_document,
    metadata::{IssuerError, Metadata},
};

const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
/// How often the keys are fetched unasked, which bounds how long a withdrawn one works. An issuer can
/// shorten it with `Cache-Control: max-age`.
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// Unknown key ids cause a few fetches at once, so that a rotation is seamless, and then one this often.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const FETCH_BURST: NonZeroU32 = NonZeroU32::new(3).unwrap();

/// An outside issuer of JWTs.
pub struct Issuer {
    fetcher: Arc<KeyFetcher>,
    _refresher: AbortOnDropHandle<()>,
}

impl Issuer {
    /// Starts to fetch the issuer's keys from `jwks_uri`, or else from where its metadata says.
    pub fn start(issuer: String, jwks_uri: Option<Url>) -> Self {
        let on_demand = Quota::with_period(RETRY_INTERVAL).expect("it is not zero").allow_burst(FETCH_BURST);
        let fetcher = Arc::new(KeyFetcher {
            issuer,
            jwks_uri,
            state: Mutex::new(KeyState { refresh_interval: MAX_REFRESH_INTERVAL, ..KeyState::default() }),
            fetching: tokio::sync::Mutex::new(()),
            on_demand: RateLimiter::direct(on_demand),
        });
        let refreshing = Arc::clone(&fetcher);
        let refresher = tokio::spawn(async move {
            loop {
                refreshing.refresh(|| true).await;
                let interval = refreshing.state.lock().refresh_interval;
                tokio::time::sleep(interval).await;
            }
        });
        Self { fetcher, _refresher: AbortOnDropHandle::new(refresher) }
    }

    /// Fetches the keys at once, and says why if no token could be checked with them.
    pub async fn check_keys(&self) -> Result<(), IssuerError> {
        self.fetcher.refresh(|| true).await;
        let state = self.fetcher.state.lock();
        match &state.error {
            Some(error) => Err(error.clone()),
            None if state.keys.is_empty() => {
                Err("it publishes no key for RSA, EC or EdDSA signatures".to_owned().into())
            }
            None => Ok(()),
        }
    }

    /// Checks a token's signature, issuer and times, but not its audience. Returns its claims, its expiry, and
    /// what is cancelled when its key is withdrawn.
    pub async fn verify(&self, token: &str) -> Result<(Claims, SystemTime, CancellationToken), TokenError> {
        let unsigned =
            || TokenError::Invalid("the token is not a JWT signed with an RSA, EC or EdDSA key".into());
        let header = jsonwebtoken::decode_header(token).ok();
        let header =
            header.filter(|header| header.alg.family() != AlgorithmFamily::Hmac).ok_or_else(unsigned)?;
        let (key, withdrawn) = self.key(header.kid.as_deref()).await?;
        let claims = Claims::signed(token, header.alg, &key)
            .map_err(|why| TokenError::Invalid(format!("{why} (key {})", printable(key.key_id(), 100))))?;
        let expiry = claims.validate(&self.fetcher.issuer)?;
        Ok((claims, expiry, withdrawn))
    }

    pub(super) fn withdraw_all(&self) {
        self.fetcher.state.lock().keys.values().for_each(|(_, withdrawn)| withdrawn.cancel());
    }

    /// The key that a token names, and what is cancelled when the issuer withdraws it.
    async fn key(&self, id: Option<&str>) -> Result<(JsonWebKey, CancellationToken), TokenError> {
        // The client fetches under a lock that every look-up needs, so any waiting is done before it.
        let is_unknown = || self.fetcher.id_for(id).is_none();
        if is_unknown() {
            self.fetcher.refresh(|| is_unknown() && self.fetcher.on_demand.check().is_ok()).await;
        }
        let client = self.fetcher.state.lock().client.clone();
        let key = match client.zip(self.fetcher.id_for(id)) {
            Some((client, id)) => client.get(&id).await.ok(),
            None => None,
        };
        let state = self.fetcher.state.lock();
        if let Some(key) = key
            && let Some((_, withdrawn)) = state.keys.get(&fingerprint(&key))
        {
            return Ok((key, withdrawn.clone()));
        }
        let id = printable(id.unwrap_or("(none)"), 100);
        Err(match &state.error {
            Some(error) => TokenError::uncheckable("the token's key is not known, and ", error.clone()),
            None => TokenError::Invalid(format!("the issuer publishes no usable key with the id {id}")),
        })
    }
}

/// Tells two keys apart even under one id.
fn fingerprint(key: &JsonWebKey) -> String {
    format!("{key:?}")
}

/// Gives the client the keys that have been fetched, without any request.
struct FetchedKeys(Vec<JsonWebKey>);

#[async_trait]
impl JwksSource for FetchedKeys {
    async fn fetch_keys(&self) -> Result<JsonWebKeySet, JwksClientError> {
        Ok(self.0.clone().into())
    }
}

struct KeyFetcher {
    issuer: String,
    jwks_uri: Option<Url>,
    state: Mutex<KeyState>,
    fetching: tokio::sync::Mutex<()>,
    on_demand: DefaultDirectRateLimiter,
}

#[derive(Default)]
struct KeyState {
    /// By fingerprint, each with what is cancelled when it is withdrawn. An outage of the issuer withdraws nothing.
    keys: HashMap<String, (JsonWebKey, CancellationToken)>,
    /// Looks the keys up by id. It is replaced after each fetch, since a new key may have an old one's id.
    client: Option<JwksClient<FetchedKeys>>,
    error: Option<IssuerError>,
    fetched: Option<Instant>,
    refresh_interval: Duration,
}

impl KeyFetcher {
    /// The id of the key that is meant, if it is known. A token need not name the issuer's only key.
    fn id_for(&self, named: Option<&str>) -> Option<String> {
        let state = self.state.lock();
        let mut ids = state.keys.values().map(|(key, _)| key.key_id());
        ids.find(|id| named.map_or(state.keys.len() == 1, |named| named == *id)).map(str::to_owned)
    }

    /// Fetches the keys, if that is still `wanted` once any fetch under way has ended.
    async fn refresh(&self, wanted: impl FnOnce() -> bool) {
        let asked = Instant::now();
        let _fetching = self.fetching.lock().await;
        let has_just_failed = |state: &KeyState| state.error.is_some() && state.fetched >= Some(asked);
        if has_just_failed(&self.state.lock()) || !wanted() {
            return;
        }
        let too_slow = |_| Err(format!("the issuer did not answer within {FETCH_TIMEOUT:?}").into());
        let fetched = timeout(FETCH_TIMEOUT, self.fetch()).await.unwrap_or_else(too_slow);
        let mut state = self.state.lock();
        state.fetched = Some(Instant::now());
        state.error = fetched.as_ref().err().cloned();
        match fetched {
            Ok((keys, max_age)) => {
                let mut previous = std::mem::take(&mut state.keys);
                for key in keys {
                    let entry = state.keys.entry(fingerprint(&key));
                    entry.or_insert_with_key(|id| {
                        previous.remove(id).unwrap_or((key, CancellationToken::new()))
                    });
                }
                let keys = state.keys.values().map(|(key, _)| key.clone()).collect();
                state.client = Some(JwksClient::builder().build(FetchedKeys(keys)));
                previous.values().for_each(|(_, withdrawn)| withdrawn.cancel());
                state.refresh_interval =
                    max_age.unwrap_or(Duration::MAX).clamp(MIN_REFRESH_INTERVAL, MAX_REFRESH_INTERVAL);
            }
            Err(error) => {
                state.refresh_interval = state.refresh_interval.min(RETRY_INTERVAL);
                drop(state);
                Incident::IssuerUnavailable.report("", &self.issuer, error);
            }
        }
    }

    async fn fetch(&self) -> Result<(Vec<JsonWebKey>, Option<Duration>), IssuerError> {
        let url = match &self.jwks_uri {
            Some(url) => url.clone(),
            None => self.discover().await?,
        };
        let (mut set, headers) = fetch_document(&url).await?;
        let Some(Value::Array(keys)) = set.get_mut("keys").map(Value::take) else {
            return Err("the issuer's key set has no \"keys\"".to_owned().into());
        };
        // One key of another type or purpose would make the client refuse them all.
        let usable = keys
            .into_iter()
            .filter(|key| key.get("use").is_none_or(|purpose| purpose == "sig"))
            .filter_map(|mut key| {
                key.as_object_mut()?.entry("kid").or_insert("".into());
                serde_json::from_value(key).ok()
            });
        Ok((usable.collect(), max_age(&headers)))
    }

    async fn discover(&self) -> Result<Url, IssuerError> {
        let is_as_safe = |url: &Url| url.scheme() == "https" || self.issuer.starts_with("http:");
        let jwks_uri = |metadata: Metadata| {
            let url = metadata.url("jwks_uri").filter(is_as_safe);
            url.ok_or_else(|| {
                "the issuer's metadata has no usable jwks_uri; set oauth.jwks_uri".to_owned().into()
            })
        };
        Metadata::of_issuer(&self.issuer, |name| name == self.issuer, jwks_uri).await
    }
}

fn max_age(headers: &HeaderMap) -> Option<Duration> {
    let mut directives = headers.get(CACHE_CONTROL)?.to_str().ok()?.split(',');
    let seconds = directives.find_map(|directive| directive.trim().strip_prefix("max-age=")?.parse().ok());
    seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs)
}
