//! Refuses a call that its caller's policy forbids, in the same words used for an unknown name.
//!
//! Names are resolved against a catalog that holds only what the caller may use, so that should never be needed. It is
//! here so that the policy holds for any way in, however it finds its target. The layer also holds a caller who may only
//! fetch from a relay to git's fetches.
//!
//! ```
//! use portico_middleware::policy::PolicyLayer;
//! use portico_protocol::{Call, CallError, CallService, Object, Reply, Rules, View};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let router = CallService::new(service_fn(async |call: Call| call.target.map(|_| Reply::Result(Object::new()))));
//! let rules = Rules { allow: None, deny: vec!["github/push".into()] };
//! let view = View { rules: vec![rules.into()], ..View::default() };
//! let call = Call { view: view.into(), ..Call::example("github", "push") };
//!
//! assert!(matches!(PolicyLayer::default().layer(router).oneshot(call).await, Err(CallError::Unknown(_))));
//! # }
//! ```

use std::sync::Arc;

use portico_protocol::{
    Call, CallError, Json, ListKind, Refusal, RefusalReason, RelayAccess, Target, git::GitAction,
};

use crate::{CallFuture, CallLayer, Concern, Inner};

/// Applies [`Policy`].
pub type PolicyLayer = CallLayer<Policy>;

/// Enforces the rules of each call's view, which are the `allow` and `deny` lists of `clients` and `profiles`.
#[derive(Debug, Default)]
pub struct Policy;

impl Concern for Policy {
    fn call(self: &Arc<Self>, mut call: Call, inner: &mut impl Inner) -> CallFuture {
        if is_forbidden(&call) {
            tracing::debug!(request_id = %call.request_id, caller = %call.caller, "the caller's policy forbids the call");
            // It goes on as an unknown name would, so that the limits treat the two alike as well.
            let name = call.asked_for.as_ref().and_then(Json::string).unwrap_or_default();
            let unknown = CallError::unknown(subject_kind(&call), &name);
            refuse(&mut call, unknown);
        } else if let Some(refusal) = refuse_all_but_a_fetch(&call) {
            tracing::debug!(request_id = %call.request_id, caller = %call.caller, "the caller may only fetch");
            refuse(&mut call, refusal.into());
        }
        inner.call(call)
    }
}

fn refuse(call: &mut Call, error: CallError) {
    call.record.note("decision", "forbidden");
    call.target = Err(error);
}

fn is_forbidden(call: &Call) -> bool {
    let Ok(target) = &call.target else { return false };
    let is_allowed = if call.method.is_relayed() {
        relay_access(call, target) != RelayAccess::None
    } else {
        let is_tool = call.method.listed_kind() == Some(ListKind::Tools);
        call.view.allows(&target.upstream, is_tool.then_some(&target.name))
    };
    // A caller who has lost a tool must still be able to have its work stopped.
    !is_allowed && !target.is_gateways() && !call.method.ends_work()
}

fn relay_access(call: &Call, target: &Target) -> RelayAccess {
    let each = call.view.rules.iter().map(|rules| rules.relay_access(&target.upstream));
    each.min().unwrap_or(RelayAccess::Full)
}

/// Such a caller knows of the relay, so it is told why, in words that git shows.
fn refuse_all_but_a_fetch(call: &Call) -> Option<Refusal> {
    let (relayed, target) = call.relayed.as_ref().zip(call.target.as_ref().ok())?;
    let is_fetch = relayed.git.as_ref().is_some_and(|git| git.action == GitAction::Fetch);
    (!is_fetch && relay_access(call, target) == RelayAccess::Fetch).then(|| {
        let message =
            format!("You may fetch from {} with git, but not push or do anything else.", target.upstream);
        Refusal::new(RefusalReason::FetchOnly, &target.upstream, message)
    })
}

/// The kind of thing that a call is about. A completion is about a prompt if its reference has a name.
fn subject_kind(call: &Call) -> ListKind {
    let reference = call.params.object(call.method.subject()).unwrap_or_default();
    let referred = if reference.get("name").is_some() { ListKind::Prompts } else { ListKind::Resources };
    call.method.listed_kind().unwrap_or(referred)
}

#[cfg(test)]
mod tests {
    use portico_protocol::{Method, Object, Rules, View};
    use tower::{Layer, ServiceExt};

    use super::*;
    use crate::common::stub;

    async fn verdict(method: Method, name: &str) -> Result<(), String> {
        let rules = Rules { allow: Some(vec!["up/get_*".into()]), deny: Vec::new() };
        verdict_under(Some(rules), method, name).await
    }

    async fn verdict_under(rules: Option<Rules>, method: Method, name: &str) -> Result<(), String> {
        let view = Arc::new(View { rules: Vec::from_iter(rules.map(Arc::new)), ..View::default() });
        let call = Call { method, view, asked_for: Some("alias".into()), ..Call::example("up", name) };
        let service =
            PolicyLayer::default().layer(stub::answering(|call| call.target.map(|_| Object::new())));
        service.oneshot(call).await.map(drop).map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_forbidden_thing_is_unknown_under_the_name_that_was_used() {
        assert_eq!(verdict(Method::CallTool, "get_issue").await, Ok(()));
        assert_eq!(verdict(Method::CallTool, "push").await.unwrap_err(), "Unknown tool: alias (-32602)");
        assert_eq!(
            verdict(Method::GetPrompt, "get_issue").await.unwrap_err(),
            "Unknown prompt: alias (-32602)"
        );
        assert_eq!(
            verdict(Method::Subscribe, "get_x").await.unwrap_err(),
            "Resource not found: alias (-32002)"
        );
    }

    #[tokio::test]
    async fn a_view_without_rules_allows_everything() {
        assert!(verdict_under(None, Method::CallTool, "push").await.is_ok());
    }

    #[tokio::test]
    async fn a_denied_tool_closes_the_relay_but_not_the_prompts() {
        let rules = Rules { allow: None, deny: vec!["up/push".into()] };
        assert!(verdict_under(Some(rules.clone()), Method::Relay, "").await.is_err());
        assert!(verdict_under(Some(rules), Method::GetPrompt, "push").await.is_ok());
    }
}
