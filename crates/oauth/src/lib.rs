//! What the gateway's three OAuth roles share. It is a resource server, an authorization server, and a client of
//! upstreams and of an OpenID provider.
//!
//! A 401 carries a [`Challenge`], which leads to a resource's [`Metadata`], which names an issuer, which has
//! metadata of its own. All of it is outside input, so fetching it is bounded in size and time.
//! The [`token`] module checks the tokens that callers present, and signs the gateway's own.
//!
//! ```
//! let resource = "https://example.com/mcp".parse().unwrap();
//! let urls = portico_oauth::resource_metadata_urls(&resource);
//! assert_eq!(urls[0].path(), "/.well-known/oauth-protected-resource/mcp");
//! ```

mod challenge;
mod client;
mod encoding;
mod fetch;
mod metadata;
pub mod token;

pub use self::{
    challenge::Challenge,
    client::{ClientAuth, authorization_url, code_grant, read_answer},
    encoding::{Digest, decode_basic, hashed, sha256},
    fetch::{
        FetchError, MAX_DOCUMENT, client_builder, is_confidential, is_local, read_body, read_json, send,
    },
    metadata::{IssuerError, Metadata, resource_metadata_urls},
};
