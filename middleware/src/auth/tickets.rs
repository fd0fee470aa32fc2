//! A client that opened `/sse?key=...` posts to the URL that the stream names, with no credential. Rather
//! than repeat the key there, the URL holds a ticket that is good for that stream and dies with it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use portico_oauth::token::TokenError;
use portico_protocol::{Caller, Credential, random_id};
use portico_store::{ReplicaError, ReplicaId, Store, Topic};

/// Anyone can send a ticket, and must not be able to fill the store with long ones.
const MAX_TICKET_LENGTH: usize = 64;
/// Asks a replica about a ticket. For a good one, it answers with the caller's name and `clients` entry.
const TICKET_TOPIC: Topic<String, (String, Option<String>)> = Topic::new("ticket");

pub struct Tickets {
    issued: Mutex<HashMap<String, Weak<Credential>>>,
    store: Store,
}

impl Tickets {
    pub fn new(store: &Store) -> Arc<Self> {
        let tickets = Arc::new(Self { issued: Mutex::default(), store: store.clone() });
        if let Some(replicas) = store.replicas() {
            let tickets = Arc::clone(&tickets);
            replicas.serve(&TICKET_TOPIC, move |ticket| {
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
    pub fn remote_owner(&self, ticket: &str) -> Option<ReplicaId> {
        self.store.replicas()?.remote_owner(ticket).filter(|_| ticket.len() <= MAX_TICKET_LENGTH)
    }

    /// Redeems a ticket at the replica that issued it.
    pub async fn redeem_at(&self, replica: ReplicaId, ticket: String) -> Result<Option<Caller>, TokenError> {
        let Some(replicas) = self.store.replicas() else { return Ok(None) };
        match replicas.ask(replica, &TICKET_TOPIC, &ticket).next().await {
            Some(Ok((name, entry))) => Ok(Some(Caller::with_entry(&name, entry.as_deref()))),
            Some(Err(ReplicaError::Gone)) | None => Ok(None),
            Some(Err(cause)) => Err(TokenError::uncheckable("a ticket cannot be checked: ", cause)),
        }
    }
}
