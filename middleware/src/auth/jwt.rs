//! Verifying JWTs, each of them once.

use std::{str::FromStr, sync::Arc};

use dashmap::DashMap;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use jwks_client_rs::JsonWebKey;
use portico_config::{Access, ClaimRule, OAuth};
use portico_protocol::{Credential, printable};

use super::{Denial, Digest, claims::Claims, issuer::Issuer};

const MAX_REMEMBERED: usize = 16_384;

/// A token whose signature, issuer and times were good.
struct Verified {
    audiences: Vec<String>,
    /// Its caller, or why it makes none.
    credential: Result<Arc<Credential>, Denial>,
}

impl Verified {
    fn holds(&self) -> bool {
        self.credential.as_ref().is_ok_and(|credential| credential.holds())
    }
}

pub struct Verifier {
    pub oauth: OAuth,
    rules: Vec<ClaimRule>,
    issuer: Issuer,
    /// Good until the token expires or its key is withdrawn, whatever the issuer is doing meanwhile.
    remembered: DashMap<Digest, Verified>,
}

impl Verifier {
    pub fn start(oauth: OAuth, rules: Vec<ClaimRule>) -> Arc<Self> {
        Arc::new(Self { issuer: Issuer::start(&oauth), oauth, rules, remembered: DashMap::new() })
    }

    pub fn is_for(&self, access: &Access) -> bool {
        access.oauth.as_ref() == Some(&self.oauth) && access.claim_rules == self.rules
    }

    /// Every token has to be judged again, by a verifier with other settings.
    pub fn revoke_all(&self) {
        self.issuer.withdraw_all();
    }

    pub fn remembered(
        &self,
        digest: &Digest,
        upstream: Option<&str>,
    ) -> Option<Result<Arc<Credential>, Denial>> {
        self.remembered
            .get(digest)
            .filter(|verified| verified.holds())
            .map(|verified| self.admit(&verified, upstream))
    }

    /// `upstream` is the one whose own route is being asked for, if it is such a route.
    pub async fn verify(
        &self,
        token: &str,
        digest: Digest,
        upstream: Option<&str>,
    ) -> Result<Arc<Credential>, Denial> {
        let header = jsonwebtoken::decode_header(token)
            .ok()
            .filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or_else(|| {
            Denial::Invalid("the token is not a JWT signed with an RSA, EC or EdDSA key".into())
        })?;
        let (key, withdrawn) = self.issuer.key(header.kid.as_deref()).await?;
        let claims = check_signature(token, header.alg, &key)
            .map_err(|why| Denial::Invalid(format!("{why} (key {})", printable(key.key_id(), 100))))?;
        let expires = Some(claims.validate(&self.oauth)?);
        let credential = claims
            .caller(&self.oauth, &self.rules)
            .map(|caller| Arc::new(Credential { caller, expires, revoked: withdrawn, ticket: None }));

        let verified = Verified { audiences: claims.values("aud"), credential };
        let admitted = self.admit(&verified, upstream);
        if admitted.is_ok() {
            self.make_room();
            self.remembered.insert(digest, verified);
        }
        admitted
    }

    fn admit(&self, verified: &Verified, upstream: Option<&str>) -> Result<Arc<Credential>, Denial> {
        let resource = self.oauth.resource.as_str();
        let opens = |audience: &String| match audience.trim_end_matches('/').strip_prefix(resource) {
            Some("") => true,
            Some(rest) if upstream.is_some() && rest.strip_prefix('/') == upstream => true,
            _ => self.oauth.audiences.contains(audience),
        };
        if verified.audiences.iter().any(opens) {
            return verified.credential.clone();
        }
        let own = upstream.map(|upstream| self.oauth.resource_of(Some(upstream)));
        let expected: Vec<_> = own
            .into_iter()
            .chain([resource.to_owned()])
            .chain(self.oauth.audiences.iter().cloned())
            .collect();
        let found =
            if verified.audiences.is_empty() { "missing".into() } else { verified.audiences.join(", ") };
        Err(Denial::Invalid(format!(
            "the token's audience is {}; expected {}",
            printable(&found, 300),
            expected.join(" or ")
        )))
    }

    fn make_room(&self) {
        if self.remembered.len() >= MAX_REMEMBERED {
            // Digests are evenly spread, so this forgets an eighth of the tokens that still hold.
            let eighth = fastrand::u8(..8);
            self.remembered.retain(|digest, verified| verified.holds() && digest[0] % 8 != eighth);
        }
    }
}

/// The claims are judged elsewhere, where a refusal can say what it found.
fn check_signature(token: &str, algorithm: Algorithm, key: &JsonWebKey) -> Result<Claims, String> {
    let decoding = match key {
        JsonWebKey::Rsa(key) => DecodingKey::from_rsa_components(key.modulus(), key.exponent()),
        JsonWebKey::Ec(key) => DecodingKey::from_ec_components(key.x(), key.y()),
        JsonWebKey::Okp(key) => DecodingKey::from_ed_components(key.x()),
    };
    let decoding = decoding.map_err(|_| "the issuer's key is malformed")?;
    if decoding.family() != algorithm.family()
        || key.alg().and_then(|name| Algorithm::from_str(name).ok()).is_some_and(|only| only != algorithm)
    {
        return Err(format!("the token's algorithm is {algorithm:?}, which its key is not for"));
    }
    let mut validation = Validation::new(algorithm);
    validation.required_spec_claims.clear();
    (validation.validate_exp, validation.validate_aud) = (false, false);
    Ok(jsonwebtoken::decode(token, &decoding, &validation)
        .map_err(|_| "the token's signature is wrong")?
        .claims)
}
