//! Decides when to order, and keeps the served certificate in step with the store.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use humantime::{format_duration, format_rfc3339_seconds};
use metrics::{describe_gauge, gauge};
use portico_config::Acme;
use portico_store::{Result, Store};
use portico_telemetry::Incident;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    AcmeError, Certificate, CurrentCertificate, Failure,
    order::{self, ORDER_TIMEOUT},
    records::Records,
};

const EXPIRY: &str = "portico_certificate_expiry_timestamp_seconds";
const FAILING: &str = "portico_certificate_renewal_failing";

/// The longest sleep. Timers stand still while a machine is suspended, and the store may lose its copy.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// The sleep while another replica orders, or the store is away.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const LEASE_LIFETIME: Duration = ORDER_TIMEOUT.saturating_add(Duration::from_secs(30));
/// A restart may have mended what failed, so it shortens the pause to this. A crash loop still has to wait.
const PAUSE_AFTER_RESTART: Duration = Duration::from_secs(60);
const MAX_CAUSE_BYTES: usize = 1000;

/// Keeps a listener's certificate valid.
pub struct Renewer {
    settings: Acme,
    store: Store,
    records: Records,
    served: Arc<CurrentCertificate>,
    /// The newest that this replica knows of. It is `None` while the placeholder is served.
    certificate: Option<Certificate>,
    failure: Option<Failure>,
    started: SystemTime,
}

impl Renewer {
    /// Begins with the stored certificate, so that the first connection after a restart gets it.
    pub async fn load(settings: &Acme, store: &Store) -> Result<Self, AcmeError> {
        describe_gauge!(EXPIRY, "When the served certificate expires, or 0 while there is none.");
        describe_gauge!(FAILING, "Whether the certificate is due, and the last attempt to get one failed.");
        let mut renewer = Self {
            settings: settings.clone(),
            store: store.clone(),
            records: Records::new(settings, store),
            served: CurrentCertificate::new(Certificate::placeholder(&settings.domain)?.key),
            certificate: None,
            failure: None,
            started: SystemTime::now(),
        };
        // A shared store may come up later, and `run` reports it if it does not.
        let is_store_away = renewer.synchronize().await.is_err();
        renewer.update_metrics(is_store_away);
        Ok(renewer)
    }

    /// What the listener should serve.
    pub fn served(&self) -> Arc<CurrentCertificate> {
        Arc::clone(&self.served)
    }

    /// Orders whenever that is due, until `stop`. It then gives up its lease, so that a successor need not wait.
    pub async fn run(mut self, stop: CancellationToken) {
        let mut was_store_away = false;
        loop {
            let outcome = self.order_if_due(&stop).await;
            if !was_store_away && let Err(error) = &outcome {
                self.report(format_args!(
                    "no certificate can be loaded or ordered without the store: {error}"
                ));
            }
            was_store_away = outcome.is_err();
            self.update_metrics(was_store_away);
            let wait = if was_store_away { Duration::ZERO } else { self.time_to_next_order() };
            if stop.run_until_cancelled(sleep(wait.clamp(POLL_INTERVAL, CHECK_INTERVAL))).await.is_none() {
                return;
            }
        }
    }

    async fn order_if_due(&mut self, stop: &CancellationToken) -> Result<()> {
        self.synchronize().await?;
        if !self.time_to_next_order().is_zero() {
            return Ok(());
        }
        let name = format!("acme {}", self.settings.domain);
        let Some(lease) = self.store.lease(&name, LEASE_LIFETIME).await? else { return Ok(()) };
        let outcome = self.order_under_lease(stop).await;
        outcome.and(lease.release().await)
    }

    async fn order_under_lease(&mut self, stop: &CancellationToken) -> Result<()> {
        // Another replica may have finished an order just before the lease was taken.
        self.synchronize().await?;
        if !self.time_to_next_order().is_zero() {
            return Ok(());
        }
        let Acme { domain, directory, .. } = &self.settings;
        tracing::info!(
            "ordering a certificate for {domain} from {}",
            directory.host_str().unwrap_or_default()
        );
        match stop.run_until_cancelled(order::place(&self.settings, &self.records)).await {
            None => return Ok(()),
            Some(Err(error)) => self.note_failure(&error),
            Some(Ok(certificate)) => {
                self.serve(certificate);
                if self.is_due() {
                    self.note_failure(&AcmeError::AlreadyDue);
                }
            }
        }
        self.synchronize().await
    }

    /// Gives both this replica and the store the newer of their certificates, and of their failures. So neither a write
    /// that fails nor a store that loses its data leads to another order, of which authorities allow few.
    async fn synchronize(&mut self) -> Result<()> {
        let issued = |certificate: &Option<Certificate>| certificate.as_ref().map(|it| it.issued);
        let stored = self.records.certificate.get().await?;
        if let Some(own) = self.certificate.as_ref().filter(|own| Some(own.issued) > issued(&stored)) {
            self.records.certificate.put(own, None).await?;
        } else if let Some(newer) = stored.filter(|stored| Some(stored.issued) > issued(&self.certificate)) {
            self.serve(newer);
        }

        let stored = self.records.failure.get().await?;
        if !self.is_due() {
            self.failure = None;
            return if stored.is_some() { self.records.failure.remove().await } else { Ok(()) };
        }
        match &self.failure {
            Some(own) if stored.as_ref().is_none_or(|stored| stored.time < own.time) => {
                self.records.failure.put(own, None).await?;
            }
            _ => self.failure = stored,
        }
        Ok(())
    }

    fn serve(&mut self, certificate: Certificate) {
        let expires = format_rfc3339_seconds(certificate.expires);
        tracing::info!("serving the certificate for {}, which expires at {expires}", self.settings.domain);
        self.served.replace(Arc::clone(&certificate.key));
        self.certificate = Some(certificate);
    }

    fn note_failure(&mut self, error: &AcmeError) {
        let mut cause = error.to_string();
        cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        let count = self.failure.as_ref().map_or(0, |earlier| earlier.count).saturating_add(1);
        let failure = Failure { count, time: SystemTime::now(), cause };
        self.report(format_args!("{}; trying again in {}", failure.cause, format_duration(failure.pause())));
        self.failure = Some(failure);
    }

    fn report(&self, detail: impl std::fmt::Display) {
        Incident::CertificateFailed.report("", &self.settings.domain, detail);
    }

    fn is_due(&self) -> bool {
        self.certificate.as_ref().is_none_or(|certificate| certificate.renewal_time() <= SystemTime::now())
    }

    fn time_to_next_order(&self) -> Duration {
        let renewal = self.certificate.as_ref().map(Certificate::renewal_time);
        let retry = self.failure.as_ref().map(|failure| match failure.time < self.started {
            true => failure.time + failure.pause().min(PAUSE_AFTER_RESTART),
            false => failure.time + failure.pause(),
        });
        renewal.max(retry).and_then(|time| time.duration_since(SystemTime::now()).ok()).unwrap_or_default()
    }

    fn update_metrics(&self, is_store_away: bool) {
        let expiry =
            self.certificate.as_ref().and_then(|it| it.expires.duration_since(SystemTime::UNIX_EPOCH).ok());
        gauge!(EXPIRY).set(expiry.unwrap_or_default());
        gauge!(FAILING).set(u8::from(self.is_due() && (is_store_away || self.failure.is_some())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_store_that_has_lost_the_certificate_gets_it_back_without_an_order() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::local(folder.path(), None);
        let directory = "https://127.0.0.1:1/dir".parse().unwrap();
        let settings = Acme { email: None, directory, domain: "mcp.example.com".into() };
        let records = Records::new(&settings, &store);
        let certificate = Certificate::placeholder(&settings.domain).unwrap();
        records.certificate.put(&certificate, None).await.unwrap();
        let mut renewer = Renewer::load(&settings, &store).await.unwrap();

        records.certificate.remove().await.unwrap();
        renewer.order_if_due(&CancellationToken::new()).await.unwrap();
        assert_eq!(records.certificate.get().await.unwrap().unwrap().key.cert, certificate.key.cert);
        assert!(renewer.failure.is_none());
    }
}
