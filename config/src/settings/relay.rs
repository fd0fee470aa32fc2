//! The keys of an upstream's relay.

use std::{num::NonZeroU16, time::Duration};

use http::HeaderMap;
use url::Url;

use super::{Table, headers::Headers, remote::address, upstream_tls};
use crate::{Config, HeaderTemplates, Result, UpstreamTls, value};

/// An upstream's own HTTP server.
#[derive(Clone, Debug)]
pub struct Relay {
    /// The base that no request leaves. It has no user, query or fragment.
    pub url: Url,
    /// Set on every request. The values are marked sensitive.
    pub headers: HeaderMap,
    /// The other headers, which differ from caller to caller.
    pub caller_headers: HeaderTemplates,
    /// The upstream's own authorities, and the gateway's certificate for it.
    pub tls: UpstreamTls,
    /// Whether `relay_port` gave the URL, rather than `relay_url`.
    pub is_port: bool,
    /// How long an exchange may move no data.
    pub idle_timeout: Duration,
}

impl Relay {
    /// A relay to this URL that needs nothing else.
    pub fn to(url: Url) -> Self {
        Self {
            url,
            headers: HeaderMap::new(),
            caller_headers: HeaderTemplates::default(),
            tls: UpstreamTls::default(),
            is_port: false,
            idle_timeout: IDLE_TIMEOUT,
        }
    }
}

const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// The upstream's own HTTP server, if it has one.
pub(super) fn read(table: &Table<'_>, upstream: &str, gateway: &Config) -> Result<Option<Relay>> {
    let port = table
        .parse("relay_port", |text| text.parse::<NonZeroU16>().map_err(|_| "a port, from 1 to 65535"))?;
    let mut headers = Headers::read(table, "relay_headers", upstream)?;
    let url = match (port, table.get("relay_url")) {
        (Some(port), None) => {
            Url::parse(&format!("http://127.0.0.1:{port}")).map_err(|error| table.error(error))?
        }
        (None, Some(field)) => Some(address(field, &mut headers)?)
            .filter(|url| url.query().is_none() && url.fragment().is_none())
            .ok_or_else(|| field.error("must be a URL without a query or a fragment"))?,
        (Some(_), Some(field)) => return Err(field.error("cannot go with `relay_port`")),
        (None, None) => {
            let orphan = table.get("relay_headers").or(table.get("relay_idle_timeout"));
            return orphan.map_or(Ok(None), |field| Err(field.error("needs `relay_port` or `relay_url`")));
        }
    };
    Ok(Some(Relay {
        caller_headers: HeaderTemplates::new(headers.personal, upstream, &url, gateway.public_url.as_ref()),
        url,
        headers: headers.common,
        tls: upstream_tls::read(table)?,
        is_port: port.is_some(),
        idle_timeout: table.parse("relay_idle_timeout", value::timeout)?.unwrap_or(IDLE_TIMEOUT),
    }))
}
