//! Verifying JWTs, each of them once.

use std::sync::Arc;

use dashmap::DashMap;
use portico_config::{Access, ClaimRule, OAuth};
use portico_protocol::{Caller, Credential, printable};
use portico_store::Store;

use super::{AccessToken, Denial, Digest, Issuer, TokenKey, revocation::Standing};

const MAX_REMEMBERED: usize = 16_384;

/// A token whose signature, issuer and times were good.
struct Verified {
    audiences: Vec<String>,
    /// Its caller, or why it makes none.
    credential: Result<Arc<Credential>, Denial>,
}

impl Verified {
    fn holds(&self) -> bool {
        self.credential.as_ref().is_ok_and(|credential| credential.is_valid())
    }
}

/// Who signs the tokens.
enum Signer {
    Outside(Issuer),
    Own(Store, Standing),
}

pub struct Verifier {
    pub oauth: OAuth,
    rules: Vec<ClaimRule>,
    signer: Signer,
    /// Good until the token expires or its key is withdrawn, whatever the issuer is doing meanwhile.
    remembered: DashMap<Digest, Verified>,
}

impl Verifier {
    /// A verifier, if JWTs are accepted at all.
    pub fn start(access: &Access, store: &Store) -> Option<Arc<Self>> {
        let oauth = access.oauth.clone()?;
        let signer = match oauth.login {
            Some(_) => Signer::Own(store.clone(), Standing::start(store, access.clone())),
            None => Signer::Outside(Issuer::start(oauth.issuer.clone(), oauth.jwks_uri.clone())),
        };
        Some(Arc::new(Self { signer, oauth, rules: access.claim_rules.clone(), remembered: DashMap::new() }))
    }

    /// Ends the tokens that have to be judged again under these settings, and says whether it can judge them.
    pub fn reconfigure(&self, access: &Access) -> bool {
        match &self.signer {
            Signer::Own(_, standing) => {
                let is_same = access
                    .oauth
                    .as_ref()
                    .is_some_and(|oauth| oauth.login.is_some() && oauth.issuer == self.oauth.issuer);
                standing.reconfigure(if is_same { access.clone() } else { Access::default() });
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
        let verified = match &self.signer {
            Signer::Outside(issuer) => self.outside(issuer, token).await?,
            Signer::Own(store, standing) => self.own(store, standing, token).await?,
        };
        let admitted = self.admit(&verified, upstream);
        if admitted.is_ok() {
            self.remember(digest, verified);
        }
        admitted
    }

    async fn outside(&self, issuer: &Issuer, token: &str) -> Result<Verified, Denial> {
        let (claims, expiry, revoked) = issuer.check(token).await?;
        let credential = claims
            .caller(&self.oauth, &self.rules)
            .map(|caller| Arc::new(Credential { caller, expires: Some(expiry), revoked, ticket: None }));
        Ok(Verified { audiences: claims.audiences(), credential })
    }

    async fn own(&self, store: &Store, standing: &Standing, token: &str) -> Result<Verified, Denial> {
        let key = TokenKey::of(store).map_err(|error| Denial::Uncheckable(error.to_string()))?;
        let foreign =
            || Denial::Invalid("the token was not issued by this gateway, or with another secret_key".into());
        let claims = key.check(token).map_err(|_| foreign())?;
        let expiry = claims.validate(&self.oauth.issuer)?;
        let token: AccessToken = claims.parse().ok_or_else(foreign)?;
        let revoked = standing.watch(&token, expiry).await?;
        let caller = Caller::with_entry(&token.sub, token.entry.as_deref());
        let credential = Credential { caller, expires: Some(expiry), revoked, ticket: None };
        Ok(Verified { audiences: vec![token.aud], credential: Ok(Arc::new(credential)) })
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

    fn remember(&self, digest: Digest, verified: Verified) {
        if self.remembered.len() >= MAX_REMEMBERED {
            // Digests are evenly spread, so this forgets an eighth of the tokens that still hold.
            let eighth = fastrand::u8(..8);
            self.remembered.retain(|digest, verified| verified.holds() && digest[0] % 8 != eighth);
        }
        self.remembered.insert(digest, verified);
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
                login: None,
            },
            rules: Vec::new(),
            signer: Signer::Own(store.clone(), Standing::start(&store, Access::default())),
            remembered: DashMap::new(),
        };
        let credential = Arc::new(Credential::without_expiry(Caller::new("ada")));
        let digest = |number: u16| std::array::from_fn(|index| number.to_le_bytes()[index % 2]);
        let remember = |number| {
            let verified = Verified { audiences: Vec::new(), credential: Ok(Arc::clone(&credential)) };
            verifier.remember(digest(number), verified);
        };
        let is_remembered = |number: &u16| verifier.remembered(&digest(*number), None).is_some();
        (0..16_384).for_each(remember);
        assert_eq!((0..16_384).filter(is_remembered).count(), 16_384);
        remember(16_384);
        assert_eq!((0..16_384).filter(is_remembered).count(), 16_384 - 2048);
        assert!(is_remembered(&16_384));
    }
}
