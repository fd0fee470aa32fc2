//! From the name that a client used to the upstream that has the thing. This happens once, before the
//! layers, so that they all judge the same target.

use std::sync::Arc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use portico_protocol::{CallError, Json, ListKind, Method, Object, Target};

use crate::{
    Catalog, Fleet, Viewer,
    catalog::{apps, meta_tools::MetaTool, names},
    supervisor::pool::Pool,
};

/// What a request turned out to mean.
#[derive(Debug)]
pub struct Resolved {
    /// Where it goes, or why it goes nowhere.
    pub target: Found,
    /// What the client called the target, or its upstream's own name for it if that one is down.
    pub asked_for: Option<Json>,
    /// Whether the client named the target itself, rather than through a meta-tool.
    pub direct: bool,
}

pub type Found = Result<Arc<Target>, CallError>;

impl Fleet {
    /// Finds a request's target, and rewrites `params` to the upstream's own names. A name that is not
    /// listed yet waits for the upstream that it would belong to.
    pub async fn resolve(&self, viewer: &Viewer, method: Method, params: &mut Object) -> Resolved {
        if method == Method::Complete {
            return Box::pin(self.resolve_reference(viewer, params)).await;
        }
        let asked_for = params.get(method.subject()).cloned();
        let target = match (method.listed_kind(), asked_for.as_ref().and_then(Json::string)) {
            (_, None) => Err(CallError::invalid_params(format_args!(
                "{} needs the string parameter \"{}\"",
                method.name(),
                method.subject()
            ))),
            (Some(kind), Some(name)) => self.find_named(viewer, kind, &name).await,
            (None, Some(uri)) => Box::pin(self.find_resource(viewer, ListKind::Resources, &uri)).await,
        };
        match target
            .as_deref()
            .map(|target| (MetaTool::behind(target).filter(|tool| tool.wraps_a_call()), target))
        {
            Ok((Some(tool), _)) => return Box::pin(tool.unwrap(self, viewer, params)).await,
            Ok((None, target)) => params.pin(method.subject(), target.name_json.clone()),
            Err(_) => {}
        }
        self.with_own_name(viewer, Resolved { target, asked_for, direct: true })
    }

    /// Names a tool or a prompt as its upstream would if it were up, so that the journal has one name for it.
    pub(crate) fn with_own_name(&self, viewer: &Viewer, mut resolved: Resolved) -> Resolved {
        if let (Err(CallError::Failed(failure)), None) = (&resolved.target, &viewer.scope) {
            resolved.asked_for =
                resolved.asked_for.map(|name| self.own_name(&failure.upstream, &name).unwrap_or(name));
        }
        resolved
    }

    fn own_name(&self, upstream: &str, name: &Json) -> Option<Json> {
        let (config, name) = (self.config(), name.string()?);
        let upstream = config.upstreams.iter().find(|other| other.name == upstream)?;
        let renamed = upstream.tools.rename.iter().find(|(_, renamed)| **renamed == name);
        let own = renamed.map(|(own, _)| own.as_str());
        own.or_else(|| names::after_prefix(&upstream.prefix, &config.separator, &name)).map(Json::from)
    }

    async fn resolve_reference(&self, viewer: &Viewer, params: &mut Object) -> Resolved {
        let mut reference = params.object("ref").unwrap_or_default();
        let (key, target) =
            match (reference.string("type").as_deref(), reference.string("name"), reference.string("uri")) {
                (Some("ref/prompt"), Some(name), _) => {
                    ("name", self.find_named(viewer, ListKind::Prompts, &name).await)
                }
                (Some("ref/resource"), _, Some(uri)) => {
                    ("uri", self.find_resource(viewer, ListKind::Templates, &uri).await)
                }
                _ => (
                    "name",
                    Err(CallError::invalid_params(
                        "completion/complete needs a \"ref\" to a prompt or a resource",
                    )),
                ),
            };
        let asked_for = reference.get(key).cloned();
        if let Ok(target) = &target {
            reference.pin(key, target.name_json.clone());
            params.pin("ref", reference.into());
        }
        Resolved { target, asked_for, direct: true }
    }

    pub(crate) async fn find_named(&self, viewer: &Viewer, kind: ListKind, name: &str) -> Found {
        match self.is_warm().then(|| self.catalog_now(viewer).find(kind, name)).flatten() {
            Some(target) => Ok(target),
            None => Box::pin(self.await_named(viewer, kind, name)).await,
        }
    }

    async fn await_named(&self, viewer: &Viewer, kind: ListKind, name: &str) -> Found {
        let config = self.config();
        let rules = viewer.rules(&config);
        let could_have = |pool: &Arc<Pool>| {
            viewer.scope.is_some()
                || names::could_have(&pool.common.config(), rules, &config.separator, kind, name)
        };
        let claimants: Vec<_> = self.pools_with(viewer, kind).into_iter().filter(could_have).collect();
        // The first upstream that could have a name wins it, so only that one can settle it early.
        if let [first, ..] = &claimants[..] {
            tokio::select! {
                () = first.common.tried() => {}
                _ = self.catalog(viewer, None) => {}
            }
            if let Some(target) = self
                .catalog_now(viewer)
                .find(kind, name)
                .filter(|target| target.upstream == first.common.name)
            {
                return Ok(target);
            }
        }
        if let Some(target) =
            self.catalog(viewer, claimants.is_empty().then_some(kind)).await.find(kind, name)
        {
            return Ok(target);
        }
        if claimants.is_empty() && self.catalog_now(viewer).is_ambiguous(kind, name) {
            self.all_tried(viewer).await;
            return self.catalog_now(viewer).find(kind, name).ok_or_else(|| CallError::unknown(kind, name));
        }
        let mut waits: FuturesUnordered<_> =
            claimants.iter().map(|pool| settle(pool, viewer, kind)).collect();
        let mut failure = None;
        while let Some(settled) = waits.next().await {
            if let Some(target) = self.catalog_now(viewer).find(kind, name) {
                return Ok(target);
            }
            failure = failure.or(settled.err());
        }
        Err(failure.unwrap_or_else(|| CallError::unknown(kind, name)))
    }

    /// `kind` is where the URI itself is looked for first: a completion names a template as it is listed.
    async fn find_resource(&self, viewer: &Viewer, kind: ListKind, uri: &str) -> Found {
        let pools = self.pools_with(viewer, kind);
        let is_open = |upstream: &str| pools.iter().any(|pool| *pool.common.name == *upstream);
        let target_at = |upstream: &str, uri: &str| {
            let instance = &pools.iter().find(|pool| *pool.common.name == *upstream)?.common;
            Some(Arc::new(Target::new(Arc::clone(&instance.name), uri, Arc::clone(&instance.config().calls))))
        };
        if let Some((upstream, own)) = apps::parse_alias(uri).filter(|_| viewer.scope.is_none()) {
            return target_at(upstream, &own).ok_or_else(|| CallError::unknown(kind, uri));
        }
        let look_up = |catalog: Arc<Catalog>| {
            let listed = catalog.find(kind, uri).map(|target| Arc::clone(&target.upstream));
            let linked = self.linked.upstream_of(&viewer.caller, uri).filter(|upstream| is_open(upstream));
            // An App whose URI the catalog gives to another upstream has reached the client as an alias.
            let own_link =
                || linked.clone().filter(|upstream| !apps::is_app(uri) && catalog.could_serve(upstream, uri));
            // Of two upstreams that list one URI, the caller means the one that has linked to it.
            let listed_link = linked.clone().filter(|upstream| {
                !apps::is_app(uri) && listed.as_ref() != Some(upstream) && catalog.lists(upstream, kind, uri)
            });
            listed_link.or(listed).or_else(own_link).or_else(|| catalog.upstream_of(uri)).or(linked)
        };
        let mut upstream = match &pools[..] {
            [only] => Some(Arc::clone(&only.common.name)),
            _ => look_up(self.catalog(viewer, None).await),
        };
        if upstream.is_none() {
            upstream = look_up(self.catalog(viewer, Some(kind)).await);
        }
        // A URI does not say whose it is, so any upstream that is still on its first start may have it.
        let mut starting: FuturesUnordered<_> = pools
            .iter()
            .filter(|pool| upstream.is_none() && !pool.common.is_tried())
            .map(|pool| pool.common.tried())
            .collect();
        while upstream.is_none() && starting.next().await.is_some() {
            upstream = look_up(self.catalog_now(viewer));
        }
        upstream
            .or_else(|| self.catalog_now(viewer).upstream_by_default())
            // A caller may be allowed a tool without its App.
            .and_then(|upstream| target_at(&upstream, uri))
            .ok_or_else(|| CallError::unknown(kind, uri))
    }

    /// The reverse of resolving: gives each App in a result the URI that leads this viewer back to it.
    /// `asked_for` is what the client called the target.
    pub fn rename_apps(
        &self,
        viewer: &Viewer,
        target: &Target,
        asked_for: Option<&Json>,
        result: &mut Object,
    ) {
        if !apps::may_be_in(result) {
            return;
        }
        let catalog = self.catalog_now(viewer);
        let rename = |uri: &str| {
            if uri == target.name {
                return asked_for?.string().map(Into::into).filter(|asked_for| asked_for != uri);
            }
            let owner = catalog.upstream_of(uri).or_else(|| self.linked.upstream_of(&viewer.caller, uri));
            apps::alias_unless_owned(&target.upstream, uri, owner.as_deref())
                .filter(|_| viewer.scope.is_none())
        };
        apps::rewrite_result(result, &rename);
    }
}

/// Waits until an upstream's list is as current as it can be had.
pub(crate) async fn settle(pool: &Pool, viewer: &Viewer, kind: ListKind) -> Result<(), CallError> {
    let instance = pool.listed_by(&viewer.caller);
    instance.listed().await?;
    instance.freshen(kind, viewer.era).await;
    Ok(())
}
