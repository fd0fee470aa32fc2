//! What `portico serve` needs besides its upstreams. Nothing is created, and nothing starts to listen.

use std::{
    fs::File,
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use portico_config::{Config, GrantType, OAuth, Tls, Transport, check_folder};
use portico_oauth::token::Issuer;
use portico_store::Store;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::timeout,
};

use super::Finding;
use crate::signals;

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn check(config: &Config) -> anyhow::Result<Vec<Finding>> {
    signals::survive_file_size_limit()?;
    let mut findings = Vec::from_iter(store(config).await);
    findings.extend(journal("log_file", config.log_file.as_deref()));
    findings.extend(journal("debug_payload_log", config.debug_payload_log.as_deref()));
    if let Some(address) = config.metrics.listen_addr {
        findings.extend(listening(address, false).await);
    }
    if config.transport == Transport::Http {
        if let Some(address) = config.metrics.listen_addr.filter(|it| overlap(*it, config.listen_addr)) {
            findings.push(cannot_serve(format!("`metrics.listen_addr`, {address}, needs a port of its own")));
        }
        findings.extend(listening(config.listen_addr, config.tls.is_some()).await);
        if let Some(Tls::Files { cert_file, key_file }) = &config.tls {
            findings.extend(portico_net::read_identity(cert_file, key_file).err().map(cannot_serve));
        }
    }
    if let Some(oauth) = &config.access.oauth {
        findings.extend(issuer(oauth).await);
    }
    Ok(findings)
}

pub fn cannot_serve(error: impl std::fmt::Display) -> Finding {
    Finding::failure("cannot_serve", format_args!("`portico serve` would not start: {error:#}"))
}

async fn store(config: &Config) -> Option<Finding> {
    let error = Store::check(config).await.err()?;
    let mut upstream_sign_ins = config.upstreams.iter().filter_map(|upstream| upstream.oauth());
    let is_needed = config.redis_url.is_some()
        || config.access.login().is_some()
        || config.admin.is_some()
        || matches!(config.tls, Some(Tls::Acme(_)))
        || config
            .upstreams
            .iter()
            .any(|upstream| !upstream.caller_secrets.is_empty() || upstream.sends_jwt())
        || upstream_sign_ins.any(|oauth| oauth.grant == GrantType::AuthorizationCode);
    Some(match is_needed || error.is_damage() {
        true => Finding::failure("store_unavailable", error),
        false => Finding::new("store_unavailable", error),
    })
}

/// No start reads the `tls` files of a relay, since it connects only for a request.
pub fn relay_certificates(config: &Config) -> impl Iterator<Item = Finding> {
    config.upstreams.iter().filter_map(|upstream| {
        let error = portico_net::check_files(&upstream.relay.as_ref()?.tls).err()?;
        Some(Finding::failure("relay_tls", format_args!("the relay of {}: {error}", upstream.name)))
    })
}

fn journal(setting: &str, path: Option<&Path>) -> Option<Finding> {
    let path = path?;
    let attempt = || {
        if path.try_exists()? {
            File::options().read(true).append(true).open(path)?;
        }
        // A device or a link is never rotated, so its folder does not matter.
        let is_rotated = !path.is_symlink() && (path.is_file() || !path.exists());
        path.parent().filter(|_| is_rotated).map_or(Ok(()), check_folder)
    };
    let error = attempt().err()?;
    let message = format!("cannot write {}: {error}; set `{setting}`", path.display());
    Some(Finding::failure("journal_unwritable", message))
}

/// Whether two listeners would need the same port, though it is free for either.
fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let has_wildcard =
        one.is_ipv4() == other.is_ipv4() && (one.ip().is_unspecified() || other.ip().is_unspecified());
    one.port() != 0 && one.port() == other.port() && (one.ip() == other.ip() || has_wildcard)
}

async fn listening(address: SocketAddr, has_tls: bool) -> Option<Finding> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // A listener sets this too, so that the closed connections of an earlier gateway are not in the way.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)
    };
    let error = bind().err()?;
    // The doctor is often run beside the gateway that it checks. Behind TLS, that cannot be told from another server.
    if error.kind() == ErrorKind::AddrInUse && (has_tls || is_portico(address).await) {
        let message =
            format_args!("{address} is in use, which is as it should be if this gateway is running");
        return Some(Finding::new("address_in_use", message));
    }
    Some(cannot_serve(format_args!("cannot listen on {address}: {error}")))
}

/// Whether what listens there answers as a gateway does, with a request id on every response.
async fn is_portico(mut address: SocketAddr) -> bool {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    let ask = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
        let mut response = String::new();
        stream.take(4096).read_to_string(&mut response).await.map(|_| response)
    };
    matches!(timeout(PROBE_TIMEOUT, ask).await, Ok(Ok(response)) if response.contains("\r\nx-request-id: "))
}

async fn issuer(oauth: &OAuth) -> Option<Finding> {
    let (setting, checked) = match &oauth.login {
        Some(login) => ("login.oidc", portico_routes::check_provider(login.oidc.as_ref()?).await),
        None => ("oauth", Issuer::start(oauth.issuer.clone(), oauth.jwks_uri.clone()).check_keys().await),
    };
    let why = checked.err()?;
    let message = format!("the issuer of `{setting}` cannot be used: {why}");
    Some(Finding::failure("issuer_unavailable", message))
}
