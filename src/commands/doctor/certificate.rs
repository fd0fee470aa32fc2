//! The state of the certificate that `tls.acme` gets. It is read from the store, and the authority is asked nothing.

use std::time::SystemTime;

use humantime::format_rfc3339_seconds;
use portico_acme::{Failure, Status};
use portico_config::{Acme, Config, Tls, Transport};
use portico_store::Store;

use super::Finding;
use crate::render::counted;

/// A line about a certificate that is in order, or else a finding. A store that fails has a finding of its own.
pub async fn check(config: &Config) -> Option<Result<String, Finding>> {
    let (Some(Tls::Acme(settings)), Transport::Http) = (&config.tls, config.transport) else { return None };
    Some(judge(settings, Status::read(settings, &Store::of(config)).await.ok()?))
}

fn judge(Acme { domain, .. }: &Acme, Status { certificate, failure }: Status) -> Result<String, Finding> {
    let is_valid = certificate.as_ref().is_some_and(|certificate| certificate.expires > SystemTime::now());
    let state = match certificate.as_ref().map(|certificate| format_rfc3339_seconds(certificate.expires)) {
        None => format!("{domain} has no certificate yet"),
        Some(time) if is_valid => format!("{domain} has a certificate until {time}"),
        Some(time) => format!("the certificate of {domain} expired at {time}"),
    };
    match (failure, certificate) {
        (Some(Failure { count, time, cause }), _) => {
            let (orders, time) = (counted(count as usize, "order"), format_rfc3339_seconds(time));
            let finding = if is_valid { Finding::new } else { Finding::failure };
            Err(finding("certificate", format!("{state}; {orders} failed, the last at {time}: {cause}")))
        }
        (None, Some(certificate)) if is_valid => Ok(format!(
            "{state}, which is renewed from {}",
            format_rfc3339_seconds(certificate.renewal_time())
        )),
        (None, _) => Err(Finding::new("certificate", format!("{state}; `portico serve` orders one"))),
    }
}
