//! The settings that every `reqwest` client starts from.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, redirect::Policy};

use crate::{Proxy, tls};

/// How the program names itself. Some firewalls refuse a request that has no `User-Agent`.
pub const USER_AGENT: &str = concat!("portico/", env!("CARGO_PKG_VERSION"));
/// The most headers in a response. With those that CDNs add, hyper's default of 100 can be too few.
pub const MAX_HEADERS: usize = 512;

/// A client that sends every request through `proxy`, or directly without one, and follows no redirect.
pub fn client_builder(proxy: Option<&Proxy>) -> reqwest::Result<ClientBuilder> {
    let builder = Client::builder()
        .user_agent(USER_AGENT)
        .tls_backend_preconfigured(tls::config(&["http/1.1"]))
        .redirect(Policy::none())
        .http1_max_headers(MAX_HEADERS)
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .http1_allow_spaces_after_header_name_in_responses(true)
        // Node and uvicorn close an idle connection after five seconds, and a request that crosses that
        // close may or may not have run.
        .pool_idle_timeout(Duration::from_secs(4))
        .no_proxy();
    Ok(match proxy {
        Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.url.as_str())?),
        None => builder,
    })
}
