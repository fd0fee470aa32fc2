//! What follows for the rest of the config when an upstream gets each caller's own credential or identity.

use std::collections::{BTreeMap, BTreeSet};

use super::{Field, Table};
use crate::{
    CALLER_JWT_PREFIX, Config, Instancing, Launch, Relay, Result,
    template::{Template, Variable},
    value,
};

/// The secrets that callers store for an upstream, each with what a person is told about it.
pub(super) fn caller_secrets(table: &Table<'_>, upstream: &str) -> Result<BTreeMap<String, String>> {
    let declared = |field: Field<'_>| {
        let name =
            value::name(field.key).map_err(|it| field.error(format_args!("must be named with {it}")))?;
        Ok((name, if field.node.is_null() { String::new() } else { field.lenient_text(upstream)? }))
    };
    table.table("caller_secrets")?.fields.into_iter().map(declared).collect()
}

/// Refuses a `${caller.secrets.*}` that nobody would be asked for.
pub(super) fn refuse_undeclared(upstream: &Table<'_>, field: Field<'_>, value: &Template) -> Result<()> {
    let declared = upstream.table("caller_secrets")?;
    match value.variables().filter_map(Variable::secret).find(|name| declared.written(name).is_none()) {
        Some(name) => {
            Err(field.error(format_args!("uses the secret `{name}`, which `caller_secrets` does not list")))
        }
        None => Ok(()),
    }
}

/// Refuses a secret that people would be asked for in vain, since the upstream would go on without it.
pub(super) fn refuse_unused(table: &Table<'_>, launch: &Launch, relay: Option<&Relay>) -> Result<()> {
    if matches!(launch, Launch::Blocked(_)) {
        return Ok(());
    }
    let templates =
        launch.templates().into_iter().chain(relay.into_iter().flat_map(|it| it.caller_headers.templates()));
    let used: BTreeSet<_> =
        templates.flat_map(|(it, _)| it.variables()).filter_map(Variable::secret).collect();
    match table.table("caller_secrets")?.fields.into_iter().find(|field| !used.contains(field.key)) {
        Some(field) => Err(field.error(format_args!(
            "is never used; write `${{caller.secrets.{}}}` in `headers`, `relay_headers`, `env` or `args`",
            field.key
        ))),
        None => Ok(()),
    }
}

/// An upstream that varies by caller has an instance for each, even while there is only one caller.
pub(super) fn instance(
    table: &Table<'_>,
    launch: &Launch,
    relay: Option<&Relay>,
    usual: Instancing,
) -> Result<Instancing> {
    if !launch.varies_by_caller() {
        return Ok(usual);
    }
    // Whichever caller's child had the port would answer everyone's relayed requests.
    let has_port = matches!(launch, Launch::Command(_)) && relay.is_some_and(|relay| relay.is_port);
    if !has_port && usual != Instancing::Shared {
        return Ok(if usual == Instancing::SoleCaller { Instancing::Auto } else { usual });
    }
    let problem =
        "gives all callers one instance, which cannot have each caller's own credential or identity";
    let is_shared = table.parse("instance", value::text)?.is_some_and(|word| word == "shared");
    let cause = ["instance", "relay_port", "relay_url"]
        .into_iter()
        .skip(usize::from(!is_shared))
        .find_map(|key| table.get(key));
    Err(cause
        .map_or_else(|| table.error(format_args!("the upstream {problem}")), |field| field.error(problem)))
}

/// What is kept of a caller's token once it has been checked: only what some upstream is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kept {
    /// The claims that templates name.
    pub claims: BTreeSet<String>,
    /// The verified e-mail address.
    pub email: bool,
    /// The token itself, for `grant: token_exchange`.
    pub token: bool,
}

/// Tells authentication what the upstreams need to know of callers, and redaction what they are sent.
pub(crate) fn apply_needs(config: &mut Config) {
    let mut kept = Kept::default();
    for upstream in &config.upstreams {
        kept.token |= upstream.oauth().is_some_and(|oauth| oauth.exchanges_tokens());
        for variable in upstream.templates().flat_map(|(template, _)| template.variables()) {
            match variable {
                Variable::Email | Variable::Jwt => kept.email = true,
                Variable::Claim(name) => drop(kept.claims.insert(name.clone())),
                Variable::Dir | Variable::Name | Variable::Secret(_) => {}
            }
        }
    }
    if config.upstreams.iter().any(|upstream| upstream.sends_jwt()) {
        config
            .secrets
            .patterns
            .push(format!("{CALLER_JWT_PREFIX}[A-Za-z0-9_-]*(?:\\.[A-Za-z0-9_-]+){{0,2}}"));
    }
    if let Some(oauth) = &mut config.access.oauth {
        if let Some(provider) = oauth.login.as_mut().and_then(|login| login.oidc.as_mut()) {
            provider.kept = kept.clone();
        }
        oauth.kept = kept;
    }
}
