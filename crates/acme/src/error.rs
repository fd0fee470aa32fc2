//! Why there is no new certificate.

/// A certificate could not be ordered, read or saved.
#[derive(Debug, thiserror::Error)]
pub enum AcmeError {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] portico_store::Error),
    /// The authority could not be reached, or refused a request.
    #[error(transparent)]
    Authority(#[from] instant_acme::Error),
    /// The authority did not get the answer to its challenge.
    #[error(
        "the authority's check failed, for which port 443 of this name must lead to the gateway's own TLS: {0}"
    )]
    Validation(String),
    /// The authority checks names in other ways only.
    #[error("the authority offers no TLS-ALPN-01 challenge")]
    NoChallenge,
    /// The order took too long.
    #[error("the authority did not complete the order in time")]
    Timeout,
    /// A certificate cannot be read, or is not for its key.
    #[error("the certificate is malformed, or does not go with its key")]
    Unusable,
    /// Ordering again at once would never end.
    #[error("the new certificate is already due for renewal; check this machine's clock")]
    AlreadyDue,
    /// A key or a self-signed certificate could not be made.
    #[error("cannot make a certificate: {0}")]
    Generation(#[from] rcgen::Error),
}
