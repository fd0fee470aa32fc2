//! Who may call, and what each caller may use. Whatever is missing or unclear here stops the start.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use aws_lc_rs::digest::{SHA256, digest};
use portico_protocol::{Caller, Limits, Rules, entries};
use url::Url;

use super::{Field, Scope, Table, declare::declare, environment, limits, login};
use crate::{
    ClaimValues, ConfigError, IssuerSignIn, Kept, Login, Result, SecretValues, Transport, Warning,
    debug::debug_only, report::Location, value,
};

/// Where RFC 9728 puts a protected resource's metadata, before the resource's own path.
pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";

const DEFAULT_CALLER: &str = "default";
const NO_ISSUER: &str = "OAuth is on but has no issuer; set oauth.issuer or OAUTH_ISSUER";
const NO_PUBLIC_URL: &str =
    "OAuth needs the URL that tokens are issued for; set public_url or MCP_PUBLIC_URL";

/// The credentials that the gateway accepts. With none, everyone is the one caller `anonymous`.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The static tokens.
    pub tokens: Vec<StaticToken>,
    /// The issuer whose JWTs are accepted.
    pub oauth: Option<OAuth>,
    /// Which `clients` entries apply to an OAuth caller: the first ordinary one that matches, and each additive one.
    pub claim_rules: Vec<ClaimRule>,
    /// The names of the entries that have `claims`, in the config's order. A command has these, and no `claim_rules`.
    pub claim_entries: Vec<String>,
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

    /// The name of the only caller that is admitted, or `None` if there may be several.
    pub fn sole_caller(&self) -> Option<String> {
        let mut names: BTreeSet<_> = self.tokens.iter().take(2).map(|token| token.caller.clone()).collect();
        match self.login() {
            // The provider's `allow` names addresses, and an address may belong to more than one account.
            Some(Login { oidc: Some(_), .. }) => return None,
            Some(_) => names.extend(self.user_names().take(2)),
            None if self.oauth.is_none() => {}
            None if self.claim_rules.is_empty() => return None,
            // An issuer's callers can be counted only if every entry names its subjects.
            None => {
                for rule in &self.claim_rules {
                    let (_, subjects) = rule.claims.iter().find(|(claim, _)| claim == "sub")?;
                    names.extend(subjects.iter().map(|subject| format!("oauth:{subject}")));
                }
            }
        }
        (names.len() <= 1).then(|| names.pop_first().unwrap_or_else(|| Caller::anonymous().to_string()))
    }

    /// The list of tokens in which a caller's name is a position, as `allowed_tokens-2` is.
    pub fn token_list_of<'a>(&self, caller: &'a str) -> Option<&'a str> {
        let (list, _) = caller.rsplit_once('-').filter(|_| !self.policies.contains_key(caller))?;
        environment::TOKEN_LISTS.iter().any(|name| name.eq_ignore_ascii_case(list)).then_some(list)
    }

    /// The name under which a caller's files are kept.
    ///
    /// A caller from a list of tokens is named by its position, which another takes over when the list changes. Its
    /// files go by its token instead.
    pub fn lasting_name(&self, caller: &str) -> String {
        let token = self.tokens.iter().find(|token| token.caller == caller && token.entry.is_none());
        match self.token_list_of(caller).zip(token) {
            Some((list, token)) => format!("{list}:{}", hex::encode(&token.sha256[..8])),
            None => caller.to_owned(),
        }
    }

    /// Tells whether a caller who came in under `earlier` has lost its place, or its name now stands for someone else.
    pub fn dropped_since(&self, earlier: &Self) -> impl Fn(&Caller) -> bool {
        // The callers of a list of tokens are named by position, so removing one renames those after it.
        let holders: BTreeMap<_, _> =
            earlier.tokens.iter().map(|token| (token.sha256, &token.caller)).collect();
        let was_anothers =
            |token: &StaticToken| holders.get(&token.sha256).is_some_and(|name| **name != token.caller);
        let mut kept: BTreeSet<_> = self.user_names().collect();
        kept.extend(
            self.tokens.iter().filter(|token| !was_anothers(token)).map(|token| token.caller.clone()),
        );
        let provider = |access: &Self| Some(access.login()?.oidc.as_ref()?.issuer.clone());
        let issuer = |access: &Self| Some(access.oauth.as_ref()?.issuer.clone());
        let has_other_provider = provider(self) != provider(earlier);
        let has_other_issuer = issuer(self) != issuer(earlier);
        let allow = |access: &Self| Some(access.login()?.oidc.as_ref()?.allow.clone());
        let allows = allow(self).zip(allow(earlier));
        move |caller| {
            let is_shut_out =
                || allows.iter().any(|(now, before)| now.may_have_dropped(before, caller.name()));
            let has_lost_entry = caller
                .entry()
                .is_some_and(|entry| !entries::granting(entry).any(|name| self.policies.contains_key(name)));
            match caller.name().split_once(':') {
                None | Some(("user", _)) => self.is_required() && !kept.contains(caller.name()),
                Some(("oidc", _)) => has_other_provider || has_lost_entry || is_shut_out(),
                Some(("oauth" | "oauth-client", _)) => has_other_issuer || has_lost_entry,
                // The admin UI's callers are not admitted here.
                Some(_) => false,
            }
        }
    }

    /// The secrets that the config gives a caller, if it is a `clients` entry's token.
    pub fn secrets_of(&self, caller: &Caller) -> Option<&SecretValues> {
        // Only the caller of an entry's token has the entry's name, since other names have a colon or no entry.
        let entry = caller.entry().filter(|entry| *entry == caller.name())?;
        Some(&self.policies.get(entry)?.secrets.0)
    }

    /// The names, as callers, of the people who have a password.
    fn user_names(&self) -> impl Iterator<Item = String> {
        self.login().into_iter().flat_map(|login| &login.users).map(|user| [Login::USER, &user.name].concat())
    }

    /// The rules of a caller's [entry](Caller::entry), unless they allow everything. If an entry that it names is not
    /// there, they allow nothing.
    pub fn restriction(&self, entry: Option<&str>) -> Option<Cow<'_, Rules>> {
        let entry = entry?;
        let rules = match self.policies.get(entry) {
            Some(policy) => Cow::Borrowed(&policy.rules),
            None => self.combined_rules(entry).map_or(Cow::Borrowed(Rules::nothing()), Cow::Owned),
        };
        rules.restrict().then_some(rules)
    }

    fn combined_rules(&self, entry: &str) -> Option<Rules> {
        let mut combined = Rules::nothing().clone();
        for name in entries::granting(entry) {
            // An entry without an `allow` has everything already.
            let added = self.policies.get(name)?.rules.allow.clone();
            combined.allow = combined.allow.zip(added).map(|(allow, added)| [allow, added].concat());
        }
        for name in entries::all(entry) {
            combined.deny.extend_from_slice(&self.policies.get(name)?.rules.deny);
        }
        Some(combined)
    }

    /// Whether a caller may read `/metrics`.
    pub fn shows_metrics(&self, entry: Option<&str>) -> bool {
        let mut granting = entry.into_iter().flat_map(entries::granting);
        self.restriction(entry).is_none()
            || granting.any(|name| self.policies.get(name).is_some_and(|policy| policy.metrics))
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

declare! {
    /// The issuer of the JWTs that are accepted.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct OAuth, read from (table, issuer: Override<'_>, jwks_uri: Override<'_>, public_url: Option<&Url>) {
        /// Exactly as its tokens spell it.
        issuer: String {
            shape: Text;
            read: issuer_url(table, "issuer", issuer)?.ok_or_else(|| ConfigError::new(NO_ISSUER))?.0;
        }
        /// Its keys, which are otherwise found from its metadata.
        jwks_uri: Option<Url> {
            shape: Text; read: issuer_url(table, "jwks_uri", jwks_uri)?.map(|(_, url)| url);
        }
        /// `<public_url>/mcp`.
        resource: Url {
            read: public_url.and_then(|url| url.join("mcp").ok()).ok_or_else(|| ConfigError::new(NO_PUBLIC_URL))?;
        }
        /// Audiences to accept besides \<public_url>/mcp.
        audiences: Vec<String> { shape: List(&Text); each: value::non_empty; }
        /// Scopes that every token needs.
        scopes: Vec<String> { shape: List(&Text); each: value::scope_name; }
        /// The client with which people sign in there, to open /account.
        sign_in: Option<IssuerSignIn> {
            shape: Nested(IssuerSignIn::KEYS); read: table.nested("sign_in", IssuerSignIn::read)?;
        }
        /// Who may sign in, if the issuer is the gateway itself.
        login: Option<Login> { read: None; }
        /// What upstreams need of a token once it has been checked.
        kept: Kept { read: Kept::default(); }
    }
}

impl OAuth {
    /// The URL of the merged endpoint or of one upstream's, which is also the audience that opens it.
    pub fn resource_of(&self, upstream: Option<&str>) -> String {
        upstream.map_or_else(|| self.resource.to_string(), |upstream| format!("{}/{upstream}", self.resource))
    }

    /// Where that resource's metadata is. It lies under `public_url`, the only place that is sure to reach the gateway.
    pub fn metadata_url(&self, upstream: Option<&str>) -> String {
        let resource = self.resource_of(upstream);
        let base = self.resource.as_str().len() - "/mcp".len();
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
    /// Whether it applies besides the other entries that match.
    pub is_additive: bool,
}

declare! {
    /// What a `clients` entry gives each caller that it applies to.
    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct Policy, read from (table) {
        // These four say to whom the entry applies, and are read into `Access`.
        /// Unique; 1 to 64 of A-Za-z0-9_-.
        name { shape: Text; }
        /// Its token.
        token { shape: Text; }
        /// Its token's SHA-256, in hexadecimal.
        token_sha256 { shape: Text; }
        /// The claims of the OAuth callers that it applies to.
        claims { shape: Map(&Texts); }

        /// Adds its allow to the other entries that match.
        additive: bool { shape: Switch; parse: value::boolean; default: false; }
        /// What its callers may use.
        rules: Rules { read: client_rules(table, additive)?; }
        /// upstream or upstream/tool patterns that it may use.
        allow { shape: List(&Text); part_of: rules; }
        /// Patterns that it may not use.
        deny { shape: List(&Text); part_of: rules; }
        /// How much each of its callers may ask.
        limits: Limits { read: limits::limits(table, Limits::default())?; }
        /// How often calls may start.
        rate_limit { shape: Nested(limits::RATE); part_of: limits; }
        /// Calls at once; 0 is no cap.
        max_concurrent { shape: Count; part_of: limits; }
        /// It may read /metrics although it is restricted.
        metrics: bool { shape: Switch; parse: value::boolean; default: false; }
        /// Its values for ${caller.secrets.NAME}.
        secrets: ClientSecrets { shape: Map(&Text); read: client_secrets(table)?; }
    }
}

/// The `secrets` of a `clients` entry.
#[derive(Clone, Default, PartialEq)]
pub struct ClientSecrets(pub SecretValues);

debug_only!(ClientSecrets {});

/// A command never calls as a client, and may lack the variables.
fn client_secrets(client: &Table<'_>) -> Result<ClientSecrets> {
    if let Some(field) = client.get("secrets").filter(|_| client.written("claims").is_some()) {
        return Err(field.error("cannot go with `claims`, since everyone who matches would share them"));
    }
    let secret = |field: Field<'_>| {
        let name =
            value::name(field.key).map_err(|it| field.error(format_args!("must be named with {it}")))?;
        Ok((name, field.parse(|text| value::non_empty(if field.node.is_null() { "" } else { text }))?))
    };
    let fields = client.table("secrets")?.fields.into_iter().filter(|_| client.scope.serves);
    fields.map(secret).collect::<Result<_>>().map(ClientSecrets)
}

pub(super) fn read(table: &Table<'_>, transport: Transport, public_url: Option<&Url>) -> Result<Access> {
    let mut access = Access::default();
    // A command needs only what each `clients` entry allows, and no means to authenticate as it.
    if !table.scope.serves {
        for field in table.items("clients")? {
            let client = field.table()?;
            add_policy(&mut access, &client, client_name(&client)?)?;
        }
    }
    if !table.scope.serves || transport == Transport::Stdio {
        return Ok(access);
    }
    access.oauth = match (oauth(table, public_url)?, table.written("login")) {
        (Some(_), Some(field)) => {
            return Err(field
                .error("cannot be used together with `oauth`; to sign in at that issuer, use `login.oidc`"));
        }
        (None, Some(field)) => Some(login::read(field, public_url)?),
        (oauth, None) => oauth,
    };
    // The environment's token and the file's both count.
    for field in table.every("auth_token") {
        let caller =
            if access.tokens.is_empty() { DEFAULT_CALLER.into() } else { format!("{DEFAULT_CALLER}-file") };
        let token = StaticToken { caller, entry: None, sha256: token(field)? };
        add_token(&mut access, field.location(), token)?;
    }
    for field in table.items("clients")? {
        client(&mut access, &field.table()?)?;
    }
    token_lists(table.scope, &mut access)?;
    if let Some(field) = table.written("clients")
        && !access.is_required()
        && table.parse("allow_unauthenticated", value::boolean)? != Some(true)
    {
        return Err(field.error("is empty, so there is no authentication; add a client, or remove the key"));
    }
    Ok(access)
}

pub(super) fn sha256(token: &str) -> [u8; 32] {
    let digest = digest(&SHA256, token.as_bytes());
    std::array::from_fn(|position| digest.as_ref()[position])
}

fn token(field: Field<'_>) -> Result<[u8; 32]> {
    environment::refuse_unexpanded(field.location(), &field.text()?)?;
    field.parse(|text| match text {
        _ if field.node.is_null() || text.is_empty() => Err("a token, but it is empty"),
        _ if text.contains(char::is_control) => Err("a token without line breaks or control characters"),
        _ => Ok(sha256(text)),
    })
}

fn hex_digest(text: &str) -> Result<[u8; 32], &'static str> {
    let digest = hex::FromHex::from_hex(text).ok().filter(|digest| *digest != sha256(""));
    digest.ok_or("the 64 hexadecimal digits of a token's SHA-256")
}

fn add_token(access: &mut Access, location: &Location, token: StaticToken) -> Result<()> {
    let clashes = |other: &&StaticToken| other.sha256 == token.sha256 || other.caller == token.caller;
    let Some(other) = access.tokens.iter().find(clashes) else {
        access.tokens.push(token);
        return Ok(());
    };
    if other.sha256 != token.sha256 {
        Err(location.error(format_args!("there is already a caller named `{}`", other.caller)))
    } else if other.entry.is_some() || token.entry.is_some() {
        Err(location.error(format_args!("`{}` has the same token as `{}`", token.caller, other.caller)))
    } else {
        Ok(())
    }
}

fn token_lists(scope: &Scope<'_>, access: &mut Access) -> Result<()> {
    let mut empty = None;
    for name in environment::TOKEN_LISTS {
        let Some(list) = scope.variables.get(name) else { continue };
        let tokens: Vec<_> = list.split(',').map(str::trim).filter(|token| !token.is_empty()).collect();
        empty = empty.or(tokens.is_empty().then_some(name));
        for (number, token) in (1..).zip(tokens) {
            environment::refuse_unexpanded(&Location::Setting(name), token)?;
            let caller = format!("{}-{number}", name.to_ascii_lowercase());
            let token = StaticToken { caller, entry: None, sha256: sha256(token) };
            add_token(access, &Location::Setting(name), token)?;
        }
    }
    let Some(name) = empty else { return Ok(()) };
    let problem = format!("{name} is set but holds no token");
    if !access.is_required() {
        return Err(ConfigError::new(format_args!("{problem}; give it one, or unset it")));
    }
    scope.warn(Warning::new(problem));
    Ok(())
}

fn client_name(table: &Table<'_>) -> Result<String> {
    table.parse("name", value::name)?.ok_or_else(|| table.error("a client needs a `name`"))
}

fn client(access: &mut Access, table: &Table<'_>) -> Result<()> {
    let name = client_name(table)?;
    let token_of = |sha256| StaticToken { caller: name.clone(), entry: Some(name.clone()), sha256 };
    match (table.written("token"), table.written("token_sha256"), table.written("claims")) {
        (Some(field), None, None) => add_token(access, &table.location, token_of(token(field)?))?,
        (None, Some(field), None) => add_token(access, &table.location, token_of(field.parse(hex_digest)?))?,
        (None, None, Some(field)) if access.oauth.is_none() => {
            return Err(field.error("matches OAuth callers, but neither `login` nor `oauth` is set up"));
        }
        (None, None, Some(field)) => access.claim_rules.push(ClaimRule {
            entry: name.clone(),
            claims: login::claims(&field.table()?)?,
            is_additive: table.parse("additive", value::boolean)? == Some(true),
        }),
        _ => {
            return Err(table.error("a client needs exactly one of `token`, `token_sha256` and `claims`"));
        }
    }
    add_policy(access, table, name)
}

fn add_policy(access: &mut Access, table: &Table<'_>, name: String) -> Result<()> {
    access.claim_entries.extend(table.written("claims").map(|_| name.clone()));
    match access.policies.insert(name.clone(), Arc::new(Policy::read(table)?)) {
        Some(_) => Err(table.error(format_args!("there is already a client named `{name}`"))),
        None => Ok(()),
    }
}

fn client_rules(client: &Table<'_>, is_additive: bool) -> Result<Rules> {
    if is_additive && client.written("claims").is_none() {
        return Err(client.error("`additive` needs `claims`, since a token belongs to one entry"));
    }
    let rules = super::rules::read(client)?;
    // An additive entry adds only what it lists, or one that is meant to deny would open everything else.
    Ok(Rules { allow: rules.allow.or(is_additive.then(Vec::new)), ..rules })
}

/// A variable that overrides a key of `oauth`, as its name and its value, if it is set.
type Override<'a> = Option<(&'static str, &'a str)>;

fn oauth(gateway: &Table<'_>, public_url: Option<&Url>) -> Result<Option<OAuth>> {
    let variable = |name| gateway.scope.variables.non_empty(name).map(|text| (name, text.trim()));
    let switch =
        variable("MCP_OAUTH_ENABLED").map(|(name, text)| environment::switch(name, text)).transpose()?;
    let issuer = variable("OAUTH_ISSUER").filter(|_| switch != Some(false));
    let jwks_uri = variable("OAUTH_JWKS_URI").filter(|_| switch != Some(false));
    if gateway.written("oauth").is_none() && switch != Some(true) && issuer.is_none() && jwks_uri.is_none() {
        return Ok(None);
    }
    // A misspelt key is reported before a missing issuer.
    gateway.table("oauth")?.table("sign_in")?.refuse_unknown(IssuerSignIn::KEYS)?;
    OAuth::read(&gateway.table("oauth")?, issuer, jwks_uri, public_url).map(Some)
}

/// One of the issuer's URLs, both as it was written and parsed, since an issuer is compared as text.
fn issuer_url(table: &Table<'_>, key: &str, variable: Override<'_>) -> Result<Option<(String, Url)>> {
    let checked = |text: &str| {
        let url = value::http_url(text)?;
        table.scope.secrets().consider_text("", url.as_str());
        Ok::<_, &str>((text.to_owned(), url))
    };
    let Some((name, text)) = variable else { return table.parse(key, checked) };
    let refuse = |expected| Location::Setting(name).error(format_args!("must be {expected}"));
    checked(text).map(Some).map_err(refuse)
}
