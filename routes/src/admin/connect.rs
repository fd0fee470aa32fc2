//! The Connect page: how clients connect, who may, and what each may use.

use std::sync::Arc;

use askama::Template;
use axum::{Form, extract::Query, response::Response};
use http::{HeaderMap, Uri};
use portico_config::{Access, CatalogMode, Config, Policy, Profile, Rules};
use portico_protocol::entries;
use portico_upstream::ToolStatus;
use serde::Deserialize;

use super::{Admin, AdminError, AdminState, Done, Login, Page, Result, html, words};
use crate::{Grant, Grants};

const MAX_GRANTS: usize = 500;

#[derive(Template)]
#[template(path = "admin/connect.html")]
struct ConnectPage {
    page: Page,
    is_unapplied: bool,
    url: String,
    /// The profile that `url` and the snippets are for.
    chosen: Option<String>,
    snippets: Vec<Snippet>,
    profiles: Vec<ProfileRow>,
    has_tokens: bool,
    clients: Vec<ClientRow>,
    /// `None` unless the gateway signs people in itself.
    grants: Option<Vec<GrantRow>>,
    more_grants: usize,
}

/// What to paste into one kind of client to connect it.
pub struct Snippet {
    /// The client's name.
    pub title: &'static str,
    /// Where the text goes.
    pub location: &'static str,
    /// The text, or why this client cannot connect.
    pub text: Result<String, &'static str>,
}

struct ClientRow {
    name: String,
    /// How the client authenticates.
    proof: String,
    policy: Arc<Policy>,
    /// How many of the enabled tools the client may call.
    tools: usize,
}

struct ProfileRow {
    profile: Profile,
    url: String,
    /// How many of the enabled tools it has.
    tools: usize,
}

#[derive(Deserialize)]
pub struct Choice {
    profile: Option<String>,
}

struct GrantRow {
    id: String,
    grant: Grant,
    /// The person's `clients` entries, or why the grant does not work under this configuration.
    entry: Result<String, &'static str>,
}

#[derive(Deserialize)]
pub struct Revocation {
    id: String,
}

fn client_name(grant: &Grant) -> &str {
    if grant.client_name.is_empty() { "a client with no name" } else { &grant.client_name }
}

fn count_allowed(tools: &[ToolStatus], rules: &Rules) -> usize {
    tools.iter().filter(|tool| tool.shown.is_ok() && rules.allows(&tool.upstream, Some(&tool.name))).count()
}

impl ProfileRow {
    fn mode(&self) -> &'static str {
        match self.profile.catalog_mode {
            CatalogMode::Normal => "normal",
            CatalogMode::Lazy => "lazy",
            CatalogMode::Discovery => "discovery",
        }
    }
}

impl ClientRow {
    fn all(access: &Access, tools: &[ToolStatus]) -> Vec<Self> {
        let client = |name: &str, proof: String, entry: Option<&str>| {
            let policy = entry.and_then(|entry| access.policies.get(entry)).cloned().unwrap_or_default();
            Self { name: name.to_owned(), proof, tools: count_allowed(tools, &policy.rules), policy }
        };
        let tokens =
            access.tokens.iter().map(|token| client(&token.caller, "A token".into(), token.entry.as_deref()));
        let matched = access.claim_rules.iter().map(|rule| {
            let claims: Vec<_> =
                rule.claims.iter().map(|(name, values)| format!("{name}: {}", values.join(" or "))).collect();
            let proof =
                if claims.is_empty() { "OAuth".into() } else { format!("OAuth, with {}", claims.join(", ")) };
            client(&rule.entry, proof, Some(&rule.entry))
        });
        let rest = match &access.oauth {
            Some(_) if access.claim_rules.is_empty() => {
                Some(client("Anyone who signs in", "OAuth".into(), None))
            }
            None if access.tokens.is_empty() => {
                Some(client("anonymous", "Nothing: authentication is off".into(), None))
            }
            _ => None,
        };
        tokens.chain(matched).chain(rest).collect()
    }

    fn limits(&self) -> Option<String> {
        let limits = self.policy.limits;
        let rate = limits
            .rate
            .map(|rate| format!("{} a second", (1000.0 / rate.interval.as_secs_f64()).round() / 1000.0));
        let parts = rate.into_iter().chain(limits.max_concurrent.map(|most| format!("{most} at once")));
        parts.reduce(|one, other| format!("{one}, {other}"))
    }
}

pub async fn show(
    admin: AdminState,
    page: Page,
    uri: Uri,
    headers: HeaderMap,
    Query(Choice { profile: chosen }): Query<Choice>,
) -> Result<Response> {
    let mut config = Config::clone(&admin.config());
    if chosen.as_ref().is_some_and(|name| config.profile(name).is_none()) {
        return Err(AdminError::not_found("There is no such profile."));
    }
    // The listener's own address is useless outside a container, while the browser's is known to work.
    let root = config.public_url.take().map_or_else(|| admin.site(&uri, &headers), Ok)?;
    let merged_url = format!("{root}mcp");
    config.public_url = Some(root);

    let access = &config.access;
    let grants = match access.login() {
        Some(_) => Some(Grants::new(&admin.gateway.store).list().await?),
        None => None,
    };
    let more_grants = grants.as_ref().map_or(0, |grants| grants.len().saturating_sub(MAX_GRANTS));
    let row = |(id, grant): (String, Grant)| {
        let names = |entry: String| Vec::from_iter(entries::granting(&entry)).join(" + ");
        let entry = grant.person.entry(access).map(|entry| entry.map_or("Everything".into(), names));
        GrantRow { id, grant, entry }
    };
    let grants = grants.map(|grants| grants.into_iter().take(MAX_GRANTS).map(row).collect());
    let is_unapplied = admin.editor.file().await?.is_unapplied;
    let render = move |admin: &Admin| {
        let url_of = |profile: &str| format!("{merged_url}/{profile}");
        let url = chosen.as_deref().map_or_else(|| merged_url.clone(), url_of);
        let snippets = (admin.snippets)(&config, chosen.as_deref());
        let has_tokens = !config.access.tokens.is_empty();
        let tools = admin.gateway.catalogs.upstream_tools(None);
        let clients = ClientRow::all(&config.access, &tools);
        let row = |profile: Profile| ProfileRow {
            url: url_of(&profile.name),
            tools: count_allowed(&tools, &profile.rules),
            profile,
        };
        let profiles = config.profiles.into_iter().map(row).collect();
        html(&ConnectPage {
            page,
            is_unapplied,
            url,
            chosen,
            snippets,
            profiles,
            has_tokens,
            clients,
            grants,
            more_grants,
        })
    };
    admin.blocking(render).await
}

pub async fn revoke(
    admin: AdminState,
    login: Login,
    Form(Revocation { id }): Form<Revocation>,
) -> Result<Done> {
    let revoked = Grants::new(&admin.gateway.store).revoke(&id, "revoked in the admin UI").await?;
    let grant = revoked.ok_or_else(|| AdminError::not_found("That grant is already gone."))?;
    login.record("", format_args!("revoked the grant {id} of {}", grant.person.name));
    Ok(Done::new(format_args!("Revoked the grant of {}.", grant.person.name)))
}
