//! The listener's certificate, picked up again when its files change.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use portico_config::Tls;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

/// The files' contents are compared rather than their times, since Kubernetes renews a secret by swapping a link.
const RENEWAL_CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug)]
struct CurrentCertificate(ArcSwap<CertifiedKey>);

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

pub fn acceptor(files: &Tls) -> anyhow::Result<TlsAcceptor> {
    let current = Arc::new(CurrentCertificate(ArcSwap::from_pointee(load(files)?)));
    let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::clone(&current) as Arc<_>);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let files = files.clone();
    std::thread::Builder::new().name("tls".into()).spawn(move || renew(&files, &current))?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

pub fn load(Tls { cert_file, key_file }: &Tls) -> anyhow::Result<CertifiedKey> {
    Ok(portico_net::read_identity(cert_file, key_file)?)
}

fn renew(files: &Tls, current: &CurrentCertificate) {
    let mut was_broken = false;
    loop {
        std::thread::sleep(RENEWAL_CHECK_INTERVAL);
        let loaded = load(files);
        // The two files are replaced one after the other, so a mismatch may be only a moment's.
        if !was_broken && let Err(error) = &loaded {
            tracing::warn!("keeping the current certificate: {error:#}");
        }
        was_broken = loaded.is_err();
        if let Some(renewed) = loaded.ok().filter(|loaded| loaded.cert != current.0.load().cert) {
            current.0.store(Arc::new(renewed));
            tracing::info!("serving the renewed certificate in {}", files.cert_file.display());
        }
    }
}
