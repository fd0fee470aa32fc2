//! Resource subscriptions, which outlast the instance that they were made at.
//!
//! An instance is replaced when a reload admits a second caller, for example, or when its replica stops.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use portico_config::Access;
use portico_protocol::{Call, CallError, Json, Method, Object, Reply, RpcError, Target};
use portico_telemetry::Incident;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Destinations;
use crate::{notify::Listener, placement::Destination, supervisor::Subscription};

/// A subscription keeps its URI long after its call has ended, so the URI's length is bounded.
const MAX_URI_BYTES: usize = 8192;
/// The wait before a subscription is made again. It doubles after each failure, which comes to about a minute.
const FIRST_RENEWAL_DELAY: Duration = Duration::from_millis(100);
const MAX_RENEWALS: u32 = 9;

/// Delivers a subscription's updates, and resolves once its instance has ended or cannot be reached.
type Delivery = BoxFuture<'static, ()>;

pub async fn subscribe(destinations: Arc<Destinations>, call: Call) -> Result<Reply, CallError> {
    let target = call.target.clone()?;
    let listener = call.listener.and_then(|id| destinations.subscriptions.listener(id)).ok_or_else(|| {
        CallError::Invalid(RpcError::invalid_request("Subscribing needs a session, for the updates to go to"))
    })?;
    if target.name.len() > MAX_URI_BYTES {
        return Err(CallError::invalid_params(format_args!(
            "A URI to subscribe to may have {MAX_URI_BYTES} bytes at most"
        )));
    }
    let uri = call.asked_for.as_ref().and_then(Json::string).map_or(target.name.clone(), String::from);
    if !listener.is_subscribed(&uri) {
        let access = Arc::clone(&destinations.supervisor.config().access);
        let delivery = open(&destinations, &listener, &call).await?;
        let call = call.detached();
        let renewer = Renewer { destinations, listener: Arc::downgrade(&listener), call, target, access };
        let task = AbortOnDropHandle::new(tokio::spawn(renewer.run(delivery, uri.clone())));
        listener.keep_subscription(&uri, Box::new(task)).map_err(CallError::Invalid)?;
    }
    Ok(Reply::Result(Object::new()))
}

async fn open(
    destinations: &Destinations,
    listener: &Arc<Listener>,
    call: &Call,
) -> Result<Delivery, CallError> {
    match destinations.reach(call).await? {
        Destination::Here(lease) => {
            let ended = lease.instance_ended();
            let subscription = Subscription::open(lease, listener, call).await?;
            Ok(ended.map(|()| drop(subscription)).boxed())
        }
        Destination::Elsewhere(passed) => passed.updates_for(listener),
    }
}

/// Makes a subscription again whenever its instance has gone.
struct Renewer {
    destinations: Arc<Destinations>,
    listener: Weak<Listener>,
    call: Call,
    target: Arc<Target>,
    /// The settings that admitted the caller. The rest of that configuration is not kept past a reload.
    access: Arc<Access>,
}

impl Renewer {
    async fn run(self, first: Delivery, uri: String) {
        first.await;
        while let Some(delivery) = Box::pin(self.renew()).await {
            delivery.await;
        }
        self.listener.upgrade().inspect(|listener| listener.unsubscribe(&uri));
    }

    async fn renew(&self) -> Option<Delivery> {
        tracing::debug!(request_id = %self.call.request_id, "subscribing again, since the instance has gone");
        for failures in 0..MAX_RENEWALS {
            sleep(FIRST_RENEWAL_DELAY * (1 << failures)).await;
            let listener = self.listener.upgrade().filter(|_| self.is_wanted())?;
            let opening = open(&self.destinations, &listener, &self.call);
            if let Ok(Ok(delivery)) = timeout(self.target.settings.call_timeout, opening).await {
                return Some(delivery);
            }
        }
        let detail = "a subscription could not be made again after its instance had gone";
        Incident::NotificationDropped.report(&self.target.upstream, Method::Subscribe.name(), detail);
        None
    }

    fn is_wanted(&self) -> bool {
        let Destinations { supervisor, placement, catalogs, .. } = &*self.destinations;
        let config = supervisor.config();
        // The client of a replica that is stopping is subscribed again where it opens its next stream.
        placement.as_ref().is_none_or(|placement| !placement.is_leaving())
            && config.upstream(&self.target.upstream).is_some()
            && catalogs.scope(&self.call.caller, &self.target.upstream).is_some()
            && !config.access.dropped_since(&self.access)(&self.call.caller)
    }
}
