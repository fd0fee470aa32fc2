//! The access tokens that the gateway issues itself: their form and their key.

use std::time::Duration;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use jwks_client_rs::JsonWebKey;
use portico_protocol::CallerDetails;
use portico_store::Store;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::claims::Claims;

/// The claims of an access token, after RFC 9068.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "the standard describes the other claims")]
pub struct AccessToken {
    pub iss: String,
    /// The caller's name.
    pub sub: String,
    pub aud: String,
    pub client_id: String,
    pub iat: u64,
    pub exp: u64,
    pub jti: String,
    /// The id of the grant that the token comes from.
    pub sid: String,
    /// The `clients` entry that the person's claims matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    /// [`portico_config::Login::terms`] when the token was issued.
    pub terms: String,
    /// What upstreams are told of someone who signed in at the provider.
    #[serde(default, skip_serializing_if = "CallerDetails::is_empty")]
    pub caller: CallerDetails,
}

impl AccessToken {
    /// How long an access token is valid.
    pub const LIFETIME: Duration = Duration::from_secs(3600);
}

/// The key of access tokens. It comes from the secret key, so restarts and replicas have the same one.
pub struct TokenKey(Ed25519KeyPair);

impl TokenKey {
    /// Derives the key from this store's secret key.
    pub fn of(store: &Store) -> portico_store::Result<Self> {
        let seed = store.key("access tokens")?;
        Ok(Self(Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed")))
    }

    fn public(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0.public_key())
    }

    fn id(&self) -> String {
        self.public()[..8].to_owned()
    }

    /// The public key, as a JSON Web Key.
    pub fn jwk(&self) -> Value {
        json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": self.id(), "x": self.public()})
    }

    /// Signs a token with these claims.
    pub fn sign(&self, claims: &AccessToken) -> String {
        let header =
            Header { typ: Some("at+jwt".into()), kid: Some(self.id()), ..Header::new(Algorithm::EdDSA) };
        let key = self.0.to_pkcs8v1().expect("a key pair has a PKCS #8 form");
        jsonwebtoken::encode(&header, claims, &EncodingKey::from_ed_der(key.as_ref()))
            .expect("the key is sound and the claims are JSON")
    }

    pub(super) fn verify_signature(&self, token: &str) -> Option<Claims> {
        let key: JsonWebKey = serde_json::from_value(self.jwk()).expect("it is a well-formed key");
        Claims::signed(token, Algorithm::EdDSA, &key).ok()
    }

    /// The claims of a token that this key has signed, however long ago.
    pub fn read(&self, token: &str) -> Option<AccessToken> {
        self.verify_signature(token)?.parse()
    }
}
