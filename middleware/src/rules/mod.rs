//! Applies `rules` to tool calls. The first rule that matches lets the call go on, refuses it, or asks a person or a
//! service. The journal is told the `rule`, the `decision` and any `approver`.
//!
//! ```
//! use portico_approvals::Approvals;
//! use portico_config::{Process, Sources};
//! use portico_middleware::rules::RulesLayer;
//! use portico_protocol::{Call, CallError, CallService, Json, Object, Reply};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! # let folder = tempfile::tempdir().unwrap();
//! let yaml = "rules: [{name: refunds, when: args.amount > 100, action: deny}]";
//! # std::fs::write(folder.path().join("portico.yaml"), yaml).unwrap();
//! # let process = Process { working_dir: folder.path().into(), state_dir: Some(folder.path().into()), ..Process::default() };
//! # let config = portico_config::load(&Sources::new(process)).unwrap().config;
//! # let approvals = Approvals::new(portico_store::Store::of(&config));
//! let upstream = CallService::new(service_fn(async |_| Ok(Reply::Result(Object::new()))));
//! let service = RulesLayer::new(&config, approvals, Default::default()).layer(upstream);
//! let mut call = Call::example("billing", "refund");
//! call.params.set("arguments", Json::literal(r#"{"amount": 250}"#));
//!
//! assert!(matches!(service.oneshot(call.clone()).await, Err(CallError::Refused(_))));
//! assert_eq!(call.record.notes()["rule"], "refunds");
//! # }
//! ```

mod people;
mod verdict;
mod webhook;

use std::sync::Arc;

use portico_approvals::Approvals;
use portico_config::{Action, CallRule, Config};
use portico_protocol::{Call, CallError, Refusal, RefusalReason, Reply, Target, redact::Redactor};
use portico_runtime::offload;
use tower::ServiceExt;

pub use self::verdict::{Obstacle, RuleBook, Verdict};
use self::{people::People, webhook::Webhooks};
use crate::{CallFuture, CallLayer, Concern, Inner, common::layer::ended};

/// Larger arguments are read and judged off the runtime, where they hold up no other call.
const LARGE_ARGUMENT_BYTES: usize = 32 << 10;

/// Applies [`CallRules`].
pub type RulesLayer = CallLayer<CallRules>;

/// The rules of one configuration, and the means to ask those whom they name.
pub struct CallRules {
    book: RuleBook,
    people: People,
    webhooks: Webhooks,
}

impl RulesLayer {
    /// A layer that applies this configuration's `rules`. The redactor is for the reasons that webhooks give.
    pub fn new(config: &Config, approvals: Approvals, redactor: Arc<Redactor>) -> Self {
        let people = People::new(config, approvals);
        CallRules { book: RuleBook::new(config), people, webhooks: Webhooks::new(config, redactor) }.into()
    }
}

impl Concern for CallRules {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        if !self.book.has_rule_for(&call) {
            return inner.call(call);
        }
        if call.params.size() <= LARGE_ARGUMENT_BYTES {
            return self.apply(self.book.judge(&call), call, inner);
        }
        let rules = Arc::clone(self);
        let mut inner = inner.clone();
        Box::pin(async move {
            let judge = Arc::clone(&rules);
            let (verdict, call) = offload(move || (judge.book.judge(&call), call)).await;
            let inner = inner.ready().await?;
            rules.apply(verdict, call, inner).await
        })
    }
}

impl CallRules {
    fn apply(self: &Arc<Self>, verdict: Verdict, call: Call, inner: &mut impl Inner) -> CallFuture {
        let (Ok(target), Some(rule)) = (&call.target, verdict.rule()) else {
            tracing::debug!(request_id = %call.request_id, "no rule matches the call");
            return inner.call(call);
        };
        call.record.note("rule", rule.name.as_str());
        if let Verdict::Failed(_, why) = &verdict {
            return ended(Err(quoting(fail(&call, target, rule, &why.clause), why.quotation.clone())));
        }
        match rule.action {
            Action::Allow => {
                decide(&call, "allowed");
                inner.call(call)
            }
            Action::Deny => {
                let why = format!("The gateway's rule {} does not allow this call.", rule.name);
                ended(Err(stop(&call, target, "denied", with_message(why, rule))))
            }
            Action::Confirm | Action::Approve | Action::Webhook => {
                Box::pin(Arc::clone(self).ask(Arc::clone(rule), Arc::clone(target), call, inner.clone()))
            }
        }
    }

    async fn ask(
        self: Arc<Self>,
        rule: Arc<CallRule>,
        target: Arc<Target>,
        call: Call,
        inner: impl Inner,
    ) -> Result<Reply, CallError> {
        if rule.action == Action::Webhook {
            self.webhooks.ask(&rule, &target, &call).await?;
            return inner.oneshot(call).await;
        }
        let consent = self.people.ask(&rule, &target, &call).await?;
        let record = call.record.clone();
        let reply = inner.oneshot(Call { is_single_use: true, ..call }).await;
        if !matches!(reply, Ok(Reply::Stream(_))) && !record.was_sent() {
            self.people.give_back(consent).await;
        }
        reply
    }
}

/// Records what has become of a call that a rule matched.
fn decide(call: &Call, decision: &'static str) {
    tracing::debug!(request_id = %call.request_id, decision, "a rule has decided on the call");
    call.record.note("decision", decision);
}

fn stop(call: &Call, target: &Target, decision: &'static str, text: String) -> CallError {
    decide(call, decision);
    Refusal::new(RefusalReason::Rule, &target.upstream, text).into()
}

/// Refuses a call because its rule could not be applied. `why` is a clause, such as "the store is down".
fn fail(call: &Call, target: &Target, rule: &CallRule, why: impl std::fmt::Display) -> CallError {
    let text = format!(
        "This call was not made, because the gateway's rule {} could not be applied: {why}.",
        rule.name
    );
    stop(call, target, "failed", with_message(text, rule))
}

/// Adds words to a refusal that only the caller is told.
fn quoting(mut error: CallError, quotation: Option<String>) -> CallError {
    if let CallError::Refused(refusal) = &mut error {
        refusal.quotation = quotation;
    }
    error
}

fn with_message(text: String, rule: &CallRule) -> String {
    rule.message.iter().fold(text, |text, message| text + " " + message)
}
