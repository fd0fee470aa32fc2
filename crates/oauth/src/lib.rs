//! OAuth discovery, for the gateway as a resource server, as an authorization server and as a client.
//!
//! A 401 carries a [`Challenge`], which leads to a resource's [`Metadata`], which names an issuer, which has
//! metadata of its own. All of it is outside input, so the [`Web`] that fetches it bounds sizes and times.
//!
//! ```
//! let issuer = "https://id.example.com/tenant".parse().unwrap();
//! let places = portico_oauth::issuer_places(&issuer);
//! assert_eq!(places[0].path(), "/.well-known/oauth-authorization-server/tenant");
//! ```

mod challenge;
mod metadata;
mod web;

pub use self::{
    challenge::Challenge,
    metadata::{IssuerError, Metadata, issuer_places, resource_places},
    web::{Error, MAX_DOCUMENT, Web, is_confidential, is_local, read_body, read_json},
};
