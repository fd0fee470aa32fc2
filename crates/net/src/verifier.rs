//! Deciding whether a server's certificate is trusted.
//!
//! The rules are rustls's, with three additions that OpenSSL has, and so curl, Node and Python. What the `openssl`
//! command makes by default needs them: it has only a common name, and is marked as an authority or is of version 1.
//!
//! - A certificate that is itself on the trusted list needs no chain.
//! - A certificate with no host or address in a `subjectAltName` is valid for its common name.
//! - A server's certificate may be of version 1 or marked as an authority, if a listed authority signed it directly.
//!
//! rustls applies name constraints only to the `subjectAltName` in a chain that it has built. So an authority that
//! has such constraints gets neither of the last two additions.

use std::sync::LazyLock;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
        verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::certificate::Certificate;

/// The trusted certificates. Reading them takes milliseconds and megabytes, so that waits for the first handshake.
pub static TRUSTED: LazyLock<TrustStore> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    found.errors.iter().for_each(|error| tracing::warn!("cannot read trusted certificates: {error}"));
    TrustStore::new(found.certs)
});

#[derive(Debug)]
pub struct TrustStore {
    roots: RootCertStore,
    pub certificates: Vec<CertificateDer<'static>>,
}

impl TrustStore {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        // rustls takes every root for an authority, which would let one listed server sign certificates for any other.
        let is_for_one_server =
            |der: &CertificateDer<'_>| Certificate::decode(der).is_ok_and(|it| !it.is_authority());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().filter(|der| !is_for_one_server(der)).cloned());
        Self { roots, certificates }
    }
}

#[derive(Debug)]
pub struct Verifier {
    pub algorithms: WebPkiSupportedAlgorithms,
    /// What is trusted in place of [`TRUSTED`].
    pub own_trust: Option<TrustStore>,
}

impl Verifier {
    fn trusted(&self) -> &TrustStore {
        self.own_trust.as_ref().unwrap_or_else(|| &TRUSTED)
    }

    /// Checks everything about a server's certificate but its name.
    fn verify_trust(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        roots: &RootCertStore,
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.trusted().certificates.iter().any(|listed| listed == der) {
            return Certificate::decode(der)?.verify_usable(now);
        }
        let chain = ParsedCertificate::try_from(der).and_then(|parsed| {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)
        });
        chain.or_else(|error| match Certificate::decode(der) {
            Ok(certificate) if certificate.is_version_1() || certificate.is_authority() => {
                self.verify_issued_directly(&certificate, now)
            }
            _ => Err(error),
        })
    }

    fn verify_issued_directly(&self, certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
        let listed = self.trusted().certificates.iter().filter_map(|der| Certificate::decode(der).ok());
        let mut authorities = listed.filter(|it| it.is_authority() && !it.has_name_constraints());
        let is_issued =
            authorities.any(|authority| certificate.is_issued_by(&authority, self.algorithms.all));
        if !is_issued || certificate.has_name_constraints() {
            return Err(CertificateError::UnknownIssuer.into());
        }
        certificate.verify_usable(now)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let name_check = match ParsedCertificate::try_from(der) {
            Ok(parsed) => verify_server_name(&parsed, name),
            Err(unreadable) => {
                version_1(der).ok_or(unreadable)?;
                Err(CertificateError::NotValidForName.into())
            }
        };
        self.verify_trust(der, intermediates, &self.trusted().roots, now)?;
        let Err(wrong_name) = name_check else { return Ok(ServerCertVerified::assertion()) };
        if !Certificate::decode(der).is_ok_and(|certificate| certificate.is_valid_by_common_name(name)) {
            return Err(wrong_name);
        }
        // The common name counts only if there is also a chain without name constraints.
        let roots = self
            .trusted()
            .roots
            .roots
            .iter()
            .filter(|root| root.name_constraints.is_none())
            .cloned()
            .collect();
        let is_unconstrained =
            |der: &&CertificateDer<'_>| Certificate::decode(der).is_ok_and(|it| !it.has_name_constraints());
        let intermediates: Vec<_> = intermediates.iter().filter(is_unconstrained).cloned().collect();
        self.verify_trust(der, &intermediates, &roots, now).or(Err(wrong_name))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, der, signed, &self.algorithms).or_else(|error| {
            let certificate = version_1(der).ok_or(error)?;
            let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
            let is_signed = schemes
                .flat_map(|(_, algorithms)| *algorithms)
                .any(|algorithm| certificate.has_signed(message, signed.signature(), *algorithm));
            is_signed.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, der, signed, &self.algorithms).or_else(|error| {
            let key = version_1(der).ok_or(error)?.public_key()?;
            verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn version_1(der: &CertificateDer<'_>) -> Option<Certificate> {
    Certificate::decode(der).ok().filter(Certificate::is_version_1)
}
