//! One call as its client sees it, which for a modern client may be several requests.

use futures_util::StreamExt;
use serde_json::{Value, json};

use super::{
    call_log::{CallLog, ClientAction},
    plan::{Plan, RETRY_SUFFIX},
};
use crate::harness::{Client, merged, messages, within};

pub struct Conversation {
    pub plan: Plan,
    id: u64,
    params: Value,
    /// How many requests the client has sent for this call.
    requests_sent: usize,
}

impl Conversation {
    pub fn new(plan: Plan, id: u64) -> Self {
        Self { params: plan.params(), plan, id, requests_sent: 0 }
    }

    /// Answers every question, and returns every response that ends the call.
    pub async fn finish(&mut self, client: &Client, call_log: &CallLog) -> Vec<Value> {
        loop {
            if let Some(responses) = self.send_next_request(client, call_log).await {
                return responses;
            }
        }
    }

    /// Sends the next request. Returns its responses, or `None` if the client must call again with input.
    pub async fn send_next_request(&mut self, client: &Client, call_log: &CallLog) -> Option<Vec<Value>> {
        let request_id = self.plan.tag.clone() + &RETRY_SUFFIX.repeat(self.requests_sent);
        self.requests_sent += 1;
        let responses = self.exchange(client, &request_id, call_log).await;
        let [only] = &responses[..] else { return Some(responses) };
        let Some(asked) = only["result"]["inputRequests"].as_object() else { return Some(responses) };
        for (key, question) in asked {
            call_log.check_recipient(&self.plan, question);
            self.params["inputResponses"] = json!({key: self.answer()});
        }
        self.params["requestState"] = only["result"]["requestState"].clone();
        None
    }

    pub fn record_outcome(self, call_log: &CallLog, action: ClientAction, responses: &[Value]) {
        call_log.record_retries(&self.plan, self.requests_sent.saturating_sub(1));
        call_log.record_outcome(&self.plan, action, self.id, responses);
    }

    fn answer(&self) -> Value {
        json!({"action": "accept", "content": {"name": self.plan.caller}})
    }

    async fn exchange(&self, client: &Client, request_id: &str, call_log: &CallLog) -> Vec<Value> {
        let Self { plan, id, .. } = self;
        let handle = async |message: Value| {
            call_log.check_recipient(plan, &message);
            if message["method"] == "elicitation/create" {
                client.send(json!({"jsonrpc": "2.0", "id": message["id"], "result": self.answer()})).await;
            }
            message["method"].is_null().then_some(message)
        };
        let request = client.profile.request(*id, "tools/call", self.params.clone());
        let endpoint = client.endpoint().with("x-request-id", request_id).mirroring(&request);
        let response = endpoint.post(request).await;
        let mut responses = Vec::new();
        let what = format!("the outcome of {}", plan.tag);
        if response.status() == 202 {
            // On HTTP+SSE a question may belong to any call, so whichever call is waiting answers it.
            let is_next = |message: &Value| match message["method"].is_null() {
                true => message["id"] == *id,
                false => !message["id"].is_null() || message["params"]["progressToken"] == plan.tag,
            };
            while responses.is_empty() {
                responses.extend(handle(client.inbox.take(&what, is_next).await).await);
            }
            return responses;
        }
        // An error that is sent before the request's body is read has no id.
        let is_early = response.status() == 429;
        let mut replies = messages(response);
        let reading = async {
            while let Some(message) = replies.next().await {
                responses.extend(
                    handle(if is_early { merged(message, json!({"id": id})) } else { message }).await,
                );
            }
        };
        within(&what, reading).await;
        responses
    }
}
