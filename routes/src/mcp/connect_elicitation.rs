//! Asking a person to connect an account, through a client that declares URL elicitation.
//!
//! The refused call has ended by then, so nothing that waits here holds a slot or an upstream. A legacy client is told
//! when the person has finished. A modern one calls again as soon as they agree to open the link, so that call waits.

use std::{sync::Arc, time::Duration};

use portico_protocol::{
    Answer, Capabilities, Era, Json, Message, Method, Object, Question, QuestionKind, Refusal, RefusalReason,
    Revision, RpcError, code, random_id, server::ClientRequest,
};
use portico_runtime::Charge;
use portico_upstream::credentials::AccountChange;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::timeout,
};
use tracing::debug;

use super::{
    input::{input_request, is_accepted},
    shared::SharedSession,
};
use crate::{connect_link::stored_version, context::RequestContext};

const INPUT_KEY: &str = "connect";
/// How long one request of a modern client waits. Most clients and proxies give up after a minute.
const ROUND_TIMEOUT: Duration = Duration::from_secs(45);
/// How many requests wait in turn before the client gets the link as text. The official SDKs allow at least eight.
const MAX_WAITING_ROUNDS: u8 = 4;

/// The answer that sends a person to a refusal's link, if this client can do that.
pub fn ask(
    context: &RequestContext,
    request: &ClientRequest,
    method: Method,
    refusal: &Refusal,
) -> Option<Answer> {
    let client = &request.client;
    // A completion or a subscription is nothing that a person has asked for, so it opens no dialog.
    let can_ask = method.takes_input()
        && client.capabilities.contains(Capabilities::URL)
        && client.revision >= Revision::V2025_11_25;
    let link =
        refusal.link.as_deref().filter(|_| can_ask && refusal.reason == RefusalReason::NeedsAccount)?;
    debug!(request_id = %context.request_id, upstream = %refusal.upstream, "asking the person to connect an account");
    let params =
        Object::new().with("mode", "url").with("message", refusal.message.as_str()).with("url", link);
    if request.era() == Era::Modern {
        let rejected = stored_version(context, &refusal.upstream);
        let state = Retry { upstream: refusal.upstream.to_string(), rejected, rounds_waited: 0 };
        let requests = Object::new().with(INPUT_KEY, input_request(QuestionKind::Elicitation, params));
        return Some(Ok(state.input_required(context).with("inputRequests", requests)));
    }
    let id = random_id();
    if let Some(wait) = ConnectionWait::begin(context, &refusal.upstream) {
        // The task outlives the request, so it must not keep the charge for the request's body.
        let context = RequestContext { body_charge: None, ..context.clone() };
        tokio::spawn(announce_completion(context, wait, id.clone()));
    }
    let elicitations = Json::array([params.with("elicitationId", id).into()]);
    let data = refusal.data().with("elicitations", elicitations);
    Some(Err(RpcError::new(code::URL_ELICITATION_REQUIRED, refusal).with_data(data)))
}

async fn announce_completion(context: RequestContext, mut wait: ConnectionWait, id: String) {
    let Some(session) = &context.session else { return };
    if !wait.until_connected(&context, Question::ANSWER_TIMEOUT).await {
        return;
    }
    let notice =
        Message::notification("notifications/elicitation/complete", Object::new().with("elicitationId", id));
    match SharedSession::of(&context).filter(|_| !session.listener.has_stream()) {
        Some(shared) => shared.notify_elsewhere(&notice).await,
        None => session.listener.notify(notice),
    }
}

/// The `requestState` of a modern client that was asked to connect. It grants nothing, so it does not expire.
#[derive(Serialize, Deserialize)]
pub struct Retry {
    upstream: String,
    /// The version of what the caller had stored, if the upstream rejected that.
    rejected: Option<u64>,
    rounds_waited: u8,
}

impl Retry {
    fn signed_for(context: &RequestContext) -> [&str; 2] {
        ["connect requestState", context.caller().name()]
    }

    /// The state that a request carries, if it is of this kind.
    pub fn of(context: &RequestContext, request: &ClientRequest) -> Option<Self> {
        let token = request.params.string("requestState").filter(|_| request.era() == Era::Modern)?;
        context.gateway.signer.verify(&Self::signed_for(context), &token)
    }

    fn input_required(&self, context: &RequestContext) -> Object {
        let token = context.gateway.signer.sign(&Self::signed_for(context), self);
        Object::new().with("resultType", "input_required").with("requestState", token)
    }

    /// Waits for the person, and leaves `params` as they were in the first call. Returns the result that has the client
    /// call once more, or `None` if the call is to be made now.
    pub async fn wait(self, context: &RequestContext, params: &mut Object) -> Option<Object> {
        params.take("requestState");
        let answer = params.take_object("inputResponses").object(INPUT_KEY);
        let has_agreed = self.rounds_waited > 0 || answer.as_ref().is_some_and(is_accepted);
        if !has_agreed || self.rounds_waited >= MAX_WAITING_ROUNDS {
            return None;
        }
        let mut wait = ConnectionWait::begin(context, &self.upstream)?;
        debug!(request_id = %context.request_id, upstream = self.upstream, "waiting for the person to connect");
        let is_to_connect = lacks_account(context, &self.upstream).await
            || self.rejected.is_some() && self.rejected == stored_version(context, &self.upstream);
        if !is_to_connect || wait.until_connected(context, ROUND_TIMEOUT).await {
            return None;
        }
        Some(Self { rounds_waited: self.rounds_waited + 1, ..self }.input_required(context))
    }
}

/// Follows one caller's account at one upstream, whichever replica changes it.
struct ConnectionWait {
    upstream: Arc<str>,
    changes: Receiver<AccountChange>,
    _charge: Charge,
}

impl ConnectionWait {
    /// Returns `None` if too many are waiting. The link still works then.
    fn begin(context: &RequestContext, upstream: &str) -> Option<Self> {
        let _charge = context.gateway.waits_for_people.take(context.caller(), 1).ok()?;
        Some(Self { upstream: upstream.into(), changes: context.gateway.accounts.changes(), _charge })
    }

    /// Whether a change completes the account in time, and while the client is still there.
    async fn until_connected(&mut self, context: &RequestContext, limit: Duration) -> bool {
        tokio::select! {
            connected = timeout(limit, self.follow_changes(context)) => connected.unwrap_or(false),
            () = context.stream_end() => false,
        }
    }

    async fn follow_changes(&mut self, context: &RequestContext) -> bool {
        loop {
            let may_concern_it = match self.changes.recv().await {
                Ok(change) => *change.upstream == *self.upstream && change.caller == context.caller().name(),
                Err(RecvError::Lagged(_)) => true,
                Err(RecvError::Closed) => return false,
            };
            if may_concern_it && !lacks_account(context, &self.upstream).await {
                return true;
            }
        }
    }
}

async fn lacks_account(context: &RequestContext, upstream: &str) -> bool {
    let gateway = &context.gateway;
    gateway.accounts.loaded().await;
    let config = &gateway.current().config;
    let upstream = config.upstream(upstream);
    let credentials = upstream.map(|upstream| gateway.accounts.credentials(upstream, context.caller()));
    credentials.is_some_and(|credentials| credentials.is_err_and(|error| error.needs_account()))
}
