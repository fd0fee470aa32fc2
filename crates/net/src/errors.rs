//! Saying why a connection failed, in words that lead to the fix.

use std::{error::Error, io};

use portico_protocol::printable;
use rustls::{AlertDescription, CertificateError};

use crate::verifier::TRUSTED;

/// An error and all that caused it, outermost first.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // The `source` of an `io::Error` skips the error that it wraps.
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The innermost cause of an error, in words.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let cause = causes(error).last().unwrap_or(error).to_string();
    match TlsErrorKind::of(error) {
        Some(TlsErrorKind::Untrusted) => "its certificate is not trusted".into(),
        // A certificate chooses the names in this text, and may have hundreds.
        Some(_) => printable(&cause, 200).to_string(),
        None => cause,
    }
}

/// A connection through a proxy could not be made.
#[derive(Debug, thiserror::Error)]
#[error("the proxy in {variable} failed: {}", explain(&**source))]
pub struct ProxyConnectError {
    /// The environment variable that names the proxy.
    pub variable: &'static str,
    /// What went wrong at the proxy, or on the way to it.
    pub source: Box<dyn Error + Send + Sync>,
}

/// The innermost cause of an error, followed by the fix if TLS has failed. If a proxy has failed, it is named too.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    if let Some(at_proxy) = causes(error).find(|cause| cause.is::<ProxyConnectError>()) {
        return at_proxy.to_string();
    }
    root_cause(error) + &TlsErrorKind::of(error).map(|kind| format!("; {}", kind.fix())).unwrap_or_default()
}

/// The ways in which TLS fails, as far as their fixes differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsErrorKind {
    /// No chain leads from the certificate to one that is trusted.
    Untrusted,
    /// The certificate is for another host.
    WrongName,
    /// The certificate has expired, or is not valid yet.
    OutOfDate,
    /// The certificate is of a kind that cannot serve, such as one that is signed with SHA-1.
    Unusable,
    /// The server wants a certificate from the client.
    ClientCertificateRequired,
    /// The server does not accept the client's certificate.
    ClientCertificateRefused,
    /// The other end does not speak TLS.
    NotTls,
    /// The two ends could not agree.
    Handshake,
}

impl TlsErrorKind {
    /// How TLS failed, if that is what caused the error.
    pub fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        use CertificateError::*;
        Some(match causes(error).find_map(|cause| cause.downcast_ref())? {
            rustls::Error::InvalidCertificate(error) => match error {
                UnknownIssuer | BadSignature => Self::Untrusted,
                NotValidForName | NotValidForNameContext { .. } => Self::WrongName,
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => Self::OutOfDate,
                _ => Self::Unusable,
            },
            rustls::Error::AlertReceived(AlertDescription::CertificateRequired) => {
                Self::ClientCertificateRequired
            }
            rustls::Error::AlertReceived(
                AlertDescription::UnknownCA
                | AlertDescription::BadCertificate
                | AlertDescription::CertificateExpired
                | AlertDescription::CertificateUnknown,
            ) => Self::ClientCertificateRefused,
            rustls::Error::InvalidMessage(_) => Self::NotTls,
            rustls::Error::AlertReceived(_) | rustls::Error::PeerIncompatible(_) => Self::Handshake,
            _ => return None,
        })
    }

    fn fix(self) -> &'static str {
        match self {
            Self::Untrusted if TRUSTED.certificates.is_empty() => {
                "no trusted certificates were found, so install ca-certificates or check SSL_CERT_FILE and SSL_CERT_DIR"
            }
            Self::Untrusted => {
                "add it, or its authority's, to the file that SSL_CERT_FILE names and restart, or to an upstream's \
                 `tls.ca_file`, or have the server send its intermediate certificates"
            }
            Self::WrongName => "use a name that its certificate has, or add this one to its subjectAltName",
            Self::OutOfDate => "renew its certificate, or correct this machine's clock",
            Self::Unusable => {
                "give it an X.509 version 3 server certificate with a subjectAltName, a SHA-2 signature, and an \
                 elliptic-curve key or an RSA key of 2048 bits or more"
            }
            Self::ClientCertificateRequired => {
                "it wants a client certificate, which an upstream's `tls` can name"
            }
            Self::ClientCertificateRefused => {
                "it does not accept the gateway's client certificate, so check the upstream's `tls.cert_file`"
            }
            Self::NotTls => "that port does not speak TLS, so check the port or use http://",
            Self::Handshake => {
                "it must serve this name over TLS 1.3, or 1.2 with ECDHE and AES-GCM or ChaCha20 (CBC suites are \
                 not supported), and get any client certificate that it wants from the upstream's `tls`"
            }
        }
    }
}
