//! A certificate with its key.

use std::{sync::Arc, time::SystemTime};

use parking_lot::RwLock;
use rcgen::{CertificateParams, CustomExtension, DnType, KeyPair};
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};
use x509_cert::der::{Decode, Encode};

use crate::AcmeError;

/// A certificate as the store has it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pem {
    pub chain: String,
    pub key: String,
}

/// A certificate that is ready to be served.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Pem", into = "Pem")]
pub struct Certificate {
    pem: Pem,
    pub(crate) key: Arc<CertifiedKey>,
    pub(crate) issued: SystemTime,
    /// The end of its validity.
    pub expires: SystemTime,
}

impl Certificate {
    /// When a third of its lifetime is left, which is when Let's Encrypt asks for renewal.
    pub fn renewal_time(&self) -> SystemTime {
        self.expires - self.expires.duration_since(self.issued).unwrap_or_default() / 3
    }

    /// What is served until there is a real one. If handshakes failed instead, so would a balancer's health checks,
    /// and the authority's connection would never be passed on.
    pub(crate) fn placeholder(domain: &str) -> Result<Self, AcmeError> {
        Self::self_signed(domain, "Portico has no certificate yet", Vec::new())
    }

    /// The answer to the challenge whose key authorization has this SHA-256 digest.
    pub(crate) fn for_challenge(domain: &str, digest: &[u8]) -> Result<Self, AcmeError> {
        Self::self_signed(domain, "ACME challenge", vec![CustomExtension::new_acme_identifier(digest)])
    }

    fn self_signed(domain: &str, title: &str, extensions: Vec<CustomExtension>) -> Result<Self, AcmeError> {
        let mut params = CertificateParams::new([domain.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, title);
        params.custom_extensions = extensions;
        let key = KeyPair::generate()?;
        Pem { chain: params.self_signed(&key)?.pem(), key: key.serialize_pem() }.try_into()
    }

    /// rustls's own check of a key is not used, since it refuses the critical extension of a challenge's answer.
    fn parse(pem: Pem) -> Option<Self> {
        let chain = CertificateDer::pem_slice_iter(pem.chain.as_bytes());
        let chain: Vec<_> = chain.collect::<Result<_, _>>().ok()?;
        let key = PrivateKeyDer::from_pem_slice(pem.key.as_bytes()).ok()?;
        let key = default_provider().key_provider.load_private_key(key).ok()?;
        let leaf = x509_cert::Certificate::from_der(chain.first()?).ok()?;
        let fields = leaf.tbs_certificate();
        if fields.subject_public_key_info().to_der().ok()? != *key.public_key()? {
            return None;
        }
        Some(Self {
            pem,
            key: Arc::new(CertifiedKey::new(chain, key)),
            issued: SystemTime::UNIX_EPOCH + fields.validity().not_before.to_unix_duration(),
            expires: SystemTime::UNIX_EPOCH + fields.validity().not_after.to_unix_duration(),
        })
    }
}

impl TryFrom<Pem> for Certificate {
    type Error = AcmeError;

    fn try_from(pem: Pem) -> Result<Self, AcmeError> {
        Self::parse(pem).ok_or(AcmeError::Unusable)
    }
}

impl From<Certificate> for Pem {
    fn from(certificate: Certificate) -> Self {
        certificate.pem
    }
}

/// The certificate that a listener serves, which can be replaced while it does.
#[derive(Debug)]
pub struct CurrentCertificate(RwLock<Arc<CertifiedKey>>);

impl CurrentCertificate {
    /// Begins with this one.
    pub fn new(key: Arc<CertifiedKey>) -> Arc<Self> {
        Arc::new(Self(RwLock::new(key)))
    }

    /// The one that new connections get.
    pub fn get(&self) -> Arc<CertifiedKey> {
        Arc::clone(&self.0.read())
    }

    /// Gives new connections another. Open ones are not affected.
    pub fn replace(&self, key: Arc<CertifiedKey>) {
        *self.0.write() = key;
    }
}

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.get())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_that_is_malformed_or_for_another_key_is_refused() {
        let [own, other] = [(); 2].map(|()| Certificate::placeholder("mcp.example.com").unwrap().pem);
        for chain in [other.chain, String::new(), own.chain.replace("MII", "AAA")] {
            assert!(Certificate::try_from(Pem { chain, key: own.key.clone() }).is_err());
        }
        assert!(Certificate::try_from(own).is_ok());
    }
}
