//! A client that opened `/sse?key=...` posts to the URL that the stream names, with no credential. Rather
//! than repeat the key there, the URL holds a ticket that is good for that stream and dies with it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use portico_protocol::{Credential, random_id};

#[derive(Default)]
pub struct Tickets(Mutex<HashMap<Vec<u8>, Weak<Credential>>>);

impl Tickets {
    /// A copy of the credential with a ticket, which is good while someone holds that copy.
    pub fn issue(&self, credential: &Credential) -> Arc<Credential> {
        let ticket = random_id();
        let credential = Arc::new(Credential { ticket: Some(ticket.clone()), ..credential.clone() });
        let mut tickets = self.0.lock();
        if tickets.len() == tickets.capacity() {
            tickets.retain(|_, credential| credential.strong_count() > 0);
        }
        tickets.insert(ticket.into_bytes(), Arc::downgrade(&credential));
        credential
    }

    pub fn redeem(&self, ticket: &[u8]) -> Option<Arc<Credential>> {
        self.0.lock().get(ticket)?.upgrade().filter(|credential| credential.holds())
    }
}
