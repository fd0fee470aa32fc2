//! What a new configuration lets anyone do that the running one does not.
//!
//! Patterns are compared as text, so a change that may widen access is reported as if it did.

use std::{path::PathBuf, sync::Arc};

use crate::{
    Access, Action, CallRule, CallerValues, Config, Confinement, HostPattern, Instancing, Launch, Login,
    OAuth, PinMode, Policy, Rules, Sandbox, UpstreamConfig, glob,
};

/// One phrase for each way in which `new` is more open than `old`. None holds a secret.
pub fn widenings(old: &Config, new: &Config) -> Vec<String> {
    let mut found = callers(&old.access, &new.access);
    for upstream in &new.upstreams {
        let before = old.upstream(&upstream.name);
        let ways = before.map_or(vec!["is new".into()], |before| of_upstream(before, upstream));
        found.extend(ways.iter().map(|how| format!("upstream `{}` {how}", upstream.name)));
    }
    // A profile only narrows what a caller may use. But tokens go by its URL, so those for one that has grown, or for an
    // earlier one of the same name, may open more than they did.
    for profile in &new.profiles {
        if old.profile(&profile.name).is_none() && old.access.oauth.is_some() {
            found.push(format!("profile `{}` is new", profile.name));
        }
        if old.profile(&profile.name).is_some_and(|before| rules_are_wider(&before.rules, &profile.rules)) {
            found.push(format!("profile `{}` has more tools", profile.name));
        }
        if old.upstreams.iter().any(|upstream| upstream.name == profile.name) {
            found.push(format!("the tokens for upstream `{}` open a profile", profile.name));
        }
    }
    let has_terminal = |config: &Config| config.admin.as_ref().is_some_and(|admin| admin.terminal);
    found.extend(those_that_hold([
        (old.admin.is_none() && new.admin.is_some(), "the admin UI is on"),
        (!has_terminal(old) && has_terminal(new), "the admin UI's terminal is on"),
        (gains(&old.allowed_hosts, &new.allowed_hosts), "`allowed_hosts` has more names"),
        (gains(&old.allowed_origins, &new.allowed_origins), "`allowed_origins` has more origins"),
        (stop_less(&old.rules, &new.rules), "`rules` may let more calls through"),
        (old.secrets.in_results && !new.secrets.in_results, "results are no longer redacted"),
    ]));
    found
}

/// The first rule that matches decides. So the old ones stop all that they did only if each is unchanged, they keep their
/// order, and any new rule before one of them denies.
fn stop_less(old: &[Arc<CallRule>], new: &[Arc<CallRule>]) -> bool {
    let mut rest = new.iter();
    let mut old = old.iter();
    while old.clone().any(|rule| rule.action != Action::Allow) {
        let wanted = old.next();
        if rest.find(|rule| Some(*rule) == wanted || rule.action != Action::Deny) != wanted {
            return true;
        }
    }
    false
}

fn callers(old: &Access, new: &Access) -> Vec<String> {
    if !old.is_required() {
        return Vec::new();
    }
    if !new.is_required() {
        return vec!["authentication is off".into()];
    }
    let mut found = Vec::new();
    let is_wider = |before: Option<&str>, after: Option<&str>| {
        let before = old.restriction(before).unwrap_or_default();
        let after = new.restriction(after).unwrap_or_default();
        rules_are_wider(&before, &after)
    };
    for token in &new.tokens {
        // A token may have moved to another caller, and a caller may have been given another token.
        let same_token = old.tokens.iter().find(|other| other.sha256 == token.sha256);
        match same_token.or_else(|| old.tokens.iter().find(|other| other.caller == token.caller)) {
            None => found.push(format!("caller `{}` is new", token.caller)),
            Some(before) if is_wider(before.entry.as_deref(), token.entry.as_deref()) => {
                found.push(format!("caller `{}` may use more", token.caller));
            }
            Some(_) => {}
        }
    }
    for rule in &new.claim_rules {
        let entry = Some(&*rule.entry);
        if old.policies.contains_key(&rule.entry) && is_wider(entry, entry) {
            found.push(format!("the callers of `{}` may use more", rule.entry));
        }
    }
    for (name, policy) in &new.policies {
        if policy.metrics && old.policies.get(name).is_some_and(|before| !before.metrics) {
            found.push(format!("`{name}` may read the metrics"));
        }
        let has_new_secret =
            |before: &Policy| policy.secrets.0.keys().any(|it| !before.secrets.0.contains_key(it));
        if old.policies.get(name).is_some_and(|before| has_new_secret(before)) {
            found.push(format!("`{name}` has more secrets"));
        }
    }
    match (&old.oauth, &new.oauth) {
        (None, Some(_)) => found.push("OAuth callers are accepted".into()),
        (Some(before), Some(after)) => {
            found.extend(of_issuer(before, after));
            if !old.claim_rules.is_empty() && !matches_no_more(old, new) {
                found.push("`claims` match other OAuth callers".into());
            }
        }
        (_, None) => {}
    }
    found
}

/// The first entry that matches applies, so only dropping the last ones can give nobody another. With additive entries
/// even that can free someone from a `deny`.
fn matches_no_more(old: &Access, new: &Access) -> bool {
    let denies = |entry| old.policies.get(entry).is_some_and(|policy| !policy.rules.deny.is_empty());
    let shares_denials = old.claim_rules.iter().any(|rule| rule.is_additive)
        && old.claim_rules.iter().any(|rule| denies(&rule.entry));
    old.claim_rules == new.claim_rules
        || !shares_denials && !new.claim_rules.is_empty() && old.claim_rules.starts_with(&new.claim_rules)
}

fn rules_are_wider(old: &Rules, new: &Rules) -> bool {
    allows_more(old.allow.as_deref(), new.allow.as_deref(), rule_covers)
        || !all_covered(&old.deny, &new.deny, rule_covers)
}

fn of_issuer(old: &OAuth, new: &OAuth) -> Vec<String> {
    let mut found = those_that_hold([
        (old.issuer != new.issuer || old.jwks_uri != new.jwks_uri, "another issuer's tokens are accepted"),
        (gains(&old.audiences, &new.audiences), "more audiences are accepted"),
        (gains(&new.scopes, &old.scopes), "tokens need fewer scopes"),
    ]);
    if let (Some(old), Some(new)) = (&old.login, &new.login) {
        found.extend(of_login(old, new));
    }
    found
}

fn of_login(old: &Login, new: &Login) -> Vec<String> {
    let mut found = Vec::new();
    for user in &new.users {
        match old.users.iter().find(|other| other.name == user.name) {
            None => found.push(format!("user `{}` is new", user.name)),
            Some(before) if before.claims != user.claims => {
                found.push(format!("user `{}` has other claims", user.name));
            }
            Some(_) => {}
        }
    }
    let admits_more = new.oidc.as_ref().is_some_and(|after| {
        old.oidc.as_ref().is_none_or(|before| {
            before.issuer != after.issuer
                || gains(&before.allow.emails, &after.allow.emails)
                || gains(&before.allow.domains, &after.allow.domains)
                || !after.allow.claims.is_empty() && before.allow.claims != after.allow.claims
        })
    });
    found.extend(admits_more.then(|| "more accounts may sign in".into()));
    found
}

fn of_upstream(old: &UpstreamConfig, new: &UpstreamConfig) -> Vec<String> {
    fn allowed(upstream: &UpstreamConfig) -> Option<&[String]> {
        Some(&upstream.tools.allow[..]).filter(|patterns| !patterns.is_empty())
    }
    let hides_all = new.tools.deny.iter().any(|pattern| pattern == "*");
    let shows_more = allows_more(allowed(old), allowed(new), glob::matches)
        || !all_covered(&old.tools.deny, &new.tools.deny, glob::matches);
    let before = old.client_capabilities;
    let after = new.client_capabilities;
    let asks_more = after.elicitation && !before.elicitation
        || after.sampling && !before.sampling
        || after.roots && !before.roots;
    let is_newly_shared = old.instance != Instancing::Shared && new.instance == Instancing::Shared;
    let mut found = those_that_hold([
        (shows_more && !hides_all, "shows more tools"),
        (old.relay.is_none() && new.relay.is_some(), "has a relay"),
        (is_newly_shared, "is shared by all callers"),
        (old.pins == PinMode::Enforce && new.pins != PinMode::Enforce, "is no longer held to its pins"),
        (asks_more, "may ask more of clients"),
    ]);
    found.extend(of_identity(old, new));
    if let (Launch::Command(old), Launch::Command(new)) = (&old.launch, &new.launch) {
        let values = CallerValues::as_written();
        found.extend(of_confinement(&old.confinement.fill(values), &new.confinement.fill(values)));
    }
    found
}

fn of_identity(old: &UpstreamConfig, new: &UpstreamConfig) -> Vec<String> {
    // What an upstream that cannot start would be sent is not known.
    if [old, new].iter().any(|upstream| matches!(upstream.launch, Launch::Blocked(_))) {
        return Vec::new();
    }
    let variables = |upstream: &UpstreamConfig| -> Vec<String> {
        let all = upstream.templates().flat_map(|(template, _)| template.variables());
        all.filter(|variable| variable.is_personal()).map(ToString::to_string).collect()
    };
    let has_own_tokens = |upstream: &UpstreamConfig| upstream.oauth().map(|oauth| oauth.varies_by_caller());
    let relay_varies = |upstream: &UpstreamConfig| Some(!upstream.relay.as_ref()?.caller_headers.is_empty());
    let is_newly_common = old.varies_by_caller() && !new.varies_by_caller()
        || (has_own_tokens(old), has_own_tokens(new)) == (Some(true), Some(false))
        || !new.secrets_for_calls().is_superset(&old.secrets_for_calls());
    those_that_hold([
        (is_newly_common, "no longer needs all of each caller's own credentials"),
        ((relay_varies(old), relay_varies(new)) == (Some(true), Some(false)), "relays all callers as one"),
        (gains(&variables(old), &variables(new)), "is told more about callers"),
    ])
}

fn of_confinement(old: &Confinement, new: &Confinement) -> Vec<String> {
    match (old, new) {
        (Confinement::Sandbox(old), Confinement::Sandbox(new)) => of_sandbox(old, new),
        (Confinement::Sandbox(_), _) => vec!["has no sandbox".into()],
        (Confinement::Standard, Confinement::Off) => vec!["may read the gateway's files".into()],
        _ => Vec::new(),
    }
}

fn of_sandbox(old: &Sandbox, new: &Sandbox) -> Vec<String> {
    let is_within = |path: &PathBuf, folders: &[PathBuf]| {
        // A path with `..` can begin with a folder and still leave it.
        let climbs = path.iter().any(|part| part == "..");
        folders.iter().any(|folder| path == folder || path.starts_with(folder) && !climbs)
    };
    let was_readable = |path| is_within(path, &old.read) || is_within(path, &old.write);
    let reaches_more = old.network.as_ref().is_some_and(|before| {
        let was_reachable = |host: &HostPattern| before.iter().any(|wider| wider.covers(host));
        new.network.as_ref().is_none_or(|after| !after.iter().all(was_reachable))
    });
    those_that_hold([
        (!new.read.iter().all(was_readable), "may read more"),
        (!new.write.iter().all(|path| is_within(path, &old.write)), "may write more"),
        (reaches_more, "may reach more hosts"),
    ])
}

/// Whether one pattern matches all that another does.
type Covers = fn(&str, &str) -> bool;

/// A list that is absent allows everything.
fn allows_more(old: Option<&[String]>, new: Option<&[String]>, covers: Covers) -> bool {
    old.is_some_and(|old| !all_covered(new.unwrap_or(&["*".into()]), old, covers))
}

fn all_covered(patterns: &[String], by: &[String], covers: Covers) -> bool {
    patterns.iter().all(|pattern| by.iter().any(|wider| covers(wider, pattern)))
}

/// [`Covers`] for the patterns of `clients`, where `upstream` covers `upstream/tool`.
fn rule_covers(wider: &str, narrower: &str) -> bool {
    let narrower =
        if wider.contains('/') { narrower } else { narrower.split('/').next().unwrap_or_default() };
    glob::matches(wider, narrower)
}

fn gains(old: &[String], new: &[String]) -> bool {
    new.iter().any(|item| !old.contains(item))
}

fn those_that_hold<const N: usize>(changes: [(bool, &'static str); N]) -> Vec<String> {
    changes.into_iter().filter(|(holds, _)| *holds).map(|(_, phrase)| phrase.into()).collect()
}
