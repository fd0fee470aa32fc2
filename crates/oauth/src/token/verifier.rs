//! Verifying JWTs, each of them once.

use std::sync::Arc;

use dashmap::DashMap;
use portico_config::{Access, ClaimRule, OAuth};
use portico_protocol::{Caller, Credential, printable};
use portico_store::Store;

use super::{AccessToken, Issuer, TokenError, TokenKey, revocation::Revocations};
use crate::encoding::{Digest, sha256};

const MAX_CACHED: usize = 16_384;

type Admission = Result<Arc<Credential>, TokenError>;

/// A token whose signature, issuer and times were good.
struct Verified {
    audiences: Vec<String>,
    /// The token's credential, or why its scopes or claims admit nobody.
    credential: Admission,
}

impl Verified {
    fn is_valid(&self) -> bool {
        self.credential.as_ref().is_ok_and(|credential| credential.is_valid())
    }
}

/// Who signs the tokens.
enum Signer {
    Outside(Issuer),
    Own(Revocations),
}

/// Turns JWTs into credentials, and caches the results.
pub struct Verifier {
    /// The settings by which tokens are judged.
    pub oauth: OAuth,
    rules: Vec<ClaimRule>,
    signer: Signer,
    /// An entry is good until its token expires or is revoked, even while the issuer is down.
    cached: DashMap<Digest, Verified>,
}

impl Verifier {
    /// Starts a verifier, if JWTs are accepted at all.
    pub fn start(access: &Access, store: &Store) -> Option<Arc<Self>> {
        let oauth = access.oauth.clone()?;
        let signer = match oauth.login {
            Some(_) => Signer::Own(Revocations::start(store, access.clone())),
            None => Signer::Outside(Issuer::start(oauth.issuer.clone(), oauth.jwks_uri.clone())),
        };
        Some(Arc::new(Self { signer, oauth, rules: access.claim_rules.clone(), cached: DashMap::new() }))
    }

    /// Revokes the credentials that new settings put in doubt. Returns whether this verifier can serve those settings.
    pub fn reconfigure(&self, access: &Access) -> bool {
        match &self.signer {
            Signer::Own(revocations) => {
                let oauth = access.oauth.as_ref();
                let is_same =
                    oauth.is_some_and(|oauth| oauth.login.is_some() && oauth.issuer == self.oauth.issuer);
                revocations.reconfigure(if is_same { access.clone() } else { Access::default() });
                is_same
            }
            Signer::Outside(issuer) => {
                let is_same = access.oauth.as_ref() == Some(&self.oauth) && access.claim_rules == self.rules;
                if !is_same {
                    issuer.withdraw_all();
                }
                is_same
            }
        }
    }

    /// What [`verify`](Self::verify) would return for the token with this digest, if that is cached.
    pub fn cached(&self, digest: &Digest, upstream: Option<&str>) -> Option<Admission> {
        let verified = self.cached.get(digest)?;
        verified.is_valid().then(|| self.admit(&verified, upstream))
    }

    /// Checks a token in full. `upstream` is set on one upstream's own route, which a token for it alone may use.
    pub async fn verify(&self, token: &str, upstream: Option<&str>) -> Admission {
        let verified = match &self.signer {
            Signer::Outside(issuer) => self.verify_outside(issuer, token).await?,
            Signer::Own(revocations) => self.verify_own(revocations, token).await?,
        };
        let admitted = self.admit(&verified, upstream);
        if admitted.is_ok() {
            self.insert(sha256(token.as_bytes()), verified);
        }
        admitted
    }

    async fn verify_outside(&self, issuer: &Issuer, token: &str) -> Result<Verified, TokenError> {
        let (claims, expiry, revoked) = issuer.verify(token).await?;
        let mut details = claims.details(&self.oauth.kept, claims.has_verified_email());
        details.token = self.oauth.kept.token.then(|| token.to_owned());
        let credential = claims
            .caller(&self.oauth, &self.rules)
            .map(|caller| caller.with_details(details))
            .map(|caller| Arc::new(Credential { caller, expires: Some(expiry), revoked, ticket: None }));
        Ok(Verified { audiences: claims.audiences(), credential })
    }

    async fn verify_own(&self, revocations: &Revocations, token: &str) -> Result<Verified, TokenError> {
        let key = TokenKey::of(&revocations.store).map_err(|error| TokenError::uncheckable("", error))?;
        let why = "the token was not issued by this gateway, or with another secret_key";
        let foreign = || TokenError::Invalid(why.into());
        let claims = key.verify_signature(token).ok_or_else(foreign)?;
        let expiry = claims.validate(&self.oauth.issuer)?;
        let token: AccessToken = claims.parse().ok_or_else(foreign)?;
        let revoked = revocations.watch(&token, expiry).await?;
        let details = revocations.user_details(&token.sub).unwrap_or(token.caller);
        let caller = Caller::with_entry(&token.sub, token.entry.as_deref()).with_details(details);
        let credential = Credential { caller, expires: Some(expiry), revoked, ticket: None };
        Ok(Verified { audiences: vec![token.aud], credential: Ok(Arc::new(credential)) })
    }

    /// Checks the audience, which unlike the rest depends on the route.
    fn admit(&self, verified: &Verified, upstream: Option<&str>) -> Admission {
        let resource = self.oauth.resource.as_str();
        let is_accepted = |audience: &String| match audience.trim_end_matches('/').strip_prefix(resource) {
            Some("") => true,
            Some(rest) if upstream.is_some() && rest.strip_prefix('/') == upstream => true,
            _ => self.oauth.audiences.contains(audience),
        };
        if verified.audiences.iter().any(is_accepted) {
            return verified.credential.clone();
        }
        let own = upstream.map(|upstream| self.oauth.resource_of(Some(upstream)));
        let mut expected: Vec<_> = own.as_deref().into_iter().chain([resource]).collect();
        expected.extend(self.oauth.audiences.iter().map(String::as_str));
        let expected = expected.join(" or ");
        let found =
            if verified.audiences.is_empty() { "missing".into() } else { verified.audiences.join(", ") };
        let found = printable(&found, 300);
        Err(TokenError::Invalid(format!("the token's audience is {found}; expected {expected}")))
    }

    fn insert(&self, digest: Digest, verified: Verified) {
        if self.cached.len() >= MAX_CACHED {
            // Digests are evenly spread, so this forgets an eighth of the tokens that are still valid.
            let eighth = fastrand::u8(..8);
            self.cached.retain(|digest, verified| verified.is_valid() && digest[0] % 8 != eighth);
        }
        self.cached.insert(digest, verified);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn past_16384_tokens_an_eighth_are_forgotten() {
        let store = Store::local("unused".as_ref(), None);
        let verifier = Verifier {
            oauth: OAuth {
                issuer: "http://localhost".into(),
                jwks_uri: None,
                resource: "http://localhost/mcp".parse().unwrap(),
                audiences: Vec::new(),
                scopes: Vec::new(),
                sign_in: None,
                login: None,
                kept: Default::default(),
            },
            rules: Vec::new(),
            signer: Signer::Own(Revocations::start(&store, Access::default())),
            cached: DashMap::new(),
        };
        let credential = Arc::new(Credential::without_expiry(Caller::new("ada")));
        let digest = |number: u16| std::array::from_fn(|index| number.to_le_bytes()[index % 2]);
        let insert = |number| {
            let verified = Verified { audiences: Vec::new(), credential: Ok(Arc::clone(&credential)) };
            verifier.insert(digest(number), verified);
        };
        let is_cached = |number: &u16| verifier.cached(&digest(*number), None).is_some();
        (0..16_384).for_each(insert);
        assert_eq!((0..16_384).filter(is_cached).count(), 16_384);
        insert(16_384);
        assert_eq!((0..16_384).filter(is_cached).count(), 16_384 - 2048);
        assert!(is_cached(&16_384));
    }
}
