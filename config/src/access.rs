//! Who may call, and what each caller may use.

use std::{collections::BTreeMap, sync::Arc};

use url::Url;

use crate::{ClaimValues, Limits, Login, RESOURCE_METADATA, Rules};

/// The credentials that the gateway accepts. With none, everyone is the one caller `anonymous`.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The static tokens.
    pub tokens: Vec<StaticToken>,
    /// The issuer whose JWTs are accepted.
    pub oauth: Option<OAuth>,
    /// Which `clients` entry applies to an OAuth caller: the first that matches.
    pub claim_rules: Vec<ClaimRule>,
    /// The `clients` entries, by name.
    pub policies: BTreeMap<String, Arc<Policy>>,
}

impl Access {
    /// Whether callers must authenticate.
    pub fn is_required(&self) -> bool {
        !self.tokens.is_empty() || self.oauth.is_some()
    }

    /// Who may sign in, if the gateway is its own authorization server.
    pub fn login(&self) -> Option<&Login> {
        self.oauth.as_ref()?.login.as_ref()
    }

    /// The rules of a `clients` entry, unless they allow everything. An entry that is not there allows nothing.
    pub fn restriction(&self, entry: Option<&str>) -> Option<&Rules> {
        let rules = self.policies.get(entry?).map_or(Rules::nothing(), |policy| &policy.rules);
        (rules.allow.is_some() || !rules.deny.is_empty()).then_some(rules)
    }
}

/// One static token, which is one caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticToken {
    /// The caller's name.
    pub caller: String,
    /// The `clients` entry that it comes from. Without one it has full access.
    pub entry: Option<String>,
    /// The token's SHA-256 digest.
    pub sha256: [u8; 32],
}

/// The issuer of the JWTs that are accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuth {
    /// Its identifier, exactly as its tokens spell it.
    pub issuer: String,
    /// Its keys, if they are not to be found from its metadata.
    pub jwks_uri: Option<Url>,
    /// `<public_url>/mcp`.
    pub resource: Url,
    /// Further audiences that open every route.
    pub audiences: Vec<String>,
    /// The scopes that every token needs.
    pub scopes: Vec<String>,
    /// Who may sign in, if the issuer is the gateway itself.
    pub login: Option<Login>,
}

impl OAuth {
    /// The URL of the merged endpoint or of one upstream's, which is also the audience that opens it.
    pub fn resource_of(&self, upstream: Option<&str>) -> String {
        upstream.map_or_else(|| self.resource.to_string(), |upstream| format!("{}/{upstream}", self.resource))
    }

    /// Where that resource's metadata is. It lies under `public_url`, the only place that is sure to reach the gateway.
    pub fn metadata_url(&self, upstream: Option<&str>) -> String {
        let (resource, base) = (self.resource_of(upstream), self.resource.as_str().len() - "/mcp".len());
        [&resource[..base], RESOURCE_METADATA, &resource[base..]].concat()
    }
}

/// Matches OAuth callers to a `clients` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimRule {
    /// The entry's name.
    pub entry: String,
    /// Each of these claims must have one of its values.
    pub claims: ClaimValues,
}

/// What a `clients` entry gives each caller that it applies to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// What they may use.
    pub rules: Rules,
    /// How much.
    pub limits: Limits,
    /// Whether they may read `/metrics` although restricted.
    pub metrics: bool,
}
