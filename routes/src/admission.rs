//! Admits requests under the gateway's budget, and resolves a call's name to its target on the way.

use std::{pin::pin, sync::Arc};

use futures_util::FutureExt;
use portico_protocol::{CallError, Era, LimitExceeded, Method, Object, RpcError, View};
use portico_runtime::{Budget, CallPermit, Charge};
use portico_upstream::{Resolved, resolve};
use tracing::debug;

use crate::{context::RequestContext, error::reason};

/// What a call holds of the budget, also while it is parked or after its client has left.
pub struct Admission {
    _permit: CallPermit,
    _body: Option<Arc<Charge>>,
}

/// Admits a request, which may be for an upstream.
pub fn admit(context: &RequestContext, upstream: Option<&Arc<str>>) -> Result<Admission, LimitExceeded> {
    admit_to(context, context.gateway.budget.admit(context.caller()), upstream, 0)
}

/// Applies the upstream's share of the budget to a request of this size, after the budget as a whole.
fn admit_to(
    context: &RequestContext,
    mut permit: Result<CallPermit, LimitExceeded>,
    upstream: Option<&Arc<str>>,
    bytes: usize,
) -> Result<Admission, LimitExceeded> {
    let RequestContext { gateway, request_id, .. } = context;
    let caller = context.caller();
    if let Some(upstream) = upstream {
        let has_others = || gateway.current().config.upstreams.len() > 1;
        permit = gateway.budget.admit_to(upstream, caller, permit, bytes, has_others);
    }
    let refused_by = || permit.as_ref().err().map(|exceeded| &*exceeded.holder);
    debug!(%request_id, admitted = permit.is_ok(), refused_by = refused_by(), "checked the budget");
    Ok(Admission { _permit: permit?, _body: context.body_charge.clone() })
}

/// Resolves a call's name and admits it. Only an admitted call may wait for an upstream to start.
///
/// A call that is over the budget is still resolved if that takes no waiting, because it may carry the answer for a
/// parked call, which is admitted already. Any other such call must be refused by the caller of this function.
pub async fn resolve_and_admit(
    context: &RequestContext,
    era: Era,
    method: Method,
    params: &mut Object,
) -> (Result<Admission, LimitExceeded>, Arc<View>, Resolved) {
    let RequestContext { gateway, request_id, .. } = context;
    let lookup = context.lookup(era);
    let permit = gateway.budget.admit(context.caller());
    let resolved = match &permit {
        Ok(_) => resolve(&lookup, method, params).await,
        Err(exceeded) => {
            let refused = unresolved(exceeded.clone().into(), method, params);
            resolve(&lookup, method, params).now_or_never().unwrap_or(refused)
        }
    };
    match &resolved.target {
        // A resource's name is left out, because it is a URI and may hold a secret.
        Ok(target) => {
            debug!(%request_id, upstream = %target.upstream, name = method.listed_kind().map(|_| &*target.name), "resolved the name")
        }
        Err(error) => {
            let forbidden_by_policy = resolved.forbidden.is_some().then_some(true);
            debug!(%request_id, reason = reason(error), forbidden_by_policy, "the name does not resolve")
        }
    }
    let upstream = resolved.target.as_ref().ok().map(|target| &target.upstream);
    let bytes = context.body_charge.as_ref().map_or(0, |_| params.size());
    (admit_to(context, permit, upstream, bytes), lookup.into_view(), resolved)
}

/// Stands for the resolution of a call that failed before its name could be looked up.
pub fn unresolved(error: CallError, method: Method, params: &Object) -> Resolved {
    Resolved::new(Err(error), params.get(method.subject()).cloned())
}

/// Computes a result that the gateway gives itself, such as a list. It counts against `max_calls` only if it has
/// to wait, and is checked against `buffer_limit` only if it is large.
pub async fn within_budget(
    context: &RequestContext,
    era: Era,
    answer: impl Future<Output = Result<Object, RpcError>>,
) -> Result<Object, RpcError> {
    let refused = |exceeded| CallError::Limited(exceeded).into_rpc(era);
    let mut answer = pin!(answer);
    let result = match answer.as_mut().now_or_never() {
        Some(outcome) => outcome?,
        None => {
            let _admission = admit(context, None).map_err(refused)?;
            answer.await?
        }
    };
    if result.size() > Budget::SMALL {
        context.gateway.budget.admit_reply(context.caller()).map_err(refused)?;
    }
    Ok(result)
}

/// Checks that there is room for one more stream that belongs to no session.
pub fn admit_stream(context: &RequestContext) -> Result<(), &'static str> {
    let has_room = context.gateway.subscriptions.has_room_for_listener(context.caller());
    if has_room { Ok(()) } else { Err("Too many streams are open; try again later") }
}
