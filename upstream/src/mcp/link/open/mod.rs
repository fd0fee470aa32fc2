//! Opening the links to an upstream: which transport, and which eras.

mod child;
mod remote;

use std::{sync::Arc, time::Duration};

use portico_config::{Launch, Protocol, UpstreamConfig};
use portico_protocol::{CallError, Era, FailureReason};

pub use self::remote::connect_beside;
use super::{Link, LinkContext};
use crate::{
    folders::FolderKey,
    transport::{Credentials, Endpoint, TransportError},
};

type Opened = Result<Arc<Link>, CallError>;

/// Connects, and returns the link to use for clients of each era. The two are often the same.
pub async fn connect(
    config: &UpstreamConfig,
    folder_key: &FolderKey,
    credentials: Option<Box<dyn Credentials>>,
    context: &Arc<LinkContext>,
) -> Result<[Arc<Link>; 2], CallError> {
    let forced_era = match config.protocol {
        Protocol::Auto => None,
        Protocol::Legacy => Some(Era::Legacy),
        Protocol::Modern => Some(Era::Modern),
    };
    match &config.launch {
        Launch::Command(command) => {
            child::open(command, folder_key, config.startup_timeout, forced_era, context)
                .await
                .map(for_both_eras)
        }
        Launch::Remote(settings) => {
            let clients = Arc::clone(&context.http_clients);
            let endpoint =
                Endpoint::new(settings, credentials, clients, context.message_limit, &context.budget);
            let endpoint = Arc::new(endpoint.map_err(|error| error.at(&context.upstream))?);
            remote::RemoteOpener { kind: settings.kind, endpoint, context }.open(forced_era).await
        }
        Launch::Blocked(why) => {
            let error =
                TransportError::unsent(FailureReason::Unavailable, format_args!("cannot start: {why}"));
            Err(error.at(&context.upstream))
        }
    }
}

/// How long a start may take. A Java child has two tries, each with all of `startup_timeout`.
pub fn start_timeout(config: &UpstreamConfig) -> Duration {
    match &config.launch {
        Launch::Command(command) if child::runs_on_java(command) => config.startup_timeout * 2,
        _ => config.startup_timeout,
    }
}

fn for_both_eras(link: Arc<Link>) -> [Arc<Link>; 2] {
    [Arc::clone(&link), link]
}

/// The task that reads a stream which all requests share holds this. However that task ends, even by a panic, the
/// link closes and its requests fail at once, so that the upstream can be started again.
pub(super) struct ReaderGuard(pub Arc<Link>);

impl Drop for ReaderGuard {
    fn drop(&mut self) {
        self.0.closed.cancel();
        self.0.fail_all();
    }
}
