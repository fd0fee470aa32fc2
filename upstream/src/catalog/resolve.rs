//! From the name that a client used to the upstream that has the thing. This happens once, before the
//! layers, so that they all judge the same target.

use std::{slice, sync::Arc};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use portico_config::{Config, UpstreamConfig};
use portico_protocol::{CallError, FailureReason, Json, ListKind, Method, Object, Target, UpstreamFailure};
use tokio::time::timeout;
use tracing::debug;

use super::{
    Catalog, Lookup, MetaTool, Upstream,
    alias::parse_alias,
    apps,
    catalogs::{BRIEF_WAIT, starts_ended},
    connect_tool, names, skills,
};

/// What a request turned out to mean.
#[derive(Debug)]
pub struct Resolved {
    /// Where it goes, or why it goes nowhere.
    pub target: Found,
    /// What the client called the target. If the upstream is down there is no target to give the journal the upstream's
    /// own name for the thing, so this holds that name instead.
    pub asked_for: Option<Json>,
    /// Whether the client named the target itself, rather than through a meta-tool.
    pub direct: bool,
    /// What the name stands for, if only the caller's policy keeps it from being the target.
    pub forbidden: Option<Arc<Target>>,
}

impl Resolved {
    /// The outcome for a name that the client gave directly.
    pub fn new(target: Found, asked_for: Option<Json>) -> Self {
        Self { target, asked_for, direct: true, forbidden: None }
    }

    /// Finds out for the journal whether a name that did not resolve is forbidden, at this upstream or at the endpoint.
    /// Unknown names take the same steps, so the time that it takes tells a caller nothing.
    pub(super) fn noting_policy(
        mut self,
        lookup: &Lookup<'_>,
        upstream: Option<&str>,
        kind: ListKind,
    ) -> Self {
        if let Err(CallError::Unknown(_) | CallError::Invalid(_)) = self.target {
            let name = self.asked_for.as_ref().and_then(Json::string);
            self.forbidden = name.and_then(|name| lookup.find_forbidden(upstream, kind, &name));
        }
        self
    }
}

type Found = Result<Arc<Target>, CallError>;

/// Finds a request's target, and rewrites `params` to the upstream's own names. A name that is not
/// listed yet waits for the upstream that it would belong to.
pub async fn resolve(lookup: &Lookup<'_>, method: Method, params: &mut Object) -> Resolved {
    // The rarer paths are boxed, so that they do not make the future of a tool call larger.
    if method == Method::Complete {
        return Box::pin(resolve_reference(lookup, params)).await;
    }
    let subject = method.subject();
    let asked_for = params.get(subject).cloned();
    let target = match (method.listed_kind(), asked_for.as_ref().and_then(Json::string)) {
        (_, None) => {
            let detail = format_args!("{} needs the string parameter \"{subject}\"", method.name());
            Err(CallError::invalid_params(detail))
        }
        (Some(kind), Some(name)) => find_named(lookup, kind, &name).await,
        (None, Some(uri)) => Box::pin(find_resource(lookup, ListKind::Resources, &uri)).await,
    };
    let kind = method.listed_kind().unwrap_or(ListKind::Resources);
    let resolved = Resolved::new(target, asked_for).noting_policy(lookup, None, kind);
    if let Ok(target) = &resolved.target {
        params.set_ignoring_case(subject, target.name_json.clone());
        if target.is_gateways() {
            return Box::pin(unwrap_calls(lookup, resolved, params)).await;
        }
    }
    with_own_name(lookup, resolved)
}

/// Resolves the call that one of the gateway's tools wraps, if it wraps one. A meta-tool may wrap a `connect` tool.
async fn unwrap_calls(lookup: &Lookup<'_>, mut resolved: Resolved, params: &mut Object) -> Resolved {
    let meta_tool = resolved.target.as_deref().ok().and_then(MetaTool::behind);
    if let Some(tool) = meta_tool.filter(|tool| tool.wraps_a_call()) {
        resolved = tool.unwrap_call(lookup, params).await;
    }
    match resolved.target.as_ref().ok().and_then(|target| target.stands_for.clone()) {
        Some(upstream) => connect_tool::unwrap_call(lookup, &upstream, params).await.unwrap_or(resolved),
        None => resolved,
    }
}

/// Names a tool or a prompt as its upstream would if it were up, so that the journal has one name for it.
pub fn with_own_name(lookup: &Lookup<'_>, mut resolved: Resolved) -> Resolved {
    if let Err(CallError::Failed(failure)) = &resolved.target
        && lookup.view.is_merged()
    {
        let own = |name| own_name(&lookup.config(), &failure.upstream, &name).unwrap_or(name);
        resolved.asked_for = resolved.asked_for.map(own);
    }
    resolved
}

fn own_name(config: &Config, upstream: &str, name: &Json) -> Option<Json> {
    let name = name.string()?;
    let upstream = config.upstream(upstream)?;
    let renamed = upstream.tools.rename.iter().find(|(_, renamed)| **renamed == name);
    let own = renamed.map(|(own, _)| own.as_str());
    own.or_else(|| names::after_prefix(&upstream.prefix, &config.separator, &name)).map(Json::from)
}

async fn resolve_reference(lookup: &Lookup<'_>, params: &mut Object) -> Resolved {
    const NO_REFERENCE: &str = "completion/complete needs a \"ref\" to a prompt or a resource";
    let mut reference = params.object("ref").unwrap_or_default();
    let kind = reference.string("type");
    let (key, target) = match (kind.as_deref(), reference.string("name"), reference.string("uri")) {
        (Some("ref/prompt"), Some(name), _) => ("name", find_named(lookup, ListKind::Prompts, &name).await),
        (Some("ref/resource"), _, Some(uri)) => {
            ("uri", find_resource(lookup, ListKind::Templates, &uri).await)
        }
        _ => ("name", Err(CallError::invalid_params(NO_REFERENCE))),
    };
    let asked_for = reference.get(key).cloned();
    if let Ok(target) = &target {
        reference.set_ignoring_case(key, target.name_json.clone());
        params.set_ignoring_case("ref", reference.into());
    }
    let kind = if key == "name" { ListKind::Prompts } else { ListKind::Templates };
    Resolved::new(target, asked_for).noting_policy(lookup, None, kind)
}

pub async fn find_named(lookup: &Lookup<'_>, kind: ListKind, name: &str) -> Found {
    let is_final = |catalog: &Arc<Catalog>| !catalog.awaits_lists();
    let found = Some(lookup.catalog_now()).filter(is_final).and_then(|catalog| catalog.find(kind, name));
    match found {
        Some(target) => Ok(target),
        None => Box::pin(wait_for_name(lookup, kind, name)).await,
    }
}

async fn wait_for_name(lookup: &Lookup<'_>, kind: ListKind, name: &str) -> Found {
    let find_now = || lookup.catalog_now().find(kind, name);
    let config = lookup.config();
    let mut candidates = lookup.upstreams(kind);
    // Otherwise a person could be asked to connect an account at which they may use no tool.
    candidates.retain(|known| kind != ListKind::Tools || !lookup.view.denies_every_tool(&known.name));
    if lookup.view.is_merged() {
        let view = Some(&*lookup.view);
        candidates.retain(|known| names::could_have(&known.config, view, &config.separator, kind, name));
    }
    debug!(
        request_id = lookup.request_id.map(display),
        candidates = candidates.len(),
        "waiting for the upstreams that could have the name"
    );
    // A name goes to the gateway's own tool, or else to the first upstream that has it. So a match waits only for
    // the upstreams before its own.
    for candidate in &candidates {
        if find_now().is_some_and(|target| target.is_gateways() && target.stands_for.is_none()) {
            break;
        }
        lookup.await_lists_of(slice::from_ref(candidate)).await;
        if find_now().is_some_and(|target| target.upstream == candidate.name) {
            break;
        }
    }
    if let Some(target) = find_now() {
        return Ok(target);
    }
    if candidates.is_empty()
        && let Some(target) = lookup.catalog(kind).await.find(kind, name)
    {
        return Ok(target);
    }
    if candidates.is_empty() && lookup.catalog_now().is_ambiguous(kind, name) {
        starts_ended(&lookup.upstreams(ListKind::Tools)).await;
        return find_now().ok_or_else(|| CallError::unknown(kind, name));
    }
    let mut lists: FuturesUnordered<_> =
        candidates.iter().map(|upstream| lookup.wait_for_list(upstream, kind)).collect();
    let mut failure = None;
    while let Some(listed) = lists.next().await {
        if let Some(target) = find_now() {
            return Ok(target);
        }
        failure = failure.or(listed.err());
    }
    // The lists that were waited for may have gone again, with an instance that a reload or a new token has replaced.
    let catalog = lookup.catalog_now();
    let unlisted = candidates.iter().find(|upstream| catalog.source(&upstream.name).is_none());
    let is_starting = |upstream: &Arc<Upstream>| {
        UpstreamFailure::new(&upstream.name, FailureReason::Unavailable, "is starting again", false).into()
    };
    Err(failure.or(unlisted.map(is_starting)).unwrap_or_else(|| CallError::unknown(kind, name)))
}

/// `kind` is where the URI itself is looked for first: a completion names a template as it is listed.
async fn find_resource(lookup: &Lookup<'_>, kind: ListKind, uri: &str) -> Found {
    let upstreams = lookup.upstreams(kind);
    let permitted = |name: &str| upstreams.iter().find(|upstream| *upstream.name == *name);
    let target_at = |upstream: Option<&str>, own_uri: &str| {
        let upstream = upstream.and_then(permitted).ok_or_else(|| CallError::unknown(kind, uri))?;
        let has_skills = || skills::has_skills(&lookup.catalog_now(), &upstream.name);
        let is_skill_file =
            if own_uri == uri { skills::is_file(uri) && has_skills() } else { !apps::is_app(uri) };
        let target = Target::new(Arc::clone(&upstream.name), own_uri, Arc::clone(&upstream.config.calls));
        Ok(Arc::new(Target { is_skill_file, ..target }))
    };
    if let Some((upstream, own_uri)) = parse_alias(uri).filter(|_| lookup.view.is_merged()) {
        return target_at(Some(upstream), &own_uri);
    }
    let owner_in = |catalog: Arc<Catalog>| {
        if let Some(upstream) = skills::upstream_of_file(lookup, &catalog, uri) {
            return Some(upstream);
        }
        let lister = catalog.find(kind, uri).map(|target| Arc::clone(&target.upstream));
        // The sender is the upstream that has named this URI in a result to this caller.
        let sender = lookup.catalogs.resource_owners.upstream_of(lookup.caller, uri);
        let sender = sender.filter(|upstream| permitted(upstream).is_some());
        // The sender of an MCP App (a `ui://` page) has no precedence. If another upstream had the same URI, the client
        // was given an alias that names the sender, and that was dealt with above.
        let favoured = sender.clone().filter(|_| !apps::is_app(uri));
        // The order is: a sender that lists the URI, the first upstream that lists it, a sender that could serve it,
        // an upstream whose App or template it is, and any sender.
        let lists_it =
            |upstream: &Arc<str>| lister.as_ref() != Some(upstream) && catalog.lists(upstream, kind, uri);
        let listed = favoured.clone().filter(lists_it).or(lister);
        let served = || favoured.filter(|upstream| catalog.could_serve(upstream, uri));
        listed.or_else(served).or_else(|| catalog.upstream_of(uri)).or(sender)
    };
    let mut owner = match &upstreams[..] {
        [only] => Some(Arc::clone(&only.name)),
        _ => {
            // Of the upstreams that list a URI the first has it, so only those before its lister can still take it.
            let lister = lookup.catalog_now().find(kind, uri);
            let position =
                lister.and_then(|lister| upstreams.iter().position(|it| it.name == lister.upstream));
            let rivals = &upstreams[..position.unwrap_or(upstreams.len())];
            drop(timeout(BRIEF_WAIT, lookup.await_lists_of(rivals)).await);
            owner_in(lookup.catalog_now())
        }
    };
    if owner.is_none() {
        lookup.refresh(kind).await;
        owner = owner_in(lookup.catalog_now());
    }
    if owner.is_none() {
        // A URI does not say whose it is, so any upstream that is still on its first start may have it.
        let has_ended = |upstream: &Upstream| upstream.provider.start_ended().now_or_never().is_some();
        let starting = upstreams.iter().filter(|upstream| !has_ended(upstream));
        let mut starting: FuturesUnordered<_> = starting.map(|known| known.provider.start_ended()).collect();
        debug!(
            request_id = lookup.request_id.map(display),
            starting = starting.len(),
            "no list explains the URI yet"
        );
        while owner.is_none() && starting.next().await.is_some() {
            owner = owner_in(lookup.catalog_now());
        }
    }
    // The owner may not be permitted, since a caller may be allowed a tool without its App.
    target_at(owner.or_else(|| skills::upstream_by_default(&lookup.catalog_now(), uri)).as_deref(), uri)
}

/// The reverse of resolving: gives each App or skill's file in a result the URI that leads this caller back to it.
/// `asked_for` is what the client called the target.
pub fn rename_uris(lookup: &Lookup<'_>, target: &Target, asked_for: Option<&Json>, result: &mut Object) {
    if let Some(asked_for) = asked_for.filter(|_| target.is_skill_file).and_then(Json::string) {
        return skills::restore_alias(target, &asked_for, result);
    }
    if !apps::may_be_in(result) {
        return;
    }
    let catalog = lookup.catalog_now();
    let rename = |uri: &str| {
        if !apps::is_app(uri) {
            return skills::alias_for_link(&catalog, &target.upstream, uri)
                .filter(|_| lookup.view.is_merged());
        }
        if uri == target.name {
            return asked_for?.string().map(Into::into).filter(|asked_for| asked_for != uri);
        }
        let sender = || lookup.catalogs.resource_owners.upstream_of(lookup.caller, uri);
        let owner = catalog.upstream_of(uri).or_else(sender);
        apps::alias_unless_owned(&target.upstream, uri, owner.as_deref()).filter(|_| lookup.view.is_merged())
    };
    apps::rewrite_result(result, &rename);
}

/// The upstreams that must run for a tool's name to mean what it would with all of them running.
pub fn candidates(config: &Config, tool: &str) -> Vec<Arc<UpstreamConfig>> {
    let could_have = |upstream: &&Arc<UpstreamConfig>| {
        names::could_have(upstream, None, &config.separator, ListKind::Tools, tool)
    };
    // With no prefix or rename to go by, it may be any upstream's own name for a tool.
    let names_its_upstream = config.upstreams.iter().filter(could_have).any(|upstream| {
        !upstream.prefix.is_empty() || upstream.tools.rename.values().any(|renamed| renamed == tool)
    });
    config.upstreams.iter().filter(|upstream| !names_its_upstream || could_have(upstream)).cloned().collect()
}
