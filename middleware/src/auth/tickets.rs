//! A client that opened `/sse?key=...` posts to the URL that the stream names, with no credential. Rather
//! than repeat the key there, the URL holds a ticket that is good for that stream and dies with it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use portico_protocol::{Caller, Credential, random_id};
use portico_store::{ReplicaError, ReplicaId, Store, Topic};

use super::denial::Denial;

/// Anyone can send a ticket, and must not be able to fill the store with long ones.
const MAX_LENGTH: usize = 64;
/// A ticket, answered by its caller and that caller's entry if it is good.
const HOLDERS: Topic<String, (String, Option<String>)> = Topic::new("ticket");

pub struct Tickets {
    issued: Mutex<HashMap<String, Weak<Credential>>>,
    store: Store,
}

impl Tickets {
    pub fn new(store: &Store) -> Arc<Self> {
        let tickets = Arc::new(Self { issued: Mutex::default(), store: store.clone() });
        if let Some(replicas) = store.replicas() {
            let tickets = Arc::clone(&tickets);
            replicas.serve(&HOLDERS, move |ticket| {
                let caller = tickets.redeem(&ticket).map(|credential| credential.caller.clone());
                stream::iter(caller.map(|caller| (caller.name().into(), caller.entry().map(String::from))))
            });
        }
        tickets
    }

    /// A copy of the credential with a ticket, which is good while someone holds that copy.
    pub fn issue(&self, credential: &Credential) -> Arc<Credential> {
        let ticket = self.store.label(random_id());
        let credential = Arc::new(Credential { ticket: Some(ticket.clone()), ..credential.clone() });
        let mut issued = self.issued.lock();
        if issued.len() == issued.capacity() {
            issued.retain(|_, credential| credential.strong_count() > 0);
        }
        issued.insert(ticket, Arc::downgrade(&credential));
        credential
    }

    pub fn redeem(&self, ticket: &str) -> Option<Arc<Credential>> {
        self.issued.lock().get(ticket)?.upgrade().filter(|credential| credential.is_valid())
    }

    /// The replica that a ticket claims to be from, if that is another.
    pub fn elsewhere(&self, ticket: &str) -> Option<ReplicaId> {
        self.store.replicas()?.remote_owner(ticket).filter(|_| ticket.len() <= MAX_LENGTH)
    }

    /// Asks that replica. `denial` is what the request gets if the ticket is no good.
    pub async fn redeem_at(
        &self,
        home: ReplicaId,
        ticket: String,
        denial: Denial,
    ) -> Result<Arc<Credential>, Denial> {
        let Some(replicas) = self.store.replicas() else { return Err(denial) };
        match replicas.ask(home, &HOLDERS, &ticket).next().await {
            Some(Ok((name, entry))) => {
                Ok(Arc::new(Credential::without_expiry(Caller::with_entry(&name, entry.as_deref()))))
            }
            Some(Err(ReplicaError::Gone)) | None => Err(denial),
            Some(Err(why)) => Err(Denial::Uncheckable(format!("a ticket cannot be checked: {why}"))),
        }
    }
}
