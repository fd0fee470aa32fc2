//! `${caller.jwt}`: the tokens with which the gateway tells an upstream who is calling.
//!
//! They have a key of their own, so the gateway can never take one for an access token. They are signed with ES256,
//! which more servers can check than the EdDSA of access tokens.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use dashmap::DashMap;
use http::HeaderMap;
use portico_config::{FillError, HeaderTemplates, JwtParties, SecretValues};
use portico_protocol::Caller;
use portico_store::Store;
use serde_json::{Value, json};

const LIFETIME: Duration = Duration::from_secs(300);
/// A token is sent for this long, so each has four minutes left when it arrives.
const REUSE_PERIOD: Duration = Duration::from_secs(60);
/// Some servers refuse a token that was issued in their future.
const CLOCK_SKEW: Duration = Duration::from_secs(30);
const MAX_CACHED: usize = 16_384;

/// The key of `${caller.jwt}`. It comes from the secret key, so restarts and replicas have the same one.
pub struct CallerKey(EcdsaKeyPair);

impl CallerKey {
    /// Derives the key from this store's secret key.
    pub fn of(store: &Store) -> portico_store::Result<Self> {
        // These enclose a P-256 private key in the DER of RFC 5915.
        const BEFORE: &[u8] = b"\x30\x31\x02\x01\x01\x04\x20";
        const AFTER: &[u8] = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
        let mut scalar = store.key("caller tokens")?;
        // This keeps the number above zero and below the order of the curve.
        scalar[0] = scalar[0] & 0x7f | 0x40;
        let der = [BEFORE, &scalar, AFTER].concat();
        let key = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, &der);
        Ok(Self(key.expect("the number is in range")))
    }

    /// The two coordinates of the public key, which follow a byte for its format.
    fn coordinates(&self) -> [String; 2] {
        let (x, y) = self.0.public_key().as_ref()[1..].split_at(32);
        [x, y].map(|coordinate| BASE64_URL_SAFE_NO_PAD.encode(coordinate))
    }

    fn id(&self) -> String {
        format!("portico-caller-1-{}", &self.coordinates()[0][..8])
    }

    /// The public key, as a JSON Web Key.
    pub fn jwk(&self) -> Value {
        let [x, y] = self.coordinates();
        json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": self.id(), "x": x, "y": y})
    }

    fn sign(&self, claims: &Value) -> Result<String, FillError> {
        // The id comes first, so that every token begins with `CALLER_JWT_PREFIX`, by which it is redacted.
        let header = format!(r#"{{"kid":"{}","alg":"ES256","typ":"JWT"}}"#, self.id());
        let signed = [header, claims.to_string()].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
        let signature = self.0.sign(&SystemRandom::new(), signed.as_bytes());
        let signature = signature.map_err(|error| FillError::Unsigned(Arc::new(error)))?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}

/// All that a token says but its times.
#[derive(PartialEq, Eq, Hash)]
struct Statement {
    parties: JwtParties,
    subject: String,
    email: Option<String>,
}

struct Signed {
    token: Arc<str>,
    at: SystemTime,
}

impl Signed {
    fn is_fresh(&self, now: SystemTime) -> bool {
        now.duration_since(self.at).is_ok_and(|age| age < REUSE_PERIOD)
    }
}

/// Fills in callers' headers, and signs the `${caller.jwt}` in them.
pub struct CallerSigner {
    store: Store,
    key: OnceLock<CallerKey>,
    cached: DashMap<Statement, Signed>,
}

impl CallerSigner {
    /// A signer that derives its key from this store's when it first needs it.
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), key: OnceLock::new(), cached: DashMap::new() }
    }

    /// The headers for one request of this caller. A JWT in them expires, so they are not to be kept.
    pub fn fill(
        &self,
        templates: &HeaderTemplates,
        caller: &Caller,
        secrets: &SecretValues,
    ) -> Result<HeaderMap, FillError> {
        let jwt =
            templates.jwt().map(|parties| self.token(parties, caller, SystemTime::now())).transpose()?;
        templates.fill(caller, secrets, jwt.as_deref())
    }

    fn token(&self, parties: &JwtParties, caller: &Caller, now: SystemTime) -> Result<Arc<str>, FillError> {
        let statement = Statement {
            parties: parties.clone(),
            subject: caller.lasting_name().to_owned(),
            email: caller.email().map(str::to_owned),
        };
        if let Some(signed) = self.cached.get(&statement).filter(|signed| signed.is_fresh(now)) {
            return Ok(Arc::clone(&signed.token));
        }
        let since_1970 = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let mut claims = json!({
            "iss": parties.issuer,
            "aud": parties.audience,
            "upstream": parties.upstream,
            "sub": statement.subject,
            "iat": since_1970.saturating_sub(CLOCK_SKEW).as_secs(),
            "exp": (since_1970 + LIFETIME).as_secs(),
        });
        if let Some(email) = caller.email() {
            claims["email"] = email.into();
            claims["email_verified"] = true.into();
        }
        let token: Arc<str> = self.key()?.sign(&claims)?.into();
        // Each token would be signed again within a minute anyway.
        if self.cached.len() >= MAX_CACHED {
            self.cached.clear();
        }
        self.cached.insert(statement, Signed { token: Arc::clone(&token), at: now });
        Ok(token)
    }

    fn key(&self) -> Result<&CallerKey, FillError> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let key = CallerKey::of(&self.store).map_err(|error| FillError::Unsigned(Arc::new(error)))?;
        Ok(self.key.get_or_init(|| key))
    }
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::Algorithm;
    use portico_config::CALLER_JWT_PREFIX;

    use super::*;
    use crate::token::Claims;

    #[test]
    fn a_token_is_reused_for_a_minute_and_only_for_its_caller_and_audience() {
        let store = Store::local("unused".as_ref(), Some("a secret key for this test".into()));
        let signer = CallerSigner::new(&store);
        let token = |audience: &str, caller, seconds| {
            let parties =
                JwtParties { issuer: "gateway".into(), audience: audience.into(), upstream: "up".into() };
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            signer.token(&parties, &Caller::new(caller), now).unwrap()
        };
        let first = token("a", "ada", 1000);
        assert!(first.starts_with(CALLER_JWT_PREFIX));
        assert_eq!(token("a", "ada", 1059), first);

        let key = serde_json::from_value(CallerKey::of(&store).unwrap().jwk()).unwrap();
        for (audience, caller, seconds) in [("b", "ada", 1000), ("a", "bob", 1000), ("a", "ada", 1060)] {
            let claims = Claims::signed(&token(audience, caller, seconds), Algorithm::ES256, &key).unwrap();
            let expected = json!({
                "iss": "gateway", "aud": audience, "upstream": "up", "sub": caller,
                "iat": seconds - 30, "exp": seconds + 300,
            });
            assert_eq!(Value::from(claims.0), expected);
        }
    }
}
