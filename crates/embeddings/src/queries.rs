//! Embedding a query while its search waits, and sparing searches the wait while the endpoint is away or slow.

use std::{sync::Arc, time::Duration};

use portico_search::Vector;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use crate::{
    backoff::pause_after,
    client::{Client, PROBE_TEXT},
};

const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// Further searches use words alone.
const MAX_CONCURRENT_QUERIES: usize = 32;
/// A probe outlasts a query, since a server may stop loading its model when the client leaves.
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Queries {
    client: Arc<Client>,
    permits: Semaphore,
    /// A query that fails turns this off, and only a probe turns it on again.
    is_up: watch::Sender<bool>,
    _prober: AbortOnDropHandle<()>,
}

impl Queries {
    pub fn start(client: Arc<Client>) -> Self {
        let is_up = watch::Sender::new(true);
        let _prober =
            AbortOnDropHandle::new(tokio::spawn(probe_while_down(Arc::clone(&client), is_up.clone())));
        Self { client, permits: Semaphore::new(MAX_CONCURRENT_QUERIES), is_up, _prober }
    }

    /// The query's vector, if it can be had in time.
    pub async fn embed(&self, query: &str) -> Option<Vector> {
        if !*self.is_up.borrow() {
            return None;
        }
        let _permit = self.permits.try_acquire().ok()?;
        match self.client.embed(&[query], QUERY_TIMEOUT).await {
            Ok(mut vectors) => return vectors.pop(),
            // One caller's odd query must not take the endpoint from the others.
            Err(error) if error.blames_the_input() => debug!("a query was not embedded: {error}"),
            Err(error) => {
                if self.is_up.send_replace(false) {
                    warn!("search.embeddings: searches use words alone until the endpoint is back: {error}");
                }
            }
        }
        None
    }
}

async fn probe_while_down(client: Arc<Client>, is_up: watch::Sender<bool>) {
    let mut updates = is_up.subscribe();
    while updates.wait_for(|is_up| !is_up).await.is_ok() {
        for failures in 1.. {
            pause_after(failures).await;
            let started = Instant::now();
            if client.embed(&[PROBE_TEXT], PROBE_TIMEOUT).await.is_ok() && started.elapsed() < QUERY_TIMEOUT {
                break;
            }
        }
        is_up.send_replace(true);
        info!("search.embeddings: the endpoint is back");
    }
}
