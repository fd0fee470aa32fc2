//! Which callers have a stream open at another replica. A caller's session at a remote upstream keeps its own stream
//! open only while somebody listens.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::stream;
use portico_protocol::Caller;
use portico_store::{Replicas, Topic};
use tokio::{sync::Mutex, time::Instant};

use super::Placement;

/// However many sessions want to know, the other replicas are asked no more often than this.
const ANSWER_LIFETIME: Duration = Duration::from_secs(30);

/// Each replica answers with the names of all its callers who have a stream open.
const WHO_LISTENS: Topic<(), Vec<String>> = Topic::new("who-listens");

#[derive(Default)]
pub struct StreamsElsewhere(Mutex<Listening>);

#[derive(Default)]
struct Listening {
    callers: HashSet<String>,
    asked: Option<Instant>,
}

impl StreamsElsewhere {
    pub async fn has(&self, replicas: &Replicas, caller: &Caller) -> bool {
        let mut listening = self.0.lock().await;
        if listening.asked.is_none_or(|asked| asked.elapsed() > ANSWER_LIFETIME) {
            if let Ok(answers) = replicas.broadcast(&WHO_LISTENS, &()).await {
                listening.callers = answers.into_iter().flatten().collect();
            }
            listening.asked = Some(Instant::now());
        }
        listening.callers.contains(caller.name())
    }

    /// Notes a stream that the last answers may not have had.
    pub async fn add(&self, caller: &Caller) {
        let mut listening = self.0.lock().await;
        if listening.asked.is_some_and(|asked| asked.elapsed() <= ANSWER_LIFETIME) {
            listening.callers.insert(caller.name().to_owned());
        }
    }
}

pub fn serve(placement: &Placement) {
    let subscriptions = Arc::clone(&placement.subscriptions);
    placement.replicas.serve(&WHO_LISTENS, move |()| {
        stream::iter([subscriptions.callers_with_streams().iter().map(Caller::to_string).collect()])
    });
}
