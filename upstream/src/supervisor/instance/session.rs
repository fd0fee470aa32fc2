//! A caller's own session at a remote upstream.
//!
//! There may be thousands, so one that is idle does nothing. The common instance checks the server's health and lends
//! its connections, and a session has a stream open only while something may come on it that anyone would hear.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join;
use portico_config::Instancing;
use portico_protocol::{CallError, Era};
use tokio::time::sleep;

use super::{Instance, waiting};
use crate::{
    catalog::ByEra,
    mcp::link::{Link, LinkContext, connect_beside},
    transport::TransportError,
};

/// How long every stream stays open after a call, for what the server says just after its result.
const MIN_STREAM_LINGER: Duration = Duration::from_millis(500);
/// How long a stream stays open if few others do, which saves opening it for each call.
const MAX_STREAM_LINGER: Duration = Duration::from_secs(60);

/// Opens a session on the transports, and over the connections, that the common instance has found to work.
pub async fn open(common: &Instance, context: &Arc<LinkContext>) -> Result<ByEra<Arc<Link>>, CallError> {
    let Some(remote) = common.config().remote().filter(|remote| !remote.other_urls.is_empty()).cloned()
    else {
        return open_beside(common, own_links(common).await?, context).await;
    };
    // A URL may have gone down since its last check.
    let mut others = remote.other_urls.len();
    loop {
        let model = match common.pool_state.balancer.links_for_session(remote.balance) {
            Some(links) => links,
            None => own_links(common).await?,
        };
        let outcome = open_beside(common, model.clone(), context).await;
        match outcome
            .as_ref()
            .err()
            .and_then(TransportError::behind)
            .filter(|error| error.shows_outage(false))
        {
            Some(error) if others > 0 => model.iter().for_each(|link| link.close(error.clone())),
            _ => return outcome,
        }
        others -= 1;
    }
}

async fn own_links(common: &Instance) -> Result<ByEra<Arc<Link>>, CallError> {
    waiting::until(common, || Some([common.open_link(Era::Legacy)?, common.open_link(Era::Modern)?])).await
}

async fn open_beside(
    common: &Instance,
    [legacy, modern]: ByEra<Arc<Link>>,
    context: &Arc<LinkContext>,
) -> Result<ByEra<Arc<Link>>, CallError> {
    // The modern era has no sessions, so `auto` leaves its calls to the common instance.
    if Arc::ptr_eq(&legacy, &modern) || common.config().instance == Instancing::Auto {
        let link = connect_beside(&legacy, context).await?;
        return Ok([Arc::clone(&link), link]);
    }
    Ok(try_join(connect_beside(&legacy, context), connect_beside(&modern, context)).await?.into())
}

/// Opens a link's stream if it is closed. A server may ask its questions there, so a call waits for this.
pub async fn listen(session: &Instance, link: &Arc<Link>) {
    if link.listen().await {
        // A change to a list may have gone unheard.
        session.distrust_lists();
    }
}

/// Closes a session's streams whenever nothing needs them, and opens them again when something does.
pub async fn listen_while_needed(session: &Instance, links: &ByEra<Arc<Link>>) {
    loop {
        until_unneeded(session).await;
        let used = session.usage.next_use();
        for link in links {
            link.stop_listening_unless(|| session.usage.is_busy()).await;
        }
        used.await;
        for link in links {
            Box::pin(listen(session, link)).await;
        }
    }
}

async fn until_unneeded(session: &Instance) {
    session.usage.idle_for(MIN_STREAM_LINGER).await;
    if let Ok(_permit) = session.remote_load.lingering_streams.try_acquire() {
        session.usage.idle_for(MAX_STREAM_LINGER).await;
    }
    while has_listening_client(session).await {
        sleep(MAX_STREAM_LINGER).await;
    }
}

async fn has_listening_client(session: &Instance) -> bool {
    let Some((sink, caller)) = session.shared.sink.upgrade().zip(session.role.caller()) else { return false };
    match session.shared.other_replicas() {
        _ if sink.subscriptions.has_stream(&session.name, caller) => true,
        Some(others) => others.has_stream(caller).await,
        None => false,
    }
}
