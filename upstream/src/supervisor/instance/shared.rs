//! What the supervisor gives to every instance.

use std::sync::{Arc, OnceLock, Weak};

use portico_protocol::redact::Redactor;
use portico_runtime::Budget;
use portico_sandbox::Launcher;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    catalog::ResourceOwners,
    credentials::Accounts,
    notify::OtherReplicas,
    pins::Monitor,
    supervisor::{Sink, list_store::ListStore},
};

/// What all the instances of one supervisor have in common.
pub struct Shared {
    pub budget: Budget,
    pub redactor: Arc<Redactor>,
    pub accounts: Arc<Accounts>,
    pub launcher: Arc<Launcher>,
    pub resource_owners: Arc<ResourceOwners>,
    /// Only a gateway that serves has one.
    pub list_store: OnceLock<Arc<ListStore>>,
    /// Likewise.
    pub pin_monitor: OnceLock<Arc<Monitor>>,
    /// This is weak because the sink's catalogs lead back to the instances.
    pub sink: Weak<Sink>,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
}

impl Shared {
    pub fn other_replicas(&self) -> Option<Arc<dyn OtherReplicas>> {
        self.sink.upgrade()?.subscriptions.other_replicas.get().cloned()
    }
}
