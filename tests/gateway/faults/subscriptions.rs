//! Subscriptions that their clients never end.

use futures_util::{StreamExt, stream::BoxStream};
use serde_json::{Value, json};

use super::{call_log::CallLog, plan::Plan};
use crate::harness::{Client, Era, messages, within};

const ID: u64 = 1 << 20;

pub struct Subscription {
    pub is_granted: bool,
    /// Keeps a modern client's stream open over Streamable HTTP.
    _stream: BoxStream<'static, Value>,
}

/// Which resource to subscribe to.
#[derive(Clone, Copy)]
pub enum Topic {
    /// A resource that no other client wants, so the gateway must free all state for it when this
    /// client leaves.
    Own,
    /// The upstream's one listed resource. It is for abandoned sessions, whose subscriptions outlast the run.
    Common,
}

/// Subscribes or listens, in the way of the client's era.
pub async fn subscribe(client: &Client, plan: &Plan, topic: Topic, call_log: &CallLog) -> Subscription {
    let uri = match topic {
        Topic::Own => format!("{}://items/{}", plan.upstream, plan.tag),
        Topic::Common => format!("{}://readme", plan.upstream),
    };
    let request = match client.profile.era() {
        Era::Legacy => client.profile.request(ID, "resources/subscribe", json!({"uri": uri})),
        Era::Modern => {
            let filter = json!({"toolsListChanged": true, "resourceSubscriptions": [uri]});
            client.profile.request(ID, "subscriptions/listen", json!({"notifications": filter}))
        }
    };
    let response = client.endpoint().with("x-request-id", &plan.tag).mirroring(&request).post(request).await;
    let is_in_inbox = response.status() == 202;
    let mut stream = messages(response);
    let what = format!("the subscription of {}", plan.tag);
    let reply = if is_in_inbox {
        let acknowledges = |message: &Value| message["method"] == "notifications/subscriptions/acknowledged";
        client.inbox.take(&what, |message| message["id"] == ID || acknowledges(message)).await
    } else {
        within(&what, stream.next()).await.expect("a subscription has a reply")
    };
    let is_granted =
        reply["result"].is_object() || reply["params"]["notifications"]["resourceSubscriptions"][0] == uri;
    call_log.record_subscription(plan, is_granted);
    Subscription { is_granted, _stream: stream }
}
