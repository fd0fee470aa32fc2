//! `confirm` and `approve`. The call is refused until its request has a yes, so it holds nothing while a person thinks.

use portico_approvals::{ApprovalError, Approvals, Kind, ProposedCall, Request, Standing};
use portico_config::{Action, CallRule, Config, request_url};
use portico_protocol::{Call, CallError, PendingRequest, Refusal, RefusalReason, Target};
use portico_telemetry::Incident;

use super::{decide, fail, stop, verdict::arguments_of, with_message};

/// A yes that a call has taken, with its arguments as they were shown.
pub struct Consent(Request, String);

pub struct People {
    approvals: Approvals,
    /// `public_url`, for the link in an event.
    base_url: Option<String>,
}

impl People {
    pub fn new(config: &Config, approvals: Approvals) -> Self {
        Self { approvals, base_url: config.public_url.as_ref().map(ToString::to_string) }
    }

    /// Takes the yes that a person has given to this call. Without one, the error says what is needed.
    pub async fn ask(&self, rule: &CallRule, target: &Target, call: &Call) -> Result<Consent, CallError> {
        let proposed = ProposedCall {
            caller: call.caller.clone(),
            via: call.via,
            upstream: target.upstream.to_string(),
            tool: target.name.clone(),
            arguments: arguments_of(call).clone(),
            rule: rule.name.clone(),
            message: rule.message.clone(),
            kind: if rule.action == Action::Confirm { Kind::Confirmation } else { Kind::Approval },
            lifetime: rule.expires_in,
        };
        let (standing, arguments) = self.approvals.present(&proposed).await.map_err(|error| match error {
            ApprovalError::Store(cause) => {
                tracing::warn!(rule = rule.name, "a call that needs a person was refused: {cause}");
                fail(call, target, rule, "the gateway cannot reach its state")
            }
            error => fail(call, target, rule, error),
        })?;
        match standing {
            Standing::Granted(request) => {
                note_answer(call, &request);
                decide(call, request.state());
                Ok(Consent(request, arguments))
            }
            Standing::Declined(request) => {
                note_answer(call, &request);
                let text = match request.kind {
                    Kind::Confirmation => "The user did not confirm this call, so it was not made.",
                    Kind::Approval => "This call was not approved, so it was not made.",
                };
                Err(stop(
                    call,
                    target,
                    request.state(),
                    format!("{text} Do not try it again unless the user asks."),
                ))
            }
            Standing::Asked(request) => {
                self.announce(&request);
                Err(hold(call, target, rule, &request, &arguments))
            }
            Standing::Waiting(request) => Err(hold(call, target, rule, &request, &arguments)),
        }
    }

    /// Lets a call that never reached its upstream be made again, without asking the person a second time.
    pub async fn give_back(&self, Consent(request, arguments): Consent) {
        if let Err(error) = self.approvals.give_back(request, arguments).await {
            tracing::warn!("a call that was not made has used up its yes: {error}");
        }
    }

    /// Approvers have no other way to hear of a request. The person who is to confirm one is in the conversation.
    fn announce(&self, Request { id, kind, caller, upstream, tool, rule, .. }: &Request) {
        if *kind == Kind::Approval {
            let link =
                self.base_url.as_ref().map(|base| format!(": {}", request_url(base, id))).unwrap_or_default();
            let detail =
                format_args!("a call of {caller} needs approval under the rule {rule} (request {id}){link}");
            Incident::ApprovalRequested.report(upstream, tool, detail);
        }
    }
}

fn note_answer(call: &Call, request: &Request) {
    call.record.note("request", request.id.as_str());
    request.answer.iter().for_each(|answer| call.record.note("approver", answer.by.as_str()));
}

/// The refusal of a call whose request has no answer yet. The client edge adds the way to give one.
fn hold(call: &Call, target: &Target, rule: &CallRule, request: &Request, arguments: &str) -> CallError {
    let (reason, who) = match request.kind {
        Kind::Confirmation => (RefusalReason::NeedsConfirmation, "the user has to confirm it"),
        Kind::Approval => (RefusalReason::NeedsApproval, "another person has to approve it"),
    };
    call.record.note("request", request.id.as_str());
    decide(call, reason.name());
    let text = format!(
        "This call was not made yet, because {who}. Once they have, make it again with the same arguments."
    );
    let question =
        with_message(format!("Allow this call of {}?", request.tool_path()), rule) + "\n\n" + arguments;
    let pending = Some(PendingRequest { id: request.id.clone(), question });
    Refusal { pending, ..Refusal::new(reason, &target.upstream, with_message(text, rule)) }.into()
}
