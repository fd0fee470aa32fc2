//! The ports on which the gateway listens. They belong to the process, so every sandbox in it shares them.

use std::{
    collections::BTreeSet,
    net::{IpAddr, UdpSocket},
};

use parking_lot::RwLock;

static PORTS: RwLock<BTreeSet<u16>> = RwLock::new(BTreeSet::new());

/// Keeps every child with a `network` rule from this port, on all of this machine's addresses.
pub fn protect_port(port: u16) {
    PORTS.write().insert(port);
}

pub fn is_protected(port: u16) -> bool {
    PORTS.read().contains(&port)
}

/// Whether an address may be one of this machine's. Only those can be bound, and any other failure leaves it in doubt.
pub fn may_be_this_machine(address: IpAddr) -> bool {
    let bound = UdpSocket::bind((address.to_canonical(), 0));
    !bound.is_err_and(|error| error.kind() == std::io::ErrorKind::AddrNotAvailable)
}
