//! Gets the listener's certificate from an ACME authority (RFC 8555), and renews it.
//!
//! The authority checks the name by TLS-ALPN-01 (RFC 8737): it opens a TLS connection that offers only [`ALPN`], and
//! expects a special certificate. So no other port or service is needed. Everything is kept in the store, where
//! replicas share it: a [`Renewer`] orders under a lease, and the [`Responder`] of any replica answers the authority.

mod certificate;
mod error;
mod http;
mod order;
mod records;
mod renewer;
mod responder;

pub use self::{
    certificate::{Certificate, CurrentCertificate},
    error::AcmeError,
    records::{Failure, Status},
    renewer::Renewer,
    responder::{ALPN, Responder},
};
