//! Which connections a child may have. Nothing here touches the network.

use std::{fmt, net::IpAddr};

use portico_config::{HostPattern, Hosts, host_of, is_public};
use url::Host;

/// Where a child asks to be connected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    /// This is in the form that [`portico_config::parse_host`] gives, so it is short and safe to show.
    pub host: Host,
    pub port: u16,
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Why a connection is refused. The text follows the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeniedError {
    #[error("is not in the sandbox's `network`")]
    NotListed,
    #[error("leads to {0}, which the sandbox's `network` must list as an address")]
    AddressNotListed(IpAddr),
    #[error("is the gateway itself, which no sandbox's `network` can allow")]
    Gateway,
}

/// The hosts that a child may reach.
pub struct Allowlist(pub Vec<HostPattern>);

impl Allowlist {
    /// Checks the name alone. This comes before any lookup, since a DNS query can carry data out.
    pub fn check_name(&self, destination: &Destination) -> Result<(), DeniedError> {
        self.matching(&destination.host, destination.port).next().map(drop).ok_or(DeniedError::NotListed)
    }

    /// The addresses of a destination that may be connected to. It fails if that leaves out all of them.
    pub fn filter(
        &self,
        destination: &Destination,
        addresses: &[IpAddr],
    ) -> Result<Vec<IpAddr>, DeniedError> {
        self.check_name(destination)?;
        let allowed: Vec<_> =
            addresses.iter().copied().filter(|&address| self.allows(destination, address)).collect();
        match addresses.first() {
            Some(&address) if allowed.is_empty() => Err(DeniedError::AddressNotListed(address)),
            _ => Ok(allowed),
        }
    }

    /// Whoever owns a listed name chooses its address, so a name alone never opens this machine or the link-local
    /// addresses, where clouds keep their metadata services.
    fn allows(&self, Destination { host, port }: &Destination, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let is_named = |host: &Host| self.matching(host, *port).any(|pattern| pattern.hosts != Hosts::Public);
        is_public(address)
            || is_named(&host_of(address))
            || address.is_loopback() && is_named(&Host::Domain("localhost".into()))
            || is_named(host) && !is_local(address)
    }

    /// Whether any entry names the gateway's loopback, which the child must then ask the proxy for.
    pub fn has_loopback(&self) -> bool {
        let is_loopback = |host: &Host| portico_config::is_loopback(&host.to_string());
        self.0.iter().any(|pattern| matches!(&pattern.hosts, Hosts::One(host) if is_loopback(host)))
    }

    fn matching(&self, host: &Host, port: u16) -> impl Iterator<Item = &HostPattern> {
        self.0.iter().filter(move |pattern| pattern.matches(host, port))
    }
}

/// Whether an address is loopback, link-local or unspecified.
fn is_local(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_link_local || address.is_loopback() || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use portico_config::parse_host;

    use super::*;

    fn filtered(patterns: &str, host: &str, addresses: &str) -> Result<Vec<String>, DeniedError> {
        let allowlist = Allowlist(patterns.split(' ').map(|pattern| pattern.parse().unwrap()).collect());
        let destination = Destination { host: parse_host(host).unwrap(), port: 443 };
        let addresses: Vec<_> = addresses.split(' ').map(|address| address.parse().unwrap()).collect();
        Ok(allowlist.filter(&destination, &addresses)?.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn a_listed_name_may_lead_to_the_internet_or_a_private_network_but_not_to_a_local_address() {
        for address in ["11.0.0.1", "10.0.0.1", "192.168.0.1", "2003::1", "fd00::1"] {
            assert_eq!(filtered("a.test", "a.test", address).unwrap(), [address]);
        }
        let local =
            "127.0.0.1 127.9.9.9 ::1 0.0.0.0 :: 169.254.0.1 fe80::1 ::ffff:127.0.0.1 ::ffff:169.254.0.1";
        for address in local.split(' ') {
            let refusal = DeniedError::AddressNotListed(address.parse().unwrap());
            assert_eq!(filtered("a.test *.test *", "a.test", address), Err(refusal));
        }
        assert_eq!(filtered("a.test", "a.test", "127.0.0.1 11.0.0.1").unwrap(), ["11.0.0.1"]);
    }

    #[test]
    fn a_local_address_is_allowed_if_it_is_listed_itself_for_that_port() {
        for (patterns, address, is_allowed) in [
            ("a.test 127.0.0.1", "127.0.0.1", true),
            ("a.test 127.0.0.1", "127.0.0.2", false),
            ("a.test 127.0.0.1:80", "127.0.0.1", false),
            ("a.test 169.254.0.1:443", "169.254.0.1", true),
            ("a.test localhost", "::1", true),
            ("a.test localhost:80", "127.0.0.1", false),
            ("a.test localhost", "169.254.0.1", false),
            ("a.test localhost", "0.0.0.0", false),
        ] {
            assert_eq!(filtered(patterns, "a.test", address).is_ok(), is_allowed, "{patterns} {address}");
        }
        assert_eq!(filtered("127.0.0.1", "a.test", "127.0.0.1"), Err(DeniedError::NotListed));
    }

    #[test]
    fn a_lone_star_is_the_internet_and_no_private_network() {
        assert!(filtered("*", "a.test", "11.0.0.1").is_ok());
        assert!(filtered("*", "11.0.0.1", "11.0.0.1").is_ok());
        assert!(filtered("*", "a.test", "10.0.0.1").is_err());
        assert!(filtered("*", "10.0.0.1", "10.0.0.1").is_err());
        assert!(filtered("* a.test", "a.test", "10.0.0.1").is_ok());
    }
}
