//! Subscriptions that their clients never end.

use futures_util::{StreamExt, stream::BoxStream};
use serde_json::{Value, json};

use super::{ledger::Ledger, plan::Plan};
use crate::harness::{Client, Era, messages, within};

const ID: u64 = 1 << 20;

pub struct Subscription {
    pub is_granted: bool,
    /// What a modern client listens to over Streamable HTTP.
    _stream: BoxStream<'static, Value>,
}

/// Which resource to subscribe to.
#[derive(Clone, Copy)]
pub enum Topic {
    /// One that nobody else wants, so that all that the gateway holds for it must go with this client.
    Own,
    /// The upstream's one listed resource. It is for abandoned sessions, whose subscriptions outlast the run.
    Common,
}

/// Subscribes or listens, in the way of the client's era.
pub async fn subscribe(client: &Client, plan: &Plan, topic: Topic, ledger: &Ledger) -> Subscription {
    let uri = match topic {
        Topic::Own => format!("{}://items/{}", plan.upstream, plan.mark),
        Topic::Common => format!("{}://readme", plan.upstream),
    };
    let request = match client.profile.era() {
        Era::Legacy => client.profile.request(ID, "resources/subscribe", json!({"uri": uri})),
        Era::Modern => {
            let filter = json!({"toolsListChanged": true, "resourceSubscriptions": [uri]});
            client.profile.request(ID, "subscriptions/listen", json!({"notifications": filter}))
        }
    };
    let response = client.endpoint().with("x-request-id", &plan.mark).mirroring(&request).post(request).await;
    let (is_in_inbox, mut stream) = (response.status() == 202, messages(response));
    let what = format!("the subscription of {}", plan.mark);
    let reply = if is_in_inbox {
        let acknowledges = |message: &Value| message["method"] == "notifications/subscriptions/acknowledged";
        client.inbox.take(&what, |message| message["id"] == ID || acknowledges(message)).await
    } else {
        within(&what, stream.next()).await.expect("a subscription has a reply")
    };
    let is_granted =
        reply["result"].is_object() || reply["params"]["notifications"]["resourceSubscriptions"][0] == uri;
    ledger.subscribed(plan, is_granted);
    Subscription { is_granted, _stream: stream }
}
