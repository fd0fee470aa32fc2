//! What every HTTP client in the program has in common, so that an address which one can reach, all can:
//! which [`Proxy`] to use, which certificates [`tls`] trusts, how to [`connect`], and how to [`explain`] a failure.

mod certificate;
mod client;
pub mod connect;
mod errors;
mod no_proxy;
mod own_tls;
mod p521;
mod proxy;
pub mod tls;
mod verifier;

pub use self::{
    client::{MAX_HEADERS, USER_AGENT, client_builder},
    errors::{ProxyConnectError, TlsErrorKind, causes, explain, root_cause},
    own_tls::{PemError, RenewingConnector, check_files, read_identity},
    proxy::{Proxy, ProxyError},
};
