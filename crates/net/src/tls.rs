//! TLS for a client, which trusts the system's certificates or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.

use std::sync::{Arc, LazyLock};

use portico_runtime::offload;
use rustls::{
    ClientConfig,
    crypto::aws_lc_rs::default_provider,
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::{
    p521::P521,
    verifier::{TRUSTED, TrustStore, Verifier},
};

/// The settings of a client that offers these ALPN protocols. Clones of the settings share their TLS sessions.
pub fn config(protocols: &[&str]) -> ClientConfig {
    config_with(protocols, None, None)
}

/// The same, for a client that may trust other authorities and have a certificate.
pub(crate) fn config_with(
    protocols: &[&str],
    own_trust: Option<TrustStore>,
    identity: Option<CertifiedKey>,
) -> ClientConfig {
    let mut provider = default_provider();
    provider.kx_groups.push(&P521);
    let verifier = Arc::new(Verifier { algorithms: provider.signature_verification_algorithms, own_trust });
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
    config
}

/// Reads the trusted certificates on another thread, so that the first handshake does not block a worker.
pub async fn load_trusted_certificates() {
    if LazyLock::get(&TRUSTED).is_none() {
        offload(|| _ = LazyLock::force(&TRUSTED)).await;
    }
}
