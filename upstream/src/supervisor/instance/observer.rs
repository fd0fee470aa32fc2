//! What an instance does with the messages from its upstream that belong to no call.

use std::time::Duration;

use futures_util::future::BoxFuture;
use portico_protocol::{Caller, Era, Event, ListKind, Object};
use tokio::time::timeout;

use super::{Instance, Role};
use crate::mcp::link::Observer;

/// How long a client's answer is held back from an upstream that is reading its first lists.
const ANSWER_DELAY: Duration = Duration::from_millis(500);

impl Observer for Instance {
    fn list_changed(&self, kind: ListKind, announced: Option<Era>) {
        self.state.send_modify(|state| {
            let freshness = &mut state.freshness[kind as usize];
            freshness.is_stale = true;
            if let Some(era) = announced.filter(|era| !freshness.announced.contains(era)) {
                freshness.announced.push(era);
                // One announcement covers both resources and templates.
                state.freshness[ListKind::Templates as usize].is_stale |= kind == ListKind::Resources;
            }
        });
    }

    fn resource_updated(&self, era: Era, mut params: Object) {
        self.redactor.content(&mut params);
        self.topics.publish(&self.name, era, params);
    }

    fn before_answer(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            // Servers ask for roots as they start, and lists that were read after the answer could not be saved.
            if matches!(self.role, Role::SoleClient(..)) {
                drop(timeout(ANSWER_DELAY, self.start_ended()).await);
            }
            self.note_use();
        })
    }

    fn offer(&self, caller: &Caller, mut event: Event) -> Option<Event> {
        self.redactor.event(&mut event);
        match self.role.caller().and(self.shared.other_replicas()) {
            Some(others) => others.offer(&self.name, caller, event, self.open_link(Era::Legacy)),
            None => self.shared.sink.upgrade()?.subscriptions.offer(&self.name, caller, event),
        }
    }
}
