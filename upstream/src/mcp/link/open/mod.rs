//! Opening the links to an upstream: which transport, and which eras.

mod child;
mod openapi;
mod remote;

use std::{sync::Arc, time::Duration};

use portico_config::{CommandTemplate, Launch, Protocol, UpstreamConfig};
use portico_openapi::Api;
use portico_protocol::{CallError, Era, FailureReason};

pub use self::remote::connect_beside;
use super::{Link, LinkContext};
use crate::{
    folders::FolderKey,
    transport::{BuiltIn, CallerHeaders, Credentials, Endpoint, Transport, TransportError},
};

type Opened = Result<Arc<Link>, CallError>;

/// Whom the upstream is to take the gateway for.
#[derive(Default)]
pub struct ConnectAs {
    pub credentials: Option<Box<dyn Credentials>>,
    pub caller_headers: Option<CallerHeaders>,
    /// A child's command, in place of the configured one that has a caller's values still to be filled in.
    pub command: Option<CommandTemplate>,
    /// A REST API's operations, if they have been read before.
    pub api: Option<Arc<Api>>,
    /// Whether the link is for one of several callers.
    pub is_personal: bool,
}

/// Connects, and returns the link to use for clients of each era. The two are often the same. `url_position` says
/// which of several URLs to use.
pub async fn connect(
    config: &UpstreamConfig,
    folder_key: &FolderKey,
    ConnectAs { credentials, caller_headers, command, api, is_personal }: ConnectAs,
    url_position: usize,
    context: &Arc<LinkContext>,
) -> Result<[Arc<Link>; 2], CallError> {
    let forced_era = match config.protocol {
        Protocol::Auto => None,
        Protocol::Legacy => Some(Era::Legacy),
        Protocol::Modern => Some(Era::Modern),
    };
    match &config.launch {
        Launch::Command(configured) => {
            let command = command.as_ref().unwrap_or(configured);
            child::open(command, folder_key, config.startup_timeout, forced_era, context)
                .await
                .map(for_both_eras)
        }
        Launch::Remote(settings) => {
            let url = settings.urls().nth(url_position).unwrap_or(&settings.url);
            let endpoint = || {
                let LinkContext { connections, message_limit, budget, upstream, .. } = &**context;
                let endpoint = Endpoint::new(
                    settings,
                    url,
                    credentials,
                    Arc::clone(connections),
                    *message_limit,
                    budget,
                );
                endpoint.map(|it| it.with_caller_headers(caller_headers)).map_err(|error| error.at(upstream))
            };
            let Some(openapi) = &settings.openapi else {
                let endpoint = Arc::new(endpoint()?);
                return remote::RemoteOpener { kind: settings.kind, endpoint, context }
                    .open(forced_era)
                    .await;
            };
            let endpoint = (!openapi.uses_first_server).then(endpoint).transpose()?;
            let opener =
                openapi::ApiOpener { remote: settings, document: &openapi.document, endpoint, context };
            let api =
                Box::pin(opener.open(api, is_personal)).await.map_err(|error| error.at(&context.upstream))?;
            open_built_in(BuiltIn::Api(api.into()), context).await.map(for_both_eras)
        }
        Launch::RelayOnly => open_built_in(BuiltIn::Relay, context).await.map(for_both_eras),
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

async fn open_built_in(server: BuiltIn, context: &Arc<LinkContext>) -> Opened {
    remote::shake_hands(Link::new(context, Transport::BuiltIn(server)), Era::Legacy).await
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
