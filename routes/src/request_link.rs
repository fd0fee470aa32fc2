//! Where a person answers a request for consent. The link carries no authority: the page asks who they are.

use portico_config::request_url;
use portico_protocol::{Refusal, RefusalReason, Via};

use crate::context::RequestContext;

/// Tells a refusal that waits for a person where they can answer, which depends on the way that the call came in.
pub fn add(context: &RequestContext, refusal: &mut Refusal) {
    let Some(id) = refusal.pending.as_ref().map(|pending| &pending.id) else { return };
    let is_own = refusal.reason == RefusalReason::NeedsConfirmation;
    refusal.message += &match context.via {
        Via::Mcp | Via::Sse | Via::Rest | Via::Relay => {
            return refusal.link = context.base_url().map(|base| request_url(&base, id));
        }
        // These processes serve no page.
        Via::Stdio if is_own => {
            format!(" Ask the user to confirm it in a terminal, with `portico approvals {id}`.")
        }
        Via::Command if is_own => format!(" To confirm it, run `portico approvals {id} --approve`."),
        Via::Stdio | Via::Command => {
            format!(" The admin or an approver can answer the request {id} at a running gateway.")
        }
        Via::Admin if is_own => " Confirm it on the Approvals page.".into(),
        Via::Admin => {
            format!(" An approver can answer at /account, and the operator with `portico approvals {id}`.")
        }
    };
}
