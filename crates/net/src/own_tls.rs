//! TLS with an upstream that has its own authority, or wants a certificate from the gateway.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use portico_config::UpstreamTls;
use portico_runtime::offload;
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use tokio_rustls::TlsConnector;

use crate::{certificate::Certificate, tls, verifier::TrustStore};

/// A PEM file cannot be used. A parser's own error may quote the line that it is about, so only the file is named.
#[derive(Debug, thiserror::Error)]
pub enum PemError {
    /// It cannot be read at all.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, String),
    /// It should hold certificates.
    #[error("{} holds no PEM certificate", .0.display())]
    NoCertificate(PathBuf),
    /// It should hold a key.
    #[error("{} holds no unencrypted PEM private key", .0.display())]
    NoKey(PathBuf),
    /// The key is not that of the certificate.
    #[error("{} does not go with {}", .0.display(), .1.display())]
    Mismatch(PathBuf, PathBuf),
}

fn read(path: &Path) -> Result<Vec<u8>, PemError> {
    fs::read(path).map_err(|error| PemError::Unreadable(path.into(), error.to_string()))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let all: Option<Vec<_>> = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<_, _>>().ok();
    all.filter(|all| !all.is_empty()).ok_or_else(|| PemError::NoCertificate(path.into()))
}

/// Reads a certificate with its intermediates, and its key.
pub fn read_identity(cert_file: &Path, key_file: &Path) -> Result<CertifiedKey, PemError> {
    let chain = read_certificates(cert_file)?;
    let key = PrivateKeyDer::from_pem_slice(&read(key_file)?).ok();
    let key = key.and_then(|key| default_provider().key_provider.load_private_key(key).ok());
    let key = key.ok_or_else(|| PemError::NoKey(key_file.into()))?;
    // rustls's own comparison refuses a certificate of version 1, which `openssl x509 -req` makes.
    let public_key = Certificate::decode(&chain[0]).and_then(|certificate| certificate.public_key());
    if public_key.ok() != key.public_key() {
        return Err(PemError::Mismatch(key_file.into(), cert_file.into()));
    }
    Ok(CertifiedKey::new(chain, key))
}

/// The TLS settings for one origin, which follow the upstream's files as those are renewed.
pub struct RenewingConnector {
    files: UpstreamTls,
    protocols: &'static [&'static str],
    latest: Mutex<Option<(Certificates, TlsConnector)>>,
}

/// The authorities, and the gateway's own chain.
type Certificates = [Option<Vec<CertificateDer<'static>>>; 2];

impl RenewingConnector {
    /// `protocols` are those to offer. Nothing is read yet.
    pub fn new(files: &UpstreamTls, protocols: &'static [&'static str]) -> Arc<Self> {
        Arc::new(Self { files: files.clone(), protocols, latest: Mutex::default() })
    }

    /// The settings for a new connection. They keep their TLS sessions for as long as the certificates stay the same.
    pub async fn current(self: &Arc<Self>) -> Result<TlsConnector, PemError> {
        if self.files.ca_file.is_none() {
            tls::load_trusted_certificates().await;
        }
        if self.files == UpstreamTls::default() {
            return self.renew();
        }
        let this = Arc::clone(self);
        offload(move || this.renew()).await
    }

    fn renew(&self) -> Result<TlsConnector, PemError> {
        let read = read_files(&self.files);
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let (authorities, identity) = match (read, &*latest) {
            (Ok(read), _) => read,
            // The files are replaced one after the other, so a mismatch may be only a moment's.
            (Err(error), Some((_, connector))) => {
                tracing::warn!("keeping the current certificates: {error}");
                return Ok(connector.clone());
            }
            (Err(error), None) => return Err(error),
        };
        let certificates = [authorities.clone(), identity.as_ref().map(|identity| identity.cert.clone())];
        latest.take_if(|(earlier, _)| *earlier != certificates);
        let build =
            || Arc::new(tls::config_with(self.protocols, authorities.map(TrustStore::new), identity)).into();
        Ok(latest.get_or_insert_with(|| (certificates, build())).1.clone())
    }
}

/// Fails if one of an upstream's files cannot be used.
pub fn check_files(files: &UpstreamTls) -> Result<(), PemError> {
    read_files(files).map(drop)
}

fn read_files(
    files: &UpstreamTls,
) -> Result<(Option<Vec<CertificateDer<'static>>>, Option<CertifiedKey>), PemError> {
    let UpstreamTls { ca_file, cert_file, key_file } = files;
    let identity = cert_file.as_ref().zip(key_file.as_ref()).map(|(cert, key)| read_identity(cert, key));
    Ok((ca_file.as_deref().map(read_certificates).transpose()?, identity.transpose()?))
}
