//! The keys of an upstream that is reached over HTTP.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{
    Field, Table,
    headers::{Headers, sensitive},
    launch::{KINDS, blocked},
    openapi, upstream_oauth, upstream_tls,
};
use crate::{
    Config, HeaderTemplates, Launch, OpenApi, Result, UpstreamOAuth, UpstreamTls,
    debug::debug_only,
    value::{self, one_of},
};

/// Any of these makes an upstream a remote one.
pub(crate) const ADDRESS_KEYS: [&str; 3] = ["url", "urls", "openapi"];
pub(super) const BALANCES: &[(&str, Balance)] =
    &[("failover", Balance::Failover), ("round_robin", Balance::RoundRobin)];
/// The gateway keeps a link open to each.
const MAX_URLS: usize = 32;

/// A server at a URL.
#[derive(Clone, PartialEq, Eq)]
pub struct Remote {
    /// An `http` or `https` URL. A user and password in it have moved to `headers`.
    pub url: Url,
    /// The rest of `urls`, which lead to other copies of the same server.
    pub other_urls: Vec<Url>,
    /// Which of several URLs takes a call.
    pub balance: Balance,
    /// Its own authorities and the gateway's certificate for it.
    pub tls: UpstreamTls,
    /// Its description, if it is a REST API and no MCP server.
    pub openapi: Option<Box<OpenApi>>,
    /// Its transport, or `None` to find out by probing.
    pub kind: Option<RemoteKind>,
    /// Sent with every request. The values are marked sensitive.
    pub headers: HeaderMap,
    /// The other headers, which differ from caller to caller.
    pub caller_headers: HeaderTemplates,
    /// How the gateway signs in to it, if it does.
    pub oauth: Option<Box<UpstreamOAuth>>,
}

// URLs hold secrets too often to be printed.
debug_only!(Remote { kind });

impl Remote {
    /// A server at this URL that needs nothing else.
    pub fn at(url: Url) -> Self {
        Self {
            url,
            other_urls: Vec::new(),
            balance: Balance::Failover,
            tls: UpstreamTls::default(),
            openapi: None,
            kind: None,
            headers: HeaderMap::new(),
            caller_headers: HeaderTemplates::default(),
            oauth: None,
        }
    }

    /// All of its URLs, in the order of the configuration.
    pub fn urls(&self) -> impl Iterator<Item = &Url> {
        [&self.url].into_iter().chain(&self.other_urls)
    }
}

/// Which of an upstream's URLs takes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Balance {
    /// The first that is up.
    Failover,
    /// Each that is up, in turn.
    RoundRobin,
}

/// The transport of a remote upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteKind {
    /// Streamable HTTP.
    Http,
    /// HTTP+SSE.
    Sse,
}

impl RemoteKind {
    /// Whether the transport exists only in the revisions before 2026-07-28.
    pub fn is_legacy_only(self) -> bool {
        match self {
            Self::Http => false,
            Self::Sse => true,
        }
    }

    /// The word for it in an upstream's `kind`.
    pub fn name(self) -> &'static str {
        KINDS.iter().find(|(_, kind)| *kind == Some(self)).map_or("", |(name, _)| name)
    }
}

pub(super) fn read(
    table: &Table<'_>,
    upstream: &str,
    kind: Option<RemoteKind>,
    gateway: &Config,
) -> Result<Launch> {
    let mut headers = Headers::read(table, "headers", upstream)?;
    let fields = url_fields(table)?;
    let needed =
        fields.iter().copied().chain(table.get("openapi")).chain(upstream_oauth::credentials(table)?);
    if let Some(blocked) = blocked(needed, upstream)? {
        return Ok(blocked);
    }
    let mut urls = Vec::new();
    for field in &fields {
        // The headers go to every URL, so one URL's password would reach the others.
        if fields.len() > 1 && field.parse(value::http_url)?.authority().contains('@') {
            return Err(field.error("cannot hold a user or a password; set `headers`"));
        }
        let url = address(*field, &mut headers)?;
        if urls.contains(&url) {
            return Err(field.error("has one URL twice"));
        }
        urls.push(url);
    }
    let openapi = table.get("openapi").map(|field| openapi::read(field, table, !urls.is_empty()));
    let (openapi, document_url) = openapi.transpose()?.unzip();
    // A person's token or key is bound to an address, which a new version of the document must not be able to change.
    if urls.is_empty() && (table.written("oauth").is_some() || !headers.personal.is_empty()) {
        return Err(table.error("with `oauth` or `${caller.*}` in `headers`, `openapi` needs a `url` too"));
    }
    let mut urls = urls.into_iter();
    let url = urls.next().or(document_url).ok_or_else(|| table.error("an upstream needs a `url`"))?;
    let remote = Remote {
        caller_headers: HeaderTemplates::new(headers.personal, upstream, &url, gateway.public_url.as_ref()),
        url,
        other_urls: urls.collect(),
        balance: table.parse("balance", one_of(BALANCES))?.unwrap_or(Balance::Failover),
        tls: upstream_tls::read(table)?,
        openapi: openapi.map(Box::new),
        kind,
        headers: headers.common,
        oauth: None,
    };
    Ok(Launch::Remote(Remote {
        oauth: upstream_oauth::read(table, &remote, gateway)?.map(Box::new),
        ..remote
    }))
}

/// `url`, or the items of `urls`.
fn url_fields<'a>(table: &Table<'a>) -> Result<Vec<Field<'a>>> {
    let Some(list) = table.get("urls") else {
        return match table.get("balance") {
            Some(field) => Err(field.error("is only for an upstream with `urls`")),
            None => Ok(table.get("url").into_iter().collect()),
        };
    };
    match list.items()? {
        _ if table.get("url").is_some() => Err(list.error("cannot go with `url`")),
        items if (1..=MAX_URLS).contains(&items.len()) => Ok(items),
        _ => Err(list.error(format_args!("must have 1 to {MAX_URLS} URLs"))),
    }
}

/// A URL, whose user and password move to `headers`.
pub(super) fn address(url: Field<'_>, headers: &mut Headers) -> Result<Url> {
    let mut address = url.parse(value::http_url)?;
    url.scope.secrets().consider_text("", address.as_str());
    url.scope.secrets().consider_appearance(address.as_str());
    if let Some(basic) = take_user(&mut address)
        && !headers.has(&AUTHORIZATION)
    {
        url.scope.secrets().consider(AUTHORIZATION.as_str(), basic.to_str().unwrap_or_default());
        headers.common.try_insert(AUTHORIZATION, basic).map_err(|_| url.error("adds one header too many"))?;
    }
    Ok(address)
}

/// Moves a URL's user and password into a `Basic` credential.
fn take_user(url: &mut Url) -> Option<HeaderValue> {
    if !url.authority().contains('@') {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_password(None).and_then(|()| url.set_username("")).ok()?;
    sensitive(&format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>())))
}
