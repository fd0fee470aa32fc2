//! Clients that vanish and leave something behind: calls, a session, a question or a subscription.

use std::{cell::RefCell, collections::BTreeMap, ops::RangeFrom, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    UPSTREAMS,
    conversation::Conversation,
    ledger::{Fate, Ledger},
    plan::{self, Plan},
};
use crate::{
    fixture::Wire,
    harness::{Client, Era, Gateway, Profile, Transport},
};

/// How long the gateway keeps a parked call. No setting shortens it.
const PATIENCE: Duration = Duration::from_secs(600);
/// An answer is not sent this close to the end, where it might come too late.
const MARGIN: Duration = Duration::from_secs(30);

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
pub struct Departures {
    pub left: RefCell<BTreeMap<Leftover, u32>>,
    /// Calls that are parked with no connection whose end would cancel them, and since when.
    parked: RefCell<Vec<(Conversation, Instant)>>,
}

impl Departures {
    pub fn count(&self, leftover: Leftover) {
        *self.left.borrow_mut().entry(leftover).or_default() += 1;
    }

    /// Begins something more, and hangs up on it.
    pub async fn vanish(
        &self,
        client: Client,
        caller: &'static str,
        mut ids: RangeFrom<u64>,
        ledger: &Ledger,
        rng: &mut Rng,
    ) {
        let Profile { transport, .. } = client.profile;
        if client.profile.era() == Era::Modern {
            self.leave_question(&client, caller, ids.next().unwrap(), ledger, rng).await;
            if transport == Transport::Http {
                return;
            }
        }
        let (moment, count) = (Duration::from_millis(rng.u64(5..40)), rng.usize(1..4));
        let calls = ids.take(count).map(|id| Conversation::new(Plan::draw(caller, rng), id));
        let cut_short = async |mut call: Conversation| {
            if let Ok(Some(responses)) = timeout(moment, call.take_turn(&client, ledger)).await {
                return call.settle(ledger, Fate::Awaited, &responses);
            }
            call.settle(ledger, Fate::Abandoned, &[]);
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
        ledger: &Ledger,
        rng: &mut Rng,
    ) {
        // Only these say whose a question is, so only their calls are parked while several callers are busy.
        let parking = UPSTREAMS
            .iter()
            .filter(|(_, wire, era, _)| *era == Era::Legacy && matches!(wire, Wire::Json | Wire::Events));
        let upstream = rng.choice(parking.collect::<Vec<_>>()).unwrap().0;
        let mut call = Conversation::new(Plan::of(caller, upstream, |mark| plan::question(caller, mark)), id);
        match (call.take_turn(client, ledger).await, client.profile.transport) {
            (Some(responses), _) => call.settle(ledger, Fate::Awaited, &responses),
            (None, Transport::Sse) => {
                self.count(Leftover::QuestionOnSse);
                call.settle(ledger, Fate::Abandoned, &[]);
            }
            (None, _) => {
                self.count(Leftover::QuestionOnHttp);
                self.parked.borrow_mut().push((call, Instant::now()));
            }
        }
    }

    /// Ends the parked calls. In a long run the early ones expire, and the rest get their answers at last.
    pub async fn clear_up(&self, gateway: &Gateway, ledger: &Ledger) {
        for (mut call, since) in self.parked.take().into_iter().rev() {
            if since.elapsed() < PATIENCE - MARGIN {
                let client = gateway.caller(call.plan.caller, Profile::MODERN).await;
                let responses = call.finish(&client, ledger).await;
                call.settle(ledger, Fate::Awaited, &responses);
            } else {
                sleep_until(since + PATIENCE).await;
                call.settle(ledger, Fate::Abandoned, &[]);
            }
        }
    }

    pub fn omissions(&self) -> impl Iterator<Item = String> {
        let omitted = LEFTOVERS.into_iter().filter(|leftover| !self.left.borrow().contains_key(leftover));
        omitted.map(|leftover| format!("no client left a {leftover:?} behind"))
    }
}
