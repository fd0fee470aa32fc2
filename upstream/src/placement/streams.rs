//! Which callers have a stream open at another replica. A caller's session at a remote upstream keeps its own stream
//! open only while somebody listens.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::stream;
use portico_protocol::Caller;
use portico_store::{Replicas, Topic};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::Placement;

/// How long a caller who had a stream is taken to have it still.
const ANSWER_LIFETIME: Duration = Duration::from_secs(30);
/// One broadcast serves all the sessions that want to know within this time.
const ASKING_DELAY: Duration = Duration::from_secs(1);

/// Each replica answers with the names of all its callers who have a stream open.
const WHO_LISTENS: Topic<(), Vec<String>> = Topic::new("who-listens");

#[derive(Default)]
pub struct StreamsElsewhere(Mutex<Listening>);

#[derive(Default)]
struct Listening {
    callers: HashSet<String>,
    asked: Option<Instant>,
}

impl Listening {
    fn is_fresh(&self) -> bool {
        self.asked.is_some_and(|asked| asked.elapsed() <= ANSWER_LIFETIME)
    }

    fn has(&self, caller: &Caller) -> bool {
        self.is_fresh() && self.callers.contains(caller.name())
    }
}

impl StreamsElsewhere {
    /// An earlier "no" does not count. A client usually opens its stream before its first call, when there is no
    /// instance to tell.
    pub async fn has(&self, replicas: &Replicas, caller: &Caller) -> bool {
        let began = Instant::now();
        if self.0.lock().await.has(caller) {
            return true;
        }
        sleep(ASKING_DELAY).await;
        let mut listening = self.0.lock().await;
        if listening.asked.is_none_or(|asked| asked < began) {
            listening.asked = Some(Instant::now());
            if let Ok(answers) = replicas.broadcast(&WHO_LISTENS, &()).await {
                listening.callers = answers.into_iter().flatten().collect();
            }
        }
        listening.has(caller)
    }

    /// Notes a stream that the last answers may not have had.
    pub async fn add(&self, caller: &Caller) {
        let mut listening = self.0.lock().await;
        if listening.is_fresh() {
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
