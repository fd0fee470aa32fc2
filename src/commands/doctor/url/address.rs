//! Whether a host can be reached from Anthropic's network.

use std::{io, net::IpAddr, time::Duration};

use portico_config::is_public;
use reqwest::Url;
use tokio::{net::lookup_host, time::timeout};

use super::Step;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn resolve(url: &Url) -> io::Result<Vec<IpAddr>> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let mut addresses: Vec<_> =
        timeout(LOOKUP_TIMEOUT, lookup_host((host, 0))).await??.map(|found| found.ip()).collect();
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

/// Every address has to be public, one has to be IPv4, and the port has to be 443.
pub fn check(check: &'static str, url: &Url, addresses: &io::Result<Vec<IpAddr>>) -> Step {
    let host = url.host_str().unwrap_or_default();
    let addresses = match addresses {
        Ok(addresses) => addresses,
        Err(error) => {
            let fix = "Check the spelling, and give the name an A record in public DNS.";
            return Step::fail(check, format_args!("{host} does not resolve: {error}"), fix);
        }
    };
    let ipv4 = addresses.iter().find(|address| address.is_ipv4());
    let wrong_address = match addresses.iter().find(|address| !is_public(**address)) {
        Some(_) if portico_config::is_loopback(host) => Some((
            format!("{host} is this machine"),
            "Claude.ai connects from the internet: publish it under a public name, as with a tunnel.",
        )),
        Some(private) => Some((
            format!("{host} has the address {private}, which is not public"),
            "Claude.ai connects from the internet: give the name public addresses alone, or use a tunnel. If a \
             VPN or a hosts file gives this machine other answers than public DNS, check from outside.",
        )),
        None if ipv4.is_some() => None,
        None => Some((format!("{host} has no IPv4 address"), "Add an A record, or use a tunnel.")),
    };
    let port = url.port_or_known_default().filter(|port| *port != 443);
    let wrong_port = port.map(|port| (format!("the port is {port}"), "Serve it on port 443."));
    let (details, fixes): (Vec<_>, Vec<_>) = wrong_address.into_iter().chain(wrong_port).unzip();
    match ipv4.filter(|_| details.is_empty()) {
        Some(address) => Step::ok(check, format_args!("{host} is at {address}, on port 443")),
        None => Step::fail(check, details.join(", and "), fixes.join(" ")),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::report::Status, *};

    #[test]
    fn only_a_name_with_public_addresses_and_ipv4_on_port_443_passes() {
        let private = |address| format!("gw has the address {address}, which is not public");
        for (url, addresses, status, detail, fix) in [
            ("https://gw", "11.0.0.1 2003::1", Status::Ok, "gw is at 11.0.0.1, on port 443", ""),
            ("https://gw:8443", "11.0.0.1", Status::Fail, "the port is 8443", "port 443"),
            ("http://gw", "11.0.0.1", Status::Fail, "the port is 80", "port 443"),
            ("https://gw", "2003::1", Status::Fail, "gw has no IPv4 address", "A record"),
            ("https://gw", "100.64.0.7", Status::Fail, &private("100.64.0.7"), "VPN"),
            ("https://gw", "11.0.0.1 192.168.0.2", Status::Fail, &private("192.168.0.2"), "alone"),
            ("https://gw", "11.0.0.1 fd00::1", Status::Fail, &private("fd00::1"), "alone"),
            ("https://[::1]:1", "::1", Status::Fail, "[::1] is this machine, and the port is 1", "tunnel"),
        ] {
            let addresses = addresses.split(' ').map(|address| address.parse().unwrap()).collect();
            let step = check("address", &url.parse().unwrap(), &Ok(addresses));
            assert_eq!((step.status, &*step.detail), (status, detail));
            assert!(step.fix.unwrap_or_default().contains(fix), "{detail}");
        }
    }

    #[test]
    fn a_name_that_does_not_resolve_fails() {
        let step = check("address", &"https://gw".parse().unwrap(), &Err(io::Error::other("no such name")));
        assert_eq!((step.status, &*step.detail), (Status::Fail, "gw does not resolve: no such name"));
    }
}
