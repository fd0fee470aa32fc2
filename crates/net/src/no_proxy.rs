//! `NO_PROXY`, which has no standard. Every form that curl, undici or httpx reads is read here.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

/// Whether any entry of the list matches this URL.
pub fn matches(list: &str, target: &Url) -> bool {
    list.split(',').flat_map(str::split_whitespace).any(|entry| entry_matches(entry, target))
}

fn entry_matches(entry: &str, target: &Url) -> bool {
    let (scheme, entry) = entry.split_once("://").unwrap_or(("all", entry));
    let (pattern, port) = split_port(entry.trim_end_matches('/'));
    let pattern = pattern.trim_matches(['[', ']']);
    let matches_host = match target.host() {
        _ if pattern == "*" => true,
        Some(Host::Domain(name)) => is_in_domain(name, pattern),
        Some(Host::Ipv4(address)) => is_in_network(address.into(), pattern),
        Some(Host::Ipv6(address)) => is_in_network(address.into(), pattern),
        None => false,
    };
    matches_host
        && ["all", target.scheme()].contains(&scheme)
        && port.is_none_or(|port| Some(port) == target.port_or_known_default())
}

fn split_port(entry: &str) -> (&str, Option<u16>) {
    // The last group of an IPv6 address is a port only after brackets.
    let split = entry.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    split.and_then(|(host, port)| Some((host, Some(port.parse().ok()?)))).unwrap_or((entry, None))
}

fn is_in_domain(name: &str, pattern: &str) -> bool {
    let domain = pattern.trim_start_matches('*').trim_matches('.').to_ascii_lowercase();
    let subdomain = name.trim_end_matches('.').strip_suffix(&domain);
    subdomain.is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
}

fn is_in_network(address: IpAddr, pattern: &str) -> bool {
    pattern.parse() == Ok(address) || pattern.parse().is_ok_and(|network: IpNet| network.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_matches_its_own_urls_and_no_others() {
        for (list, matched, other) in [
            ("example.com", "https://mcp.example.com", "https://badexample.com"),
            (".Example.com", "https://example.com.", "https://example.com.test"),
            ("*.example.com", "https://a.b.example.com", "https://example.org"),
            ("a.test b.test,, c.test", "http://b.test", "http://d.test"),
            ("example.com:443", "https://example.com", "https://example.com:8443"),
            ("https://example.com/", "https://example.com", "http://example.com"),
            ("192.0.2.0/24", "http://192.0.2.7", "http://198.51.100.7"),
            ("192.0.2.7:81", "http://192.0.2.7:81", "http://192.0.2.7"),
            ("2001:db8::1", "http://[2001:db8::1]", "http://[2001:db8::2]"),
            ("[2001:db8::1]:81", "http://[2001:db8::1]:81", "http://[2001:db8::1]"),
            ("2001:db8::/48", "http://[2001:db8::1]", "http://[2001:db8:1::1]"),
            ("*:81", "http://192.0.2.7:81", "http://example.com"),
        ] {
            assert_eq!(
                [matched, other].map(|url| matches(list, &url.parse().unwrap())),
                [true, false],
                "{list}"
            );
        }
        let url = "http://example.com".parse().unwrap();
        assert_eq!(["*", ".", ""].map(|list| matches(list, &url)), [true, false, false]);
    }
}
