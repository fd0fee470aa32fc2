//! What follows for the rest of the config when an upstream gets each caller's own credential or identity.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Field, Scope, Table};
use crate::{
    Action, CALLER_JWT_PREFIX, Config, Instancing, Launch, Relay, Result, Secrets, Warning,
    document::{Node, Value},
    secrets::literal::REFERENCE_MARK,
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

/// Records the config's own secrets in a named value that also has personal variables, such as `${KEY}:${caller.name}`.
pub(super) fn find_secrets(field: Field<'_>, value: &Template) -> Result<()> {
    let mut found = Secrets::default();
    for text in field.expand_but_caller()?.mentioned.iter().filter_map(|name| field.scope.variables.get(name))
    {
        found.consider(field.key, text);
    }
    let marked = value.with_placeholder(REFERENCE_MARK).to_string();
    found.consider(field.key, &marked);
    marked.split(REFERENCE_MARK).for_each(|text| found.consider_value_appearance(text));
    field.scope.secrets().include_unmarked(found);
    Ok(())
}

/// Warns of a relay that everyone would use as one, beside an upstream at which each is themselves.
pub(super) fn warn_of_shared_relay(
    table: &Table<'_>,
    upstream: &str,
    launch: &Launch,
    relay: Option<&Relay>,
) {
    let is_shared = |relay: &Relay| relay.caller_headers.is_empty() && !relay.headers.is_empty();
    let field = table.get("relay_headers").or(table.get("relay_url"));
    if let Some(field) = field.filter(|_| launch.varies_by_caller() && relay.is_some_and(is_shared)) {
        let problem =
            "is the same for every caller, although the upstream is not; add a `${caller.*}` header";
        table.scope.warn(field.warning(problem).about(upstream));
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
    let hint = |field: Field<'_>| match field.key {
        "relay_url" => "; if its port is another program's, write `instance: per_caller`",
        _ => "",
    };
    let is_shared = table.parse("instance", value::text)?.is_some_and(|word| word == "shared");
    let cause = ["instance", "relay_port", "relay_url"]
        .into_iter()
        .skip(usize::from(!is_shared))
        .find_map(|key| table.get(key));
    Err(cause.map_or_else(
        || table.error(format_args!("the upstream {problem}")),
        |field| field.error(format_args!("{problem}{}", hint(field))),
    ))
}

/// What is kept of a caller's token once it has been checked: only what some upstream is sent, or some rule reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kept {
    /// The claims that templates and rules name.
    pub claims: BTreeSet<String>,
    /// The verified e-mail address.
    pub email: bool,
    /// The token itself, for `grant: token_exchange`.
    pub token: bool,
}

/// Tells authentication what the upstreams and the rules need to know of callers, and redaction what they are sent.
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
    kept.email |= config.rules.iter().any(|rule| rule.action == Action::Webhook);
    for condition in config.rules.iter().filter_map(|rule| rule.when.as_ref()) {
        kept.email |= condition.mentions().email;
        kept.claims.extend(condition.mentions().claims.keys().cloned());
    }
    if config.upstreams.iter().any(|upstream| upstream.sends_jwt()) {
        config
            .secrets
            .patterns
            .push(format!("{CALLER_JWT_PREFIX}[A-Za-z0-9_-]*(?:\\.[A-Za-z0-9_-]+){{0,2}}"));
    }
    if let Some(oauth) = &mut Arc::make_mut(&mut config.access).oauth {
        if let Some(provider) = oauth.login.as_mut().and_then(|login| login.oidc.as_mut()) {
            provider.kept = kept.clone();
        }
        oauth.kept = kept;
    }
}

/// Warns of an upstream that no caller can use, and of a client's secret that goes to no upstream or to several.
pub(crate) fn warn_of_unmet_needs(config: &Config, scope: &Scope<'_>) {
    for upstream in config.upstreams.iter().filter(|_| config.access.oauth.is_none()) {
        let mut variables = upstream.templates().flat_map(|(template, _)| template.variables());
        if let Some(variable) = variables.find(|it| matches!(it, Variable::Email | Variable::Claim(_))) {
            let problem = format!("it needs `{variable}`, which callers have only under `login` or `oauth`");
            scope.warn(Warning::new(problem).about(&upstream.name));
        }
    }
    for (client, policy) in &config.access.policies {
        for name in policy.secrets.0.keys() {
            let listing = config.upstreams.iter().filter(|it| it.caller_secrets.contains_key(name));
            let listing: Vec<_> = listing.map(|upstream| upstream.name.as_str()).collect();
            let mut reached = listing.iter().filter(|upstream| policy.rules.reveals(upstream));
            let problem = match reached.next().zip(reached.next()) {
                Some((one, other)) => {
                    format!(
                        "which goes to both `{one}` and `{other}`; give each upstream's secret a name of its own"
                    )
                }
                // An upstream that is switched off may be the one that lists it.
                None if listing.is_empty() && scope.disabled.get() == 0 => {
                    "which no `caller_secrets` lists".into()
                }
                None => continue,
            };
            scope.warn(Warning::new(format!("client `{client}` has the secret `{name}`, {problem}")));
        }
    }
}

/// Whether any value of a file has this text, which tells before its keys are read what they will need.
pub(crate) fn mentions(node: &Node, variable: &str) -> bool {
    match &node.value {
        Value::Text(text) => text.contains(variable),
        Value::List(items) => items.iter().any(|item| mentions(item, variable)),
        Value::Map(entries) => entries.iter().any(|entry| mentions(&entry.node, variable)),
        Value::Null(_) => false,
    }
}
