//! TLS handshakes, with a certificate from files or from an ACME authority.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use portico_acme::{CurrentCertificate, Renewer, Responder};
use portico_config::Tls;
use portico_net::read_identity;
use portico_store::Store;
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, server::ClientHello};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

/// The files' contents are compared rather than their times, since Kubernetes renews a secret by swapping a link.
const RENEWAL_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const HTTP_PROTOCOLS: &[&[u8]] = &[b"h2", b"http/1.1"];

/// The server's side of TLS.
pub struct Acceptor {
    config: Arc<ServerConfig>,
    challenges: Option<Responder>,
}

impl Acceptor {
    /// With `tls.acme` it comes with a renewer, which should run once the listener is bound.
    pub async fn new(settings: &Tls, store: &Store) -> anyhow::Result<(Self, Option<Renewer>)> {
        let (certificate, challenges, renewer) = match settings {
            Tls::Files { cert_file, key_file } => (follow_files(cert_file, key_file)?, None, None),
            Tls::Acme(acme) => {
                let renewer = Renewer::load(acme, store).await?;
                (renewer.served(), Some(Responder::new(acme, store)), Some(renewer))
            }
        };
        Ok((Self { config: server_config(certificate, HTTP_PROTOCOLS)?, challenges }, renewer))
    }

    /// Returns `None` for the connection of an authority, which wants only the handshake and is never served HTTP.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<Option<TlsStream<S>>> {
        let handshake = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await?;
        let Some((challenges, name)) =
            self.challenges.as_ref().zip(challenged_name(&handshake.client_hello()))
        else {
            return handshake.into_stream(Arc::clone(&self.config)).await.map(Some);
        };
        let answer = challenges.answer(&name).await;
        let answer = answer.ok_or_else(|| io::Error::other("no order waits for this ACME challenge"))?;
        let config = server_config(CurrentCertificate::new(answer), &[portico_acme::ALPN]);
        handshake.into_stream(config.map_err(io::Error::other)?).await?.shutdown().await?;
        Ok(None)
    }
}

/// The name that a connection asks about, if it is an ACME challenge.
fn challenged_name(hello: &ClientHello<'_>) -> Option<String> {
    hello.alpn()?.eq([portico_acme::ALPN]).then_some(hello.server_name()?).map(str::to_owned)
}

fn server_config(
    certificate: Arc<CurrentCertificate>,
    protocols: &[&[u8]],
) -> Result<Arc<ServerConfig>, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    Ok(Arc::new(config))
}

/// The certificate in these files, which is picked up again when they change.
fn follow_files(cert_file: &Path, key_file: &Path) -> anyhow::Result<Arc<CurrentCertificate>> {
    let current = CurrentCertificate::new(Arc::new(read_identity(cert_file, key_file)?));
    let files = [cert_file, key_file].map(PathBuf::from);
    let for_thread = Arc::clone(&current);
    std::thread::Builder::new().name("tls".into()).spawn(move || renew(&files, &for_thread))?;
    Ok(current)
}

fn renew([cert_file, key_file]: &[PathBuf; 2], current: &CurrentCertificate) {
    let mut was_broken = false;
    loop {
        std::thread::sleep(RENEWAL_CHECK_INTERVAL);
        let loaded = read_identity(cert_file, key_file);
        // The two files are replaced one after the other, so a mismatch may be only a moment's.
        if !was_broken && let Err(error) = &loaded {
            tracing::warn!("keeping the current certificate: {error}");
        }
        was_broken = loaded.is_err();
        if let Some(renewed) = loaded.ok().filter(|loaded| loaded.cert != current.get().cert) {
            current.replace(Arc::new(renewed));
            tracing::info!("serving the renewed certificate in {}", cert_file.display());
        }
    }
}
