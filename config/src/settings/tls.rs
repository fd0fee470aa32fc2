//! The top-level `tls` key.

use std::path::PathBuf;

use url::{Host, Url};

use super::{Table, declare::declare};
use crate::{Result, value};

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

/// Where the listener's certificate comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tls {
    /// PEM files, which are read again when they change.
    Files {
        /// The certificate, then any intermediates.
        cert_file: PathBuf,
        /// Its private key.
        key_file: PathBuf,
    },
    /// An authority, from which the gateway orders it.
    Acme(Acme),
}

declare! {
    /// The keys of `tls`, of which only some go together.
    pub struct TlsKeys, read from (table, public_url: Option<&Url>) {
        /// The PEM certificate, then any intermediates.
        cert_file: Option<PathBuf> { shape: Text; read: table.path("cert_file")?; }
        /// Its PEM private key.
        key_file: Option<PathBuf> { shape: Text; read: table.path("key_file")?; }
        /// Get and renew the certificate for the name in `public_url`, in place of the two files.
        acme: Option<Acme> {
            shape: Nested(Acme::KEYS); read: table.nested("acme", |acme| Acme::read(acme, public_url))?;
        }
    }
}

declare! {
    /// The certificate to order, and the authority to order it from.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Acme, read from (table, public_url: Option<&Url>) {
        /// An address at which the authority can reach you.
        email: Option<String> { shape: Text; parse: email; }
        /// The authority's ACME directory; the default is Let's Encrypt's.
        directory: Url {
            shape: Text; parse: directory; default: LETS_ENCRYPT.parse().expect("the URL is valid");
        }
        /// The host of `public_url`. It is kept here so that a reload which changes it asks for a restart.
        domain: String { read: domain(public_url).map_err(|problem| table.error(problem))?; }
    }
}

impl Tls {
    pub(super) fn read(table: &Table<'_>, public_url: Option<&Url>) -> Result<Self> {
        if table.written("acme").is_some() && (table.path("cert_file")?.or(table.path("key_file")?)).is_some()
        {
            return Err(table.error("`tls` takes either `acme` or `cert_file` and `key_file`, not both"));
        }
        match TlsKeys::read(table, public_url)? {
            TlsKeys { acme: Some(acme), .. } => Ok(Self::Acme(acme)),
            TlsKeys { cert_file: Some(cert_file), key_file: Some(key_file), .. } => {
                Ok(Self::Files { cert_file, key_file })
            }
            _ => Err(table.error("`tls` needs `cert_file` and `key_file`, or `acme`")),
        }
    }
}

fn domain(public_url: Option<&Url>) -> value::Parsed<String> {
    let url = public_url.filter(|url| url.scheme() == "https");
    let url =
        url.ok_or("`tls.acme` needs a `public_url` that begins with https://, to name the certificate")?;
    let Some(Host::Domain(name)) = url.host() else {
        return Err("`tls.acme` needs a domain name in `public_url`, not an IP address");
    };
    let name = name.trim_end_matches('.');
    if name == "localhost" || name.ends_with(".localhost") {
        return Err("`tls.acme` needs a name in `public_url` that the authority can reach, not localhost");
    }
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    if !name.contains('.') || !name.split('.').all(is_label) {
        return Err("`tls.acme` needs a full domain name in `public_url`, such as mcp.example.com");
    }
    Ok(name.to_owned())
}

fn email(text: &str) -> value::Parsed<String> {
    let is_part = |part: &str| !part.is_empty() && !part.contains(['@', ' ', ',', ':', '?']);
    let is_address = text.split_once('@').is_some_and(|(user, host)| is_part(user) && is_part(host));
    is_address.then(|| text.to_owned()).ok_or("one address, such as ops@example.com")
}

fn directory(text: &str) -> value::Parsed<Url> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https");
    url.ok_or("a URL that begins with https://")
}
