//! Connecting to where a child has asked, if its rule allows that.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use portico_net::{
    Proxy,
    connect::{self, ByteStream, within_timeout},
};
use tokio::{sync::Semaphore, task::spawn_blocking};
use tokio_util::sync::CancellationToken;
use tower::BoxError;
use url::Host;

use super::{
    own_ports,
    policy::{Allowlist, DeniedError, Destination},
    variables::OuterProxy,
};

/// A lookup holds a thread until it ends, even once nobody waits for it, and the store needs those threads too.
static LOOKUPS: Semaphore = Semaphore::const_new(64);

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It carries whatever the child sends after a CONNECT.
    Tunnel,
    /// It carries one `http://` request.
    Request,
}

/// An open connection.
pub struct Outbound {
    pub stream: Box<dyn ByteStream>,
    /// The operator's proxy, if the connection ends there, so that a request needs its whole URL.
    pub ends_at: Option<Proxy>,
    /// Whether it is allowed only while the child installs.
    pub is_for_install: bool,
}

/// Makes the connections of one child.
pub struct Dialer {
    pub listed: Allowlist,
    /// The same, with the package registries that the child installs from.
    pub while_installing: Allowlist,
    /// Cancelled once the server has started, which shows that it has been installed.
    pub installed: CancellationToken,
    pub outer_proxy: OuterProxy,
}

impl Dialer {
    /// A refusal is a [`DeniedError`].
    pub async fn dial(&self, destination: &Destination, purpose: Purpose) -> Result<Outbound, BoxError> {
        self.allowlist().check_name(destination)?;
        within_timeout(self.connect(destination, purpose)).await
    }

    async fn connect(&self, destination: &Destination, purpose: Purpose) -> Result<Outbound, BoxError> {
        let scheme = if purpose == Purpose::Tunnel { "https" } else { "http" };
        let origin = format!("{scheme}://{destination}");
        let outer_proxy =
            self.outer_proxy.for_url(&origin.parse()?)?.filter(|_| !is_localhost(&destination.host));
        let found = addresses_of(destination, outer_proxy.is_some()).await?;
        let (addresses, is_for_install) = match self.listed.filter(destination, &found) {
            Ok(addresses) => (addresses, false),
            Err(_) => (self.allowlist().filter(destination, &found)?, true),
        };

        let Some(proxy) = outer_proxy else {
            // These are the addresses that were checked. A second lookup could give others.
            let addresses = addresses.into_iter().map(|address| SocketAddr::new(address, destination.port));
            let stream = Box::new(connect::to_any(addresses.collect()).await?);
            return Ok(Outbound { stream, ends_at: None, is_for_install });
        };
        let ends_at_proxy = purpose == Purpose::Request && !proxy.is_socks();
        let stream = connect::through(&proxy, (!ends_at_proxy).then_some(origin.parse()?)).await?;
        Ok(Outbound { stream, ends_at: ends_at_proxy.then_some(proxy), is_for_install })
    }

    fn allowlist(&self) -> &Allowlist {
        if self.installed.is_cancelled() { &self.listed } else { &self.while_installing }
    }
}

/// The addresses behind a destination, without the gateway's own. There are none if the operator's proxy is to find them.
async fn addresses_of(destination: &Destination, has_outer_proxy: bool) -> Result<Vec<IpAddr>, BoxError> {
    let is_gateways_port = own_ports::is_protected(destination.port);
    let mut found = match &destination.host {
        host if !has_outer_proxy => resolve(host).await?,
        // A network that needs a proxy often cannot resolve outside names, so that is tried only for the gateway's sake.
        Host::Domain(_) if !is_gateways_port => Vec::new(),
        host => resolve(host).await.unwrap_or_default(),
    };
    if is_gateways_port && !found.is_empty() {
        found.retain(|&address| !own_ports::may_be_this_machine(address));
        if found.is_empty() {
            return Err(DeniedError::Gateway.into());
        }
    }
    Ok(found)
}

async fn resolve(host: &Host) -> Result<Vec<IpAddr>, BoxError> {
    let name = match host {
        Host::Ipv4(address) => return Ok(vec![(*address).into()]),
        Host::Ipv6(address) => return Ok(vec![(*address).into()]),
        _ if is_localhost(host) => return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        Host::Domain(name) => name.clone(),
    };
    let permit = LOOKUPS.acquire().await?;
    let lookup = spawn_blocking(move || {
        let _permit = permit;
        (name, 0).to_socket_addrs()
    });
    Ok(lookup.await??.map(|found| found.ip()).collect())
}

/// RFC 6761 reserves `localhost` and the names below it for loopback, and keeps them from DNS.
fn is_localhost(host: &Host) -> bool {
    matches!(host, Host::Domain(name) if name.rsplit('.').next() == Some("localhost"))
}
