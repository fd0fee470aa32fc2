//! Clients that disconnect and leave something behind: calls, a session, a question or a subscription.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::RangeFrom,
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    MODERN, UPSTREAMS,
    call_log::{CallLog, ClientAction},
    conversation::Conversation,
    plan::{self, Plan},
};
use crate::{
    fixture::ServerTransport,
    harness::{Client, Era, Gateway, Profile, Transport},
};

/// How long the gateway keeps a call that waits for its client's answer. No setting shortens it.
const PARKED_CALL_LIFETIME: Duration = Duration::from_secs(600);
/// No answer is sent this close to a parked call's expiry, since it might come too late.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leftover {
    CallOnSse,
    CallInSession,
    QuestionOnSse,
    QuestionOnHttp,
    Subscription,
    Listen,
}

const LEFTOVERS: [Leftover; 6] = [
    Leftover::CallOnSse,
    Leftover::CallInSession,
    Leftover::QuestionOnSse,
    Leftover::QuestionOnHttp,
    Leftover::Subscription,
    Leftover::Listen,
];

#[derive(Default)]
pub struct Disconnects {
    pub left: RefCell<BTreeMap<Leftover, u32>>,
    /// How many subscriptions belong to abandoned sessions, which outlast the run.
    pub lasting_subscriptions: Cell<usize>,
    /// The parked calls that no closing connection will cancel, each with the time when it was parked.
    parked: RefCell<Vec<(Conversation, Instant)>>,
}

impl Disconnects {
    pub fn count(&self, leftover: Leftover) {
        *self.left.borrow_mut().entry(leftover).or_default() += 1;
    }

    /// Begins more calls, and disconnects the client in the middle of them.
    pub async fn disconnect(
        &self,
        client: Client,
        caller: &'static str,
        mut ids: RangeFrom<u64>,
        call_log: &CallLog,
        rng: &mut Rng,
    ) {
        let Profile { transport, .. } = client.profile;
        if client.profile.era() == Era::Modern {
            self.leave_question(&client, caller, ids.next().unwrap(), call_log, rng).await;
            if transport == Transport::Http {
                return;
            }
        }
        let delay = Duration::from_millis(rng.u64(5..40));
        let count = rng.usize(1..4);
        let calls = ids.take(count).map(|id| Conversation::new(Plan::random(caller, rng), id));
        let cut_short = async |mut call: Conversation| {
            if let Ok(Some(responses)) = timeout(delay, call.send_next_request(&client, call_log)).await {
                return call.record_outcome(call_log, ClientAction::Awaited, &responses);
            }
            call.record_outcome(call_log, ClientAction::Abandoned, &[]);
            self.count(if transport == Transport::Sse {
                Leftover::CallOnSse
            } else {
                Leftover::CallInSession
            });
        };
        join_all(calls.map(cut_short)).await;
    }

    async fn leave_question(
        &self,
        client: &Client,
        caller: &'static str,
        id: u64,
        call_log: &CallLog,
        rng: &mut Rng,
    ) {
        // Only these upstreams tie a question to its call, so only they can park calls while several
        // callers are busy.
        let parking = UPSTREAMS.iter().filter(|(_, server_transport, era, _)| {
            *era == Era::Legacy && matches!(server_transport, ServerTransport::Json | ServerTransport::Events)
        });
        let upstream = rng.choice(parking.collect::<Vec<_>>()).unwrap().0;
        let mut call = Conversation::new(Plan::of(caller, upstream, |tag| plan::question(caller, tag)), id);
        match (call.send_next_request(client, call_log).await, client.profile.transport) {
            (Some(responses), _) => call.record_outcome(call_log, ClientAction::Awaited, &responses),
            (None, Transport::Sse) => {
                self.count(Leftover::QuestionOnSse);
                call.record_outcome(call_log, ClientAction::Abandoned, &[]);
            }
            (None, _) => {
                self.count(Leftover::QuestionOnHttp);
                self.parked.borrow_mut().push((call, Instant::now()));
            }
        }
    }

    /// Ends the parked calls. In a long run the early ones expire, and the rest are answered.
    pub async fn finish_parked_calls(&self, gateway: &Gateway, call_log: &CallLog) {
        for (mut call, since) in self.parked.take().into_iter().rev() {
            if since.elapsed() < PARKED_CALL_LIFETIME - EXPIRY_MARGIN {
                let client = gateway.caller(call.plan.caller, MODERN).await;
                let responses = call.finish(&client, call_log).await;
                call.record_outcome(call_log, ClientAction::Awaited, &responses);
            } else {
                sleep_until(since + PARKED_CALL_LIFETIME).await;
                call.record_outcome(call_log, ClientAction::Abandoned, &[]);
            }
        }
    }

    pub fn missing_cases(&self) -> impl Iterator<Item = String> {
        let omitted = LEFTOVERS.into_iter().filter(|leftover| !self.left.borrow().contains_key(leftover));
        omitted.map(|leftover| format!("no client left a {leftover:?} behind"))
    }
}
