//! One call as its client sees it, which for a modern client may be several requests.

use futures_util::StreamExt;
use serde_json::{Value, json};

use super::{
    ledger::{Fate, Ledger},
    plan::{AGAIN, Plan},
};
use crate::harness::{Client, merged, messages, within};

pub struct Conversation {
    pub plan: Plan,
    id: u64,
    params: Value,
    /// How many requests it has sent.
    turns: usize,
}

impl Conversation {
    pub fn new(plan: Plan, id: u64) -> Self {
        Self { params: plan.params(), plan, id, turns: 0 }
    }

    /// Answers all that it is asked, and returns every response that ends the call.
    pub async fn finish(&mut self, client: &Client, ledger: &Ledger) -> Vec<Value> {
        loop {
            if let Some(responses) = self.take_turn(client, ledger).await {
                return responses;
            }
        }
    }

    /// Sends the next request. Returns its responses, or nothing if it is asked to call again with input.
    pub async fn take_turn(&mut self, client: &Client, ledger: &Ledger) -> Option<Vec<Value>> {
        let request_id = self.plan.mark.clone() + &AGAIN.repeat(self.turns);
        self.turns += 1;
        let responses = self.exchange(client, &request_id, ledger).await;
        let [only] = &responses[..] else { return Some(responses) };
        let Some(asked) = only["result"]["inputRequests"].as_object() else { return Some(responses) };
        for (key, question) in asked {
            ledger.overhear(&self.plan, question);
            self.params["inputResponses"] = json!({key: self.answer()});
        }
        self.params["requestState"] = only["result"]["requestState"].clone();
        None
    }

    pub fn settle(self, ledger: &Ledger, fate: Fate, responses: &[Value]) {
        ledger.retried(&self.plan, self.turns.saturating_sub(1));
        ledger.settle(&self.plan, fate, self.id, responses);
    }

    fn answer(&self) -> Value {
        json!({"action": "accept", "content": {"name": self.plan.caller}})
    }

    async fn exchange(&self, client: &Client, request_id: &str, ledger: &Ledger) -> Vec<Value> {
        let Self { plan, id, .. } = self;
        let hear = async |message: Value| {
            ledger.overhear(plan, &message);
            if message["method"] == "elicitation/create" {
                client.send(json!({"jsonrpc": "2.0", "id": message["id"], "result": self.answer()})).await;
            }
            message["method"].is_null().then_some(message)
        };
        let request = client.profile.request(*id, "tools/call", self.params.clone());
        let endpoint = client.endpoint().with("x-request-id", request_id).mirroring(&request);
        let (response, mut responses) = (endpoint.post(request).await, Vec::new());
        let what = format!("the outcome of {}", plan.mark);
        if response.status() == 202 {
            // On this transport a question may be any call's, and whichever is waiting answers it.
            let is_next = |message: &Value| match message["method"].is_null() {
                true => message["id"] == *id,
                false => !message["id"].is_null() || message["params"]["progressToken"] == plan.mark,
            };
            while responses.is_empty() {
                responses.extend(hear(client.inbox.take(&what, is_next).await).await);
            }
            return responses;
        }
        // An error that could not wait for the request's body has no id.
        let (is_early, mut replies) = (response.status() == 429, messages(response));
        let reading = async {
            while let Some(message) = replies.next().await {
                responses
                    .extend(hear(if is_early { merged(message, json!({"id": id})) } else { message }).await);
            }
        };
        within(&what, reading).await;
        responses
    }
}
