//! The entries of a sandbox's `network`.

use std::{
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU16,
    str::FromStr,
};

use url::Host;

/// The most that DNS allows.
const LONGEST_NAME: usize = 253;

const NOT_A_HOST: &str = "a list of hosts such as api.example.com, \"*.example.org:443\" or 192.0.2.7";
const HAS_SCHEME: &str = "a list of hosts and not of URLs; leave out the scheme and the path";
const HAS_PATH: &str = "a list of single hosts, without paths or address ranges";
const BAD_PORT: &str = "a list of hosts whose ports are from 1 to 65535";
const BAD_WILDCARD: &str = "a list of hosts in which `*` stands alone or first, as in \"*.example.org\"";

/// Hosts that a child may reach.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    /// Which hosts.
    pub hosts: Hosts,
    /// The only port, if there is just one.
    pub port: Option<u16>,
}

/// The part of a [`HostPattern`] before its port. Names are in the form that [`parse_host`] gives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hosts {
    /// One name or address.
    One(Host),
    /// `*.name`: every name below this one, at any depth, but not the name itself.
    Below(String),
    /// `*`: every host on the internet.
    Public,
}

impl HostPattern {
    /// Whether it matches a host that came from [`parse_host`]. The addresses behind a name are not considered.
    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.has_port(port) && self.has_host(host)
    }

    /// Whether it matches all that another does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let has_ports = other.port.map_or(self.port.is_none(), |port| self.has_port(port));
        // `*` covers no name, since a name that is listed may lead to a private address.
        let has_hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Below(domain), Hosts::One(Host::Domain(name)) | Hosts::Below(name)) => {
                is_below(name, domain)
            }
            _ => false,
        };
        has_ports && (has_hosts || self.hosts == other.hosts)
    }

    fn has_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }

    fn has_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::One(own), _) => own == host,
            (Hosts::Below(domain), Host::Domain(name)) => is_below(name, domain),
            (Hosts::Below(_), _) => false,
            (Hosts::Public, _) => true,
        }
    }
}

impl FromStr for HostPattern {
    /// It completes the sentence "it must be ...".
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains('/') {
            return Err(if text.contains("://") { HAS_SCHEME } else { HAS_PATH });
        }
        if let Ok(address) = text.parse::<Ipv6Addr>() {
            return Ok(Self { hosts: Hosts::One(host_of(address.into())), port: None });
        }
        let (hosts, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((hosts, port)) => (hosts, Some(port)),
            None => (text, None),
        };
        let hosts = hosts.parse()?;
        let port = port.map(str::parse::<NonZeroU16>).transpose().or(Err(BAD_PORT))?;
        Ok(Self { hosts, port: port.map(NonZeroU16::get) })
    }
}

impl FromStr for Hosts {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "*" {
            return Ok(Self::Public);
        }
        let domain = text.strip_prefix("*.");
        let name = domain.unwrap_or(text);
        if name.contains('*') {
            return Err(BAD_WILDCARD);
        }
        match (parse_host(name).ok_or(NOT_A_HOST)?, domain) {
            (Host::Domain(name), Some(_)) => Ok(Self::Below(name)),
            (_, Some(_)) => Err(BAD_WILDCARD),
            // A URL may spell an address as `8080` or `10.1`, but here those are mistakes.
            (Host::Ipv4(_), None) if !text.starts_with('[') && text.parse::<IpAddr>().is_err() => {
                Err(NOT_A_HOST)
            }
            (host, None) => Ok(Self::One(host)),
        }
    }
}

/// Reads a host as a URL spells it, so that all spellings of one host compare equal: a name is in lower case and
/// Punycode and has no dot at its end, and an IPv4 address is never in IPv6 form.
pub fn parse_host(text: &str) -> Option<Host> {
    let is_label = |label: &str| !label.is_empty() && label.chars().all(crate::value::is_name_char);
    match Host::parse(text).ok()? {
        Host::Domain(name) => {
            let name = name.strip_suffix('.').unwrap_or(&name);
            (name.len() <= LONGEST_NAME && name.split('.').all(is_label)).then(|| Host::Domain(name.into()))
        }
        Host::Ipv6(address) => Some(host_of(address.into())),
        address => Some(address),
    }
}

/// An address in the form that [`parse_host`] gives.
pub fn host_of(address: IpAddr) -> Host {
    match address.to_canonical() {
        IpAddr::V4(address) => Host::Ipv4(address),
        IpAddr::V6(address) => Host::Ipv6(address),
    }
}

fn is_below(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> HostPattern {
        text.parse().expect(text)
    }

    #[test]
    fn each_form_matches_its_own_hosts_and_no_others() {
        for (written, matched, other) in [
            ("API.example.com.", "api.Example.com:1", "x.api.example.com:1"),
            ("example.com", "example.com.:8443", "example.com.test:8443"),
            ("example.com:443", "example.com:443", "example.com:80"),
            ("*.example.org", "a.b.example.org:1", "example.org:1"),
            ("*.example.org:443", "a.example.org:443", "badexample.org:443"),
            ("bücher.example", "xn--bcher-kva.example:1", "bucher.example:1"),
            ("192.0.2.7", "[::ffff:192.0.2.7]:1", "192.0.2.70:1"),
            ("2001:db8::1", "[2001:DB8:0::1]:1", "[2001:db8::2]:1"),
            ("[2001:db8::1]:81", "[2001:db8::1]:81", "[2001:db8::1]:80"),
            ("*:443", "example.com:443", "example.com:80"),
        ] {
            let matches = |target: &str| {
                let (host, port) = target.rsplit_once(':').unwrap();
                pattern(written).matches(&parse_host(host).unwrap(), port.parse().unwrap())
            };
            assert_eq!([matched, other].map(matches), [true, false], "{written}");
        }
    }

    #[test]
    fn each_mistake_has_its_own_message() {
        for (mistakes, message) in [
            (&["https://example.com", "tcp://example.com:1/"][..], HAS_SCHEME),
            (&["example.com/v1", "192.0.2.0/24"], HAS_PATH),
            (&["example.com:", "example.com:0", "example.com:65536", "example.com:*"], BAD_PORT),
            (&["*example.com", "api.*.com", "*.*", "192.0.2.*", "*.192.0.2.7"], BAD_WILDCARD),
            (
                &["", ".example.com", "a.test,b.test", "a.test b.test", "ada@a.test", "8080", ":80"],
                NOT_A_HOST,
            ),
        ] {
            for mistake in mistakes {
                assert_eq!(mistake.parse::<HostPattern>(), Err(message), "{mistake}");
            }
        }
    }

    #[test]
    fn a_pattern_covers_narrower_ones_and_not_the_other_way_round() {
        for (wider, narrower) in [
            ("example.com", "example.com:443"),
            ("*.example.com", "a.example.com"),
            ("*.example.com:443", "*.a.example.com:443"),
            ("*", "*:443"),
        ] {
            assert!(pattern(wider).covers(&pattern(narrower)), "{wider}");
            assert!(!pattern(narrower).covers(&pattern(wider)), "{narrower}");
        }
    }
}
