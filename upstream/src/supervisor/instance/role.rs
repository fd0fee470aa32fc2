//! Whom an instance serves.

use std::sync::Arc;

use portico_protocol::{Caller, Client};

use super::{Identity, Instance};

pub enum Role {
    /// Every caller. At a remote upstream whose callers have their own sessions, it only reads the lists, checks the
    /// server's health, and takes the calls that need no session.
    Shared,
    /// The only client that the gateway will ever have.
    SoleClient(Caller, Client),
    /// One caller of an upstream that keeps its callers apart.
    Personal {
        caller: Caller,
        /// The gateway's only client, or with `instance: per_caller` the one whose call started it.
        client: Option<Client>,
        /// The upstream's common instance, whose lists it shows for as long as its own are no different.
        common: Arc<Instance>,
        /// Whom it acts as, if the upstream varies by caller.
        identity: Option<Arc<Identity>>,
    },
    /// Nobody: it reads the lists for the callers who have none of their own, and then stops. It is a child, or a
    /// session at an upstream that varies by caller. It never has a link that a call could take.
    Probe,
}

impl Role {
    /// The only caller that it serves.
    pub fn owner(&self) -> Option<&Caller> {
        match self {
            Self::SoleClient(caller, _) | Self::Personal { caller, .. } => Some(caller),
            Self::Shared | Self::Probe => None,
        }
    }

    /// The caller whose own instance it is, where other callers have others.
    pub fn caller(&self) -> Option<&Caller> {
        self.common().and(self.owner())
    }

    /// The client that decides the era and the capabilities offered. Without one, it is fit for any client.
    pub fn client(&self) -> Option<&Client> {
        match self {
            Self::SoleClient(_, client) => Some(client),
            Self::Personal { client, .. } => client.as_ref(),
            Self::Shared | Self::Probe => None,
        }
    }

    /// The upstream's common instance, unless this is that one.
    pub fn common(&self) -> Option<&Arc<Instance>> {
        if let Self::Personal { common, .. } = self { Some(common) } else { None }
    }

    /// Whom it acts as, if it is a caller's own instance at an upstream that varies by caller.
    pub fn identity(&self) -> Option<&Arc<Identity>> {
        if let Self::Personal { identity, .. } = self { identity.as_ref() } else { None }
    }

    /// Whether it is a caller's own session at a remote upstream.
    pub fn is_session(&self) -> bool {
        self.common().is_some_and(|common| common.is_remote)
    }
}
