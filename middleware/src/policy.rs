//! Refuses a call that its caller's policy forbids, in the very words used for an unknown name.
//!
//! Names are resolved against a catalog that holds only what the caller may use, so this layer should
//! never have to act. It is here so that the policy holds for any way in, however that finds its target.
//!
//! ```
//! use portico_middleware::policy::{Policy, PolicyLayer};
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(PolicyLayer::from(Policy));
//! ```

use std::sync::Arc;

use portico_protocol::{Call, CallError, Json, ListKind, Method};

use crate::{CallFuture, CallLayer, Concern, Inner};

/// Applies [`Policy`].
pub type PolicyLayer = CallLayer<Policy>;

/// Enforces the rules of each call's view, which are the `allow` and `deny` lists of `clients`.
#[derive(Debug)]
pub struct Policy;

impl Concern for Policy {
    fn call(self: &Arc<Self>, mut call: Call, inner: &mut impl Inner) -> CallFuture {
        if let (Some(rules), Ok(target)) = (&call.view.rules, &call.target)
            && !target.is_gateways()
            && !match call.method {
                Method::Relay => rules.allows_relay(&target.upstream),
                Method::CallTool => rules.allows(&target.upstream, Some(&target.name)),
                _ => rules.allows(&target.upstream, None),
            }
        {
            let kind = match call.method {
                Method::CallTool => ListKind::Tools,
                Method::GetPrompt => ListKind::Prompts,
                Method::Complete
                    if call.params.object("ref").is_some_and(|reference| reference.get("name").is_some()) =>
                {
                    ListKind::Prompts
                }
                _ => ListKind::Resources,
            };
            // It goes on as an unknown name would, so that the limits treat the two alike as well.
            call.target = Err(CallError::unknown(
                kind,
                &call.asked_for.as_ref().and_then(Json::string).unwrap_or_default(),
            ));
        }
        inner.call(call)
    }
}

#[cfg(test)]
mod tests {
    use portico_protocol::{Object, Rules, View};
    use tower::{Layer, ServiceExt};

    use super::*;
    use crate::stub;

    async fn verdict(method: Method, name: &str) -> Result<(), String> {
        let rules = Rules { allow: Some(vec!["up/get_*".into()]), deny: Vec::new() };
        verdict_under(Some(rules), method, name).await
    }

    async fn verdict_under(rules: Option<Rules>, method: Method, name: &str) -> Result<(), String> {
        let view = Arc::new(View { rules: rules.map(Arc::new), ..View::default() });
        let call = Call { method, view, asked_for: Some("alias".into()), ..Call::example("up", name) };
        let service =
            PolicyLayer::from(Policy).layer(stub::answering(|call| call.target.map(|_| Object::new())));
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
