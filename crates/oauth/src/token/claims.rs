//! What a JWT says, in the many shapes that issuers give it.

use std::{
    str::FromStr,
    time::{Duration, SystemTime},
};

use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use jwks_client_rs::JsonWebKey;
use portico_config::{ClaimRule, ClaimValues, GOOGLE, Kept, OAuth, User};
use portico_protocol::{Caller, CallerDetails, entries, printable};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::TokenError;

/// How far ahead of ours the issuer's clock may run.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);
/// The limit that OpenID Connect sets.
const MAX_SUBJECT_LENGTH: usize = 255;

/// The claims of a JWT or of a userinfo response.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Claims(pub Map<String, Value>);

impl Claims {
    /// The claims that the config gives someone with a password.
    pub fn of_user(user: &User) -> Self {
        let claim = |(name, values): &(String, Vec<String>)| match &values[..] {
            [value] => (name.clone(), Value::from(value.as_str())),
            _ => (name.clone(), values.clone().into()),
        };
        Self(user.claims.iter().map(claim).collect())
    }

    /// Whether these claims say that their `email` is verified. Entra ID says so with `xms_edov`.
    pub fn has_verified_email(&self) -> bool {
        ["email_verified", "xms_edov"].iter().any(|claim| self.values(claim) == ["true"])
    }

    /// What upstreams need of these claims, with the address if that is known to be verified.
    pub fn details(&self, kept: &Kept, is_email_verified: bool) -> CallerDetails {
        let claims = kept.claims.iter().filter_map(|name| Some((name.clone(), self.get(name)?.clone())));
        let email = self.identifier("email").filter(|_| kept.email && is_email_verified);
        CallerDetails {
            email: email.map(str::to_owned),
            claims: claims.collect(),
            ..CallerDetails::default()
        }
    }

    /// The claims of a token that `key` has signed. Only the signature is checked here, so that later checks can
    /// say what they found.
    pub(super) fn signed(token: &str, algorithm: Algorithm, key: &JsonWebKey) -> Result<Self, String> {
        let decoding = match key {
            JsonWebKey::Rsa(key) => DecodingKey::from_rsa_components(key.modulus(), key.exponent()),
            JsonWebKey::Ec(key) => DecodingKey::from_ec_components(key.x(), key.y()),
            JsonWebKey::Okp(key) => DecodingKey::from_ed_components(key.x()),
        };
        let decoding = decoding.map_err(|error| format!("the issuer's key is malformed: {error}"))?;
        if decoding.family() != algorithm.family()
            || key.alg().and_then(|name| Algorithm::from_str(name).ok()).is_some_and(|only| only != algorithm)
        {
            return Err(format!("the token's algorithm is {algorithm:?}, which its key is not for"));
        }
        let mut validation = Validation::new(algorithm);
        validation.required_spec_claims.clear();
        validation.validate_exp = false;
        validation.validate_aud = false;
        let decoded = jsonwebtoken::decode(token, &decoding, &validation);
        decoded.map(|token| token.claims).map_err(|error| match error.kind() {
            ErrorKind::InvalidSignature => "the token's signature is wrong".into(),
            // The decoder's own text may quote the token.
            _ => "the token's signature or claims are malformed".into(),
        })
    }

    pub(super) fn parse<T: DeserializeOwned>(self) -> Option<T> {
        serde_json::from_value(self.0.into()).ok()
    }

    /// A claim such as `sub`, if it is a string of a length that can identify someone.
    pub fn identifier(&self, claim: &str) -> Option<&str> {
        self.0.get(claim)?.as_str().filter(|id| (1..=MAX_SUBJECT_LENGTH).contains(&id.len()))
    }

    /// Whether each of these claims has one of its values.
    pub fn satisfy(&self, wanted: &ClaimValues) -> bool {
        wanted.iter().all(|(claim, wanted)| self.values(claim).iter().any(|value| wanted.contains(value)))
    }

    /// The `clients` [entries] that apply, or `None` if no rule matches. With no rules at all, everyone is admitted
    /// without an entry, which is `Some(None)`.
    pub fn entry(&self, rules: &[ClaimRule]) -> Option<Option<String>> {
        let matching = rules.iter().filter(|rule| self.satisfy(&rule.claims));
        let entry = entries::join(matching.map(|rule| (rule.entry.as_str(), rule.is_additive)));
        (entry.is_some() || rules.is_empty()).then_some(entry)
    }

    /// A claim by its whole name, which may be a URL with dots in it, or else by a dotted path.
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).or_else(|| {
            let mut path = name.split('.');
            let root = self.0.get(path.next()?)?;
            path.try_fold(root, |value, key| value.get(key))
        })
    }

    /// A claim's one value or many, as text.
    pub fn values(&self, name: &str) -> Vec<String> {
        let Some(claim) = self.get(name) else { return Vec::new() };
        let values = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let texts: Vec<_> = values.iter().filter(|value| !value.is_null()).map(text).collect();
        match name {
            "scope" | "scp" => texts.join(" ").split_whitespace().map(str::to_owned).collect(),
            _ => texts,
        }
    }

    fn time(&self, name: &str) -> Result<Option<SystemTime>, TokenError> {
        let read = |value: &Value| {
            SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(value.as_f64()?.min(1e11)).ok()?)
        };
        let invalid = || TokenError::Invalid(format!("the token's {name} is not a time"));
        self.0.get(name).map(|value| read(value).ok_or_else(invalid)).transpose()
    }

    /// Checks the issuer and the times, and returns the expiry.
    pub(super) fn validate(&self, expected: &str) -> Result<SystemTime, TokenError> {
        let invalid = |why: String| Err(TokenError::Invalid(why));
        match self.0.get("iss").and_then(Value::as_str) {
            None => return invalid(format!("the token names no issuer; expected {expected}")),
            // Google may leave out the scheme.
            Some("accounts.google.com") if expected == GOOGLE => {}
            Some(issuer) if issuer == expected => {}
            Some(other) => {
                let other = printable(other, 200);
                return invalid(format!("the token's issuer is {other}; expected {expected}"));
            }
        }
        let now = SystemTime::now();
        match (self.time("exp")?, self.time("nbf")?) {
            (None, _) => invalid("the token has no expiry".into()),
            (Some(expiry), _) if expiry <= now => {
                invalid(format!("the token expired at {}", humantime::format_rfc3339_seconds(expiry)))
            }
            (_, Some(start)) if start > now + MAX_CLOCK_SKEW => {
                invalid(format!("the token is not valid before {}", humantime::format_rfc3339_seconds(start)))
            }
            (Some(expiry), _) => Ok(expiry),
        }
    }

    /// Entra ID has clients ask for `<the API's identifier>/<name>`, and puts the names alone in `scp`, as one
    /// string. The audience says which API they belong to. The name `.default` asks for whichever are granted.
    fn has_short_scope(&self, required: &str) -> bool {
        let Some(granted) = self.0.get("scp").and_then(Value::as_str) else { return false };
        let is_client_id =
            |api: &str| api.len() == 36 && api.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        required.rsplit_once('/').is_some_and(|(api, name)| {
            (api.contains("://") || is_client_id(api))
                && granted.split_whitespace().any(|granted| granted == name || name == ".default")
        })
    }

    /// Whom the token is for. Cognito's access tokens have no `aud` unless one was asked for, and name their client.
    pub(super) fn audiences(&self) -> Vec<String> {
        let is_cognitos = !self.0.contains_key("aud") && self.identifier("token_use") == Some("access");
        self.values(if is_cognitos { "client_id" } else { "aud" })
    }

    /// The caller, if the token has the scopes and claims to be one.
    pub(super) fn caller(&self, oauth: &OAuth, rules: &[ClaimRule]) -> Result<Caller, TokenError> {
        // Some issuers give a machine's token no subject. A client id must not pass for a person's.
        let identity = [("sub", "oauth"), ("client_id", "oauth-client")]
            .into_iter()
            .find_map(|(claim, kind)| Some(format!("{kind}:{}", self.identifier(claim)?)));
        let name = identity.ok_or_else(|| TokenError::Invalid("the token has no usable subject".into()))?;
        let granted = [self.values("scope"), self.values("scp")].concat();
        if !oauth.scopes.iter().all(|scope| granted.contains(scope) || self.has_short_scope(scope)) {
            let required = oauth.scopes.join(" ");
            return Err(TokenError::InsufficientScope { caller: name, granted: granted.join(" "), required });
        }
        self.entry(rules)
            .map(|entry| Caller::with_entry(&name, entry.as_deref()))
            .ok_or(TokenError::Unmatched(name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_are_read_in_the_shapes_that_issuers_use() {
        let claims: Claims = serde_json::from_value(json!({
            "scope": "a b", "scp": ["c", "d e"], "groups": "one group", "email_verified": true,
            "realm_access": {"roles": ["admin", "dev"]}, "https://example.com/roles": ["ops"],
        }))
        .unwrap();
        for (name, expected) in [
            ("scope", "a|b"),
            ("scp", "c|d|e"),
            ("groups", "one group"),
            ("email_verified", "true"),
            ("realm_access.roles", "admin|dev"),
            ("https://example.com/roles", "ops"),
            ("realm_access.missing", ""),
        ] {
            assert_eq!(claims.values(name).join("|"), expected);
        }
    }
}
