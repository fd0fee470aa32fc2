//! From the name that a client used to the upstream that has the thing. This happens once, before the
//! layers, so that they all judge the same target.

use std::sync::Arc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use portico_protocol::{CallError, Json, ListKind, Method, Object, RpcError, Target, code, printable};

use crate::{Catalog, Fleet, Viewer, catalog::names, meta_tools::MetaTool, pool::Pool};

/// What a request turned out to mean.
#[derive(Debug)]
pub enum Resolved {
    /// A call for the stack.
    Call {
        /// Where it goes, or why it goes nowhere.
        target: Result<Arc<Target>, CallError>,
        /// Whether the client named the target itself, rather than through a meta-tool.
        direct: bool,
    },
    /// The result of a meta-tool that only reads the catalog.
    Answer(Object),
}

type Found = Result<Arc<Target>, CallError>;

fn invalid(message: impl std::fmt::Display) -> CallError {
    CallError::Invalid(RpcError::invalid_params(message))
}

impl Fleet {
    /// Finds a request's target, and rewrites `params` to the upstream's own names. A name that is not
    /// listed yet waits for the upstream that it would belong to.
    pub async fn resolve(&self, viewer: &Viewer, method: Method, params: &mut Object) -> Resolved {
        let subject = params.get(method.subject()).cloned().unwrap_or(Json::NULL);
        let target = match (method, subject.string()) {
            (Method::Complete, _) => {
                return Resolved::Call {
                    target: Box::pin(self.find_reference(viewer, params)).await,
                    direct: true,
                };
            }
            (_, None) => Err(invalid(format_args!(
                "{} needs the string parameter \"{}\"",
                method.name(),
                method.subject()
            ))),
            (Method::CallTool, Some(name)) => {
                match MetaTool::named(&name, self.config.catalog_mode).filter(|_| viewer.scope.is_none()) {
                    Some(tool) => return Box::pin(tool.run(self, viewer, params)).await,
                    None => self.find_named(viewer, ListKind::Tools, &name).await,
                }
            }
            (Method::GetPrompt, Some(name)) => self.find_named(viewer, ListKind::Prompts, &name).await,
            (_, Some(uri)) => Box::pin(self.find_resource(viewer, ListKind::Resources, &uri)).await,
        };
        if let Ok(target) = &target {
            params.pin(method.subject(), target.name_json.clone());
        }
        Resolved::Call { target, direct: true }
    }

    async fn find_reference(&self, viewer: &Viewer, params: &mut Object) -> Found {
        let mut reference = params.object("ref").unwrap_or_default();
        let (key, target) =
            match (reference.string("type").as_deref(), reference.string("name"), reference.string("uri")) {
                (Some("ref/prompt"), Some(name), _) => {
                    ("name", self.find_named(viewer, ListKind::Prompts, &name).await?)
                }
                (Some("ref/resource"), _, Some(uri)) => {
                    ("uri", self.find_resource(viewer, ListKind::Templates, &uri).await?)
                }
                _ => return Err(invalid("completion/complete needs a \"ref\" to a prompt or a resource")),
            };
        reference.pin(key, target.name_json.clone());
        params.pin("ref", reference.into());
        Ok(target)
    }

    pub(crate) async fn find_named(&self, viewer: &Viewer, kind: ListKind, name: &str) -> Found {
        match self.is_warm().then(|| self.catalog_now(viewer).find(kind, name)).flatten() {
            Some(target) => Ok(target),
            None => Box::pin(self.await_named(viewer, kind, name)).await,
        }
    }

    async fn await_named(&self, viewer: &Viewer, kind: ListKind, name: &str) -> Found {
        let could_have = |pool: &&Arc<Pool>| {
            viewer.scope.is_some()
                || names::could_have(&pool.common.config, &self.config.separator, kind, name)
        };
        let claimants: Vec<_> = self.pools_of(viewer).filter(could_have).collect();
        // The first upstream that could have a name wins it, so only that one can settle it early.
        if let [first, ..] = claimants[..] {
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
        let mut waits: FuturesUnordered<_> =
            claimants.iter().map(|pool| settle(pool, viewer, kind)).collect();
        let mut failure = None;
        while let Some(settled) = waits.next().await {
            if let Some(target) = self.catalog_now(viewer).find(kind, name) {
                return Ok(target);
            }
            failure = failure.or(settled.err());
        }
        let noun = if kind == ListKind::Tools { "tool" } else { "prompt" };
        Err(failure.unwrap_or_else(|| invalid(format_args!("Unknown {noun}: {}", printable(name, 200)))))
    }

    /// `kind` is where the URI itself is looked for first: a completion names a template as it is listed.
    async fn find_resource(&self, viewer: &Viewer, kind: ListKind, uri: &str) -> Found {
        let look_up = |catalog: Arc<Catalog>| {
            let listed = catalog.find(kind, uri).or_else(|| catalog.find(ListKind::Resources, uri));
            let upstream = listed
                .map(|target| Arc::clone(&target.upstream))
                .or_else(|| catalog.upstream_by_template(uri));
            upstream
                .or_else(|| self.linked.upstream_of(&viewer.caller, uri))
                .or_else(|| catalog.upstream_by_default(uri))
        };
        let mut upstream = match self.pools_of(viewer).take(2).collect::<Vec<_>>()[..] {
            [only] => Some(Arc::clone(&only.common.name)),
            _ => look_up(self.catalog(viewer, None).await),
        };
        if upstream.is_none() {
            upstream = look_up(self.catalog(viewer, Some(kind)).await);
        }
        // A URI does not say whose it is, so any upstream that is still on its first start may have it.
        let mut starting: FuturesUnordered<_> = self
            .pools_of(viewer)
            .filter(|pool| upstream.is_none() && !pool.common.is_tried())
            .map(|pool| pool.common.tried())
            .collect();
        while upstream.is_none() && starting.next().await.is_some() {
            upstream = look_up(self.catalog_now(viewer));
        }
        upstream.map(|upstream| Arc::new(Target::new(upstream, uri))).ok_or_else(|| {
            let error = RpcError::new(
                code::RESOURCE_NOT_FOUND,
                format_args!("Resource not found: {}", printable(uri, 200)),
            );
            CallError::Invalid(error.with_data(Object::new().with("uri", uri)))
        })
    }
}

/// Waits until an upstream's list is as current as it can be had.
pub(crate) async fn settle(pool: &Pool, viewer: &Viewer, kind: ListKind) -> Result<(), CallError> {
    let instance = pool.listed_by(&viewer.caller);
    instance.listed().await?;
    instance.freshen(kind, viewer.era).await;
    Ok(())
}
