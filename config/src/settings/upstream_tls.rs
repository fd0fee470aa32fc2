//! The `tls` key of an upstream.

use std::path::PathBuf;

use super::{Table, declare::declare};
use crate::Result;

declare! {
    /// The PEM files for TLS with one upstream and its relay's target. They are read again for each new connection.
    #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
    pub struct UpstreamTls, read from (table) {
        /// The authorities to trust, in place of the system's.
        ca_file: Option<PathBuf> { shape: Text; read: table.path("ca_file")?; }
        /// The gateway's client certificate, then any intermediates.
        cert_file: Option<PathBuf> { shape: Text; read: table.path("cert_file")?; }
        /// Its private key.
        key_file: Option<PathBuf> { shape: Text; read: table.path("key_file")?; }
    }
}

pub(super) fn read(upstream: &Table<'_>) -> Result<UpstreamTls> {
    let table = upstream.table("tls")?;
    let tls = UpstreamTls::read(&table)?;
    if tls.cert_file.is_some() != tls.key_file.is_some() {
        return Err(table.error("`tls` needs both of `cert_file` and `key_file`, or neither"));
    }
    Ok(tls)
}

/// Keeps the key from children, even while its upstream is switched off.
pub(super) fn hide_key(upstream: &Table<'_>) -> Result<()> {
    let tls = upstream.table("tls")?;
    tls.refuse_unknown(UpstreamTls::KEYS)?;
    upstream.scope.secret_files.borrow_mut().extend(tls.path("key_file").ok().flatten());
    Ok(())
}
