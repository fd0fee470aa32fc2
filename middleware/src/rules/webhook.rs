//! `webhook`: an outside service decides. Anything but its clear yes refuses the call.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use portico_config::{CallRule, Config};
use portico_protocol::{Call, CallError, Json, Object, Target, printable, random_id, redact::Redactor};
use portico_webhooks::{PostError, WebhookClient};
use serde::Deserialize;
use tokio::time::Instant;

use super::{decide, fail, quoting, stop, verdict::arguments_of, with_message};

const MAX_REASON_CHARS: usize = 1000;

#[derive(Deserialize)]
struct Answer {
    allow: bool,
    reason: Option<String>,
}

pub struct Webhooks {
    /// By the name of their rule.
    clients: HashMap<String, WebhookClient>,
    redactor: Arc<Redactor>,
}

impl Webhooks {
    pub fn new(config: &Config, redactor: Arc<Redactor>) -> Self {
        let client =
            |rule: &Arc<CallRule>| Some((rule.name.clone(), WebhookClient::new(rule.webhook.clone()?)));
        Self { clients: config.rules.iter().filter_map(client).collect(), redactor }
    }

    /// Succeeds if the rule's service allows the call.
    pub async fn ask(&self, rule: &CallRule, target: &Target, call: &Call) -> Result<(), CallError> {
        let answer = self.answer(rule, question(rule, target, call)).await.map_err(|cause| {
            // The cause may name the service's address, which is the operator's business.
            tracing::warn!(rule = rule.name, "a call was refused, since its rule's webhook failed: {cause}");
            fail(call, target, rule, "the service that it asks gave no usable answer")
        })?;
        if answer.allow {
            decide(call, "allowed");
            return Ok(());
        }
        let text = format!("The service behind the gateway's rule {} does not allow this call.", rule.name);
        let reason =
            answer.reason.map(|it| printable(&self.redactor.text(&it), MAX_REASON_CHARS).to_string());
        Err(quoting(stop(call, target, "denied", with_message(text, rule)), reason))
    }

    async fn answer(&self, rule: &CallRule, question: Bytes) -> Result<Answer, String> {
        let client = self.clients.get(&rule.name).ok_or("a variable in its `url` or `secret` is not set")?;
        let id = random_id();
        let began = Instant::now();
        let body = match client.post(&id, question.clone(), rule.timeout).await {
            // The service may have closed an idle connection just as the request left.
            Err(PostError::Unreachable(_)) => {
                client.post(&id, question, rule.timeout.saturating_sub(began.elapsed())).await
            }
            outcome => outcome,
        };
        let body = body.map_err(|error| error.to_string())?;
        // Serde would also read a struct from an array.
        let answer = serde_json::from_slice(&body).ok().filter(|_| body.trim_ascii_start().starts_with(b"{"));
        answer.ok_or_else(|| r#"its answer is not a JSON object with "allow": true or false"#.into())
    }
}

/// The arguments go as the bytes that the upstream will get.
fn question(rule: &CallRule, target: &Target, call: &Call) -> Bytes {
    let mut caller = Object::new().with("name", call.caller.name());
    call.caller.email().into_iter().for_each(|email| caller.set("email", email));
    let tool = Object::new()
        .with("upstream", &*target.upstream)
        .with("name", target.name.as_str())
        .with("read_only", target.hints.is_read_only)
        .with("destructive", target.hints.is_destructive);
    let question = Object::new()
        .with("rule", rule.name.as_str())
        .with("request_id", call.request_id.as_str())
        .with("caller", caller)
        .with("tool", tool)
        .with("args", arguments_of(call).clone());
    Json::from(question).into()
}
