//! Where an address leads: to this machine, to the internet, or to neither.

use std::net::IpAddr;

use ipnet::IpNet;
use url::Url;

/// IANA's special-purpose blocks and multicast. Those of IPv6 are listed only if they are within [`GLOBAL_V6`].
const SPECIAL: &[&str] = &[
    "0.0.0.0/8",        // "this network", which reaches this machine
    "10.0.0.0/8",       // private
    "100.64.0.0/10",    // carrier-grade NAT, and overlay networks
    "127.0.0.0/8",      // loopback
    "168.63.129.16/32", // Azure serves its virtual machines from this address, which no registry marks
    "169.254.0.0/16",   // link-local, where clouds keep their metadata services
    "172.16.0.0/12",    // private
    "192.0.0.0/24",     // protocol assignments
    "192.0.2.0/24",     // documentation
    "192.88.99.0/24",   // 6to4 relays
    "192.168.0.0/16",   // private
    "198.18.0.0/15",    // benchmarking
    "198.51.100.0/24",  // documentation
    "203.0.113.0/24",   // documentation
    "224.0.0.0/4",      // multicast
    "240.0.0.0/4",      // reserved, and broadcast
    "2001::/23",        // protocol assignments, Teredo among them
    "2001:db8::/32",    // documentation
    "2002::/16",        // 6to4, a tunnel to any IPv4 address
    "3fff::/20",        // documentation
];
/// All of IPv6 that has been given out for use on the internet.
const GLOBAL_V6: &str = "2000::/3";
/// How a network with only IPv6 reaches an IPv4 address, which follows this prefix.
const NAT64: &str = "64:ff9b::/96";

/// Whether a host, as a URL spells it, is this machine.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

/// Whether what is sent to a URL would cross a network unencrypted.
pub fn is_cleartext(url: &Url) -> bool {
    url.scheme() == "http" && !url.host_str().is_some_and(is_loopback)
}

/// Whether an address is that of a host on the internet.
///
/// An IPv4 address in IPv6 form, mapped or behind NAT64, is judged as itself. Tunnels are never public.
pub fn is_public(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_within = |block: &str| block.parse::<IpNet>().expect("the block is valid").contains(&address);
    match address {
        IpAddr::V6(address) if is_within(NAT64) => is_public((address.to_bits() as u32).to_be_bytes().into()),
        _ => (address.is_ipv4() || is_within(GLOBAL_V6)) && !SPECIAL.iter().copied().any(is_within),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all(addresses: &str, public: bool) {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().expect(address)), public, "{address}");
        }
    }

    #[test]
    fn a_special_block_is_not_public_at_either_end() {
        let ends = "
            0.0.0.0 0.255.255.255  10.0.0.0 10.255.255.255  100.64.0.0 100.127.255.255
            127.0.0.0 127.255.255.255  169.254.0.0 169.254.255.255  172.16.0.0 172.31.255.255
            192.0.0.0 192.0.0.255  192.0.2.0 192.0.2.255  192.88.99.0 192.88.99.255
            192.168.0.0 192.168.255.255  198.18.0.0 198.19.255.255  198.51.100.0 198.51.100.255
            203.0.113.0 203.0.113.255  224.0.0.0 239.255.255.255  240.0.0.0 255.255.255.255  168.63.129.16
            :: ::1  100:: 100::ffff  1fff:ffff::  2001:: 2001:1ff:ffff::  2001:db8:: 2001:db8:ffff::
            2002:: 2002:ffff::  3fff:: 3fff:fff::  4000::  5f00::1  fc00:: fdff::  fe80:: febf::  fec0::  ff02::1";
        assert_all(ends, false);
    }

    #[test]
    fn the_neighbours_of_special_blocks_are_public() {
        let neighbours = "
            1.0.0.0  9.255.255.255 11.0.0.0  100.63.255.255 100.128.0.0  126.255.255.255 128.0.0.0
            169.253.255.255 169.255.0.0  172.15.255.255 172.32.0.0  191.255.255.255 192.0.1.0 192.0.3.0
            192.88.98.255 192.88.100.0  192.167.255.255 192.169.0.0  198.17.255.255 198.20.0.0
            198.51.99.255 198.51.101.0  203.0.112.255 203.0.114.0  223.255.255.255
            2000::1  2001:200::  2001:db7:ffff:: 2001:db9::  2003::  3fff:1000::";
        assert_all(neighbours, true);
    }

    #[test]
    fn an_ipv4_address_cannot_hide_in_an_ipv6_one() {
        let hidden = "
            ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 ::10.0.0.1 64:ff9b::127.0.0.1 64:ff9b::169.254.0.1
            64:ff9b:1::11.0.0.0 2002:7f00:1:: 2002:a00:1::1 2001:0:b00:0:0:0:80ff:fffe";
        assert_all(hidden, false);
        assert_all("::ffff:11.0.0.0 64:ff9b::11.0.0.0", true);
    }
}
