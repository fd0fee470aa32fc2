//! The keys under `login`: who may sign in, where the gateway is its own authorization server.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::json;
use url::Url;

use super::{Field, Table, access::sha256, declare::declare};
use crate::{
    ClaimRule, ConfigError, Kept, OAuth, Result,
    address::is_cleartext,
    debug::debug_only,
    value::{self, Parsed},
};

/// Google's identifier as an issuer. It departs from the standards in several ways.
pub const GOOGLE: &str = "https://accounts.google.com";

const DEFAULT_SCOPES: [&str; 3] = ["openid", "email", "profile"];

/// Each claim with the values that it has, or of which it must have one.
pub type ClaimValues = Vec<(String, Vec<String>)>;

declare! {
    /// The ways to sign in. There is at least one.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Login, read from (table) {
        /// People with a password.
        users: Vec<User> { shape: List(&Nested(User::KEYS)); read: users(table)?; }
        /// An OpenID Connect provider at which people sign in.
        oidc: Option<Provider> { shape: Nested(Provider::KEYS); read: table.nested("oidc", provider)?; }
        /// Hosts whose client metadata documents may be at a private address.
        trusted_client_hosts: Vec<String> { shape: List(&Text); each: value::host; }
    }
}

impl Login {
    /// Begins the name of a caller who signed in with a password.
    pub const USER: &str = "user:";
    /// Begins the name of a caller who signed in at the provider.
    pub const OIDC: &str = "oidc:";

    /// The user that a caller's name stands for.
    pub fn user(&self, caller: &str) -> Option<&User> {
        let name = caller.strip_prefix(Self::USER)?;
        self.users.iter().find(|user| user.name == name)
    }

    /// A digest of every setting that decides whether this caller may come in, and under which entry. An access
    /// token carries it, and so dies with a change to any of them. `None` if there is no such caller.
    pub fn terms(&self, caller: &str, rules: &[ClaimRule]) -> Option<String> {
        let own = match (self.user(caller), &self.oidc) {
            (Some(user), _) => json!([user.password_hash, user.claims]),
            (None, Some(Provider { issuer, allow, kept, .. })) if caller.starts_with(Self::OIDC) => {
                let own = json!([issuer, allow.emails, allow.domains, allow.claims]);
                // A token without a claim that is now needed has to be refreshed. With no needs, the digest is that
                // of earlier releases, whose tokens stay valid.
                if *kept == Kept::default() { own } else { json!([own, kept.claims, kept.email]) }
            }
            _ => return None,
        };
        // An ordinary entry has the form that it had in earlier releases, whose tokens stay valid.
        let term = |rule: &ClaimRule| match rule.is_additive {
            true => json!([rule.entry, rule.claims, "additive"]),
            false => json!([rule.entry, rule.claims]),
        };
        let rules: Vec<_> = rules.iter().map(term).collect();
        Some(BASE64_URL_SAFE_NO_PAD.encode(&sha256(&json!([own, rules]).to_string())[..12]))
    }
}

declare! {
    /// Someone with a password.
    #[derive(Clone, PartialEq, Eq)]
    pub struct User, read from (table) {
        /// Unique; 1 to 128 of A-Za-z0-9_-.@+.
        name: String { shape: Text; parse: user_name; required: "a user needs a `name`"; }
        /// What `portico hash-password` prints.
        password_hash: String {
            shape: Text; parse: value::password_hash; required: "a user needs a `password_hash`";
        }
        /// What `clients` entries match, such as groups.
        claims: ClaimValues { shape: Map(&Texts); read: user_claims(table, &name)?; }
    }
}

debug_only!(User { name });

declare! {
    /// An OpenID Connect provider, with the gateway's one client there.
    #[derive(Clone, PartialEq, Eq)]
    pub struct Provider, read from (table) {
        /// Exactly as its tokens spell it.
        issuer: String { shape: Text; parse: issuer; required: "`oidc` needs `issuer`"; }
        /// The gateway's client there, whose redirect URI is \<public_url>/oauth/callback.
        client_id: String { shape: Text; parse: value::text; required: "`oidc` needs `client_id`"; }
        /// That client's secret.
        client_secret: Option<String> {
            shape: Text; read: table.written("client_secret").map(secret).transpose()?;
        }
        /// The scopes to ask for; openid, email and profile by default.
        scopes: Vec<String> { shape: List(&Text); read: scopes(table)?; }
        /// Which of its accounts may sign in.
        allow: Allow { shape: Nested(Allow::KEYS); read: allow(&table.table("allow")?)?; }
        /// What upstreams need of its claims, and so what access tokens carry.
        kept: Kept { read: Kept::default(); }
    }
}

debug_only!(Provider { issuer });

declare! {
    /// An account may come in if any one of these three says so.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Allow, read from (table) {
        /// Verified e-mail addresses.
        emails: Vec<String> { shape: List(&Text); each: email; }
        /// Domains of verified e-mail addresses.
        domains: Vec<String> { shape: List(&Text); each: |text| value::host(text.trim_start_matches('@')); }
        /// Claims that must all match.
        claims: ClaimValues { shape: Map(&Texts); read: claims(&table.table("claims")?)?; }
    }
}

impl Allow {
    /// Whether a verified address is listed itself.
    pub fn lists_address(&self, email: &str) -> bool {
        self.emails.iter().any(|listed| listed.eq_ignore_ascii_case(email))
    }

    /// Whether the address in the name of a caller from the provider is listed, itself or by its domain.
    fn lists_caller(&self, caller: &str) -> bool {
        let address = caller.strip_prefix(Login::OIDC).and_then(|name| name.split_once('@'));
        address.and_then(|(user, rest)| Some((user, rest.split_once('/')?.0))).is_some_and(
            |(user, domain)| self.lists_domain(domain) || self.lists_address(&format!("{user}@{domain}")),
        )
    }

    /// Whether a caller whom `earlier` let in may now be shut out. Only their name is known, and not their claims.
    pub(super) fn may_have_dropped(&self, earlier: &Self, caller: &str) -> bool {
        let has_other_claims = !earlier.claims.is_empty() && self.claims != earlier.claims;
        !self.lists_caller(caller) && (earlier.lists_caller(caller) || has_other_claims)
    }

    /// Whether exactly this domain is listed.
    pub fn lists_domain(&self, domain: &str) -> bool {
        self.domains.iter().any(|listed| listed.eq_ignore_ascii_case(domain))
    }
}

/// The gateway as the issuer of its own tokens.
pub(super) fn read(field: Field<'_>, public_url: Option<&Url>) -> Result<OAuth> {
    let table = field.table()?;
    let login = Login::read(&table)?;
    // An empty list is how the last user is removed.
    if table.written("users").is_none() && login.oidc.is_none() {
        return Err(field.error("needs `users` or `oidc`"));
    }
    let base =
        public_url.ok_or_else(|| field.error("needs the URL at which people reach it; set public_url"))?;
    if is_cleartext(base) {
        return Err(field.error("needs an https public_url, since passwords and tokens are sent there"));
    }
    Ok(OAuth {
        issuer: base.as_str().trim_end_matches('/').to_owned(),
        jwks_uri: None,
        resource: base.join("mcp").map_err(ConfigError::new)?,
        audiences: Vec::new(),
        scopes: Vec::new(),
        sign_in: None,
        login: Some(login),
        kept: Kept::default(),
    })
}

/// A misspelt key is reported before a missing one, since it may be that one.
fn provider(table: &Table<'_>) -> Result<Provider> {
    table.table("allow")?.refuse_unknown(Allow::KEYS)?;
    Provider::read(table)
}

fn users(login: &Table<'_>) -> Result<Vec<User>> {
    let mut users: Vec<User> = Vec::new();
    for field in login.items("users")? {
        let table = field.table()?;
        let user = User::read(&table)?;
        login.scope.secrets().add(&user.password_hash);
        if users.iter().any(|other| other.name.eq_ignore_ascii_case(&user.name)) {
            return Err(table.error(format_args!("there is already a user named `{}`", user.name)));
        }
        users.push(user);
    }
    Ok(users)
}

fn user_claims(user: &Table<'_>, name: &str) -> Result<ClaimValues> {
    let mut claims = claims(&user.table("claims")?)?;
    if claims.iter().any(|(claim, _)| claim == "sub") {
        return Err(user.error("a user's `sub` claim is their `name`, and cannot be set"));
    }
    claims.push(("sub".into(), vec![name.into()]));
    Ok(claims)
}

pub(super) fn claims(table: &Table<'_>) -> Result<ClaimValues> {
    let claim = |&field: &Field<'_>| {
        let values = field.items().unwrap_or_else(|_| vec![field]).into_iter();
        Ok((field.key.to_owned(), values.map(|item| item.parse(value::non_empty)).collect::<Result<_>>()?))
    };
    table.fields.iter().map(claim).collect()
}

fn user_name(text: &str) -> Parsed<String> {
    let is_valid = text.len() <= 128 && text.chars().all(|c| value::is_name_char(c) || ".@+".contains(c));
    is_valid.then(|| text.to_owned()).ok_or("1 to 128 of the characters A-Z, a-z, 0-9 and _-.@+")
}

/// An issuer is compared as text, so it is kept as it was written.
fn issuer(text: &str) -> Parsed<String> {
    match value::http_url(text) {
        Ok(url) if !is_cleartext(&url) && !url.path().contains("/.well-known/") => Ok(text.to_owned()),
        _ => Err("the provider's issuer: an https URL, without /.well-known/"),
    }
}

/// A secret that is written but empty has failed to arrive, so it does not make the client a public one.
pub(super) fn secret(field: Field<'_>) -> Result<String> {
    field.parse(|text| value::non_empty(if field.node.is_null() { "" } else { text }))
}

/// The result always has `openid`.
fn scopes(provider: &Table<'_>) -> Result<Vec<String>> {
    let mut scopes = match provider.get("scopes") {
        Some(_) => provider.list("scopes", value::scope_name)?,
        None => DEFAULT_SCOPES.map(String::from).into(),
    };
    if !scopes.iter().any(|scope| scope == "openid") {
        scopes.insert(0, "openid".into());
    }
    Ok(scopes)
}

fn email(text: &str) -> Parsed<String> {
    let is_whole = |(local, domain): (&str, &str)| {
        !local.is_empty() && !local.contains('*') && value::host(domain).is_ok()
    };
    let address = text.rsplit_once('@').is_some_and(is_whole).then(|| text.to_owned());
    address.ok_or("a list of whole e-mail addresses; for all of a domain, use `domains`")
}

fn allow(table: &Table<'_>) -> Result<Allow> {
    let allow = Allow::read(table)?;
    if allow.emails.is_empty() && allow.domains.is_empty() && allow.claims.is_empty() {
        return Err(table.error(
            "`oidc` needs `allow` with `emails`, `domains` or `claims`, or anyone with an account there could sign in",
        ));
    }
    Ok(allow)
}
