//! Answers the authority's connection, whichever replica placed the order.

use std::{sync::Arc, time::Duration};

use portico_config::Acme;
use portico_store::Store;
use rustls::sign::CertifiedKey;
use tokio::{sync::Mutex, time::timeout};

use crate::{
    Certificate,
    records::{Record, Records},
};

/// The protocol that the authority's connection offers.
pub const ALPN: &[u8] = b"acme-tls/1";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Finds the certificate for a connection that offers [`ALPN`].
pub struct Responder {
    domain: String,
    /// Anyone can open such connections, so they read the store one at a time.
    challenge: Mutex<Record<Certificate>>,
}

impl Responder {
    /// A responder for the orders of every gateway that has this store.
    pub fn new(settings: &Acme, store: &Store) -> Self {
        Self {
            domain: settings.domain.clone(),
            challenge: Mutex::new(Records::new(settings, store).challenge),
        }
    }

    /// The answer to the challenge for this name, if an order is waiting for one.
    pub async fn answer(&self, server_name: &str) -> Option<Arc<CertifiedKey>> {
        if !server_name.eq_ignore_ascii_case(&self.domain) {
            return None;
        }
        let lookup = async { self.challenge.lock().await.get().await };
        Some(timeout(LOOKUP_TIMEOUT, lookup).await.ok()?.ok()??.key)
    }
}
