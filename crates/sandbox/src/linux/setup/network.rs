//! Entering a network namespace, and opening the listener of the child's proxy there.

use std::{io, net::TcpListener, os::fd::AsFd};

use nix::sched::{CloneFlags, unshare};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::{
    error::{Result, Step},
    linux::{channel::LauncherEnd, plan::Report},
    network::PROXY_ADDRESS,
};

/// The loopback interface has this index in every namespace.
const LOOPBACK_INDEX: u32 = 1;
const STEP: &str = "enforce its sandbox, whose `network` needs a network namespace";

/// A socket stays in the namespace in which it was made, so the gateway can accept on this one from outside.
pub fn isolate(channel: &LauncherEnd) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).step(STEP)?;
    bring_loopback_up().step(STEP)?;
    let listener = TcpListener::bind(PROXY_ADDRESS).step(STEP)?;
    channel.report(&Report::ProxyListener, &[listener.as_fd()])
}

/// Does what `ip link set lo up` does. The `ioctl` for it would need `unsafe`.
fn bring_loopback_up() -> io::Result<()> {
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    let request = [
        // A `nlmsghdr`: the length, the type, the flags, and no sequence number or port.
        &32_u32.to_ne_bytes()[..],
        &libc::RTM_SETLINK.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16).to_ne_bytes(),
        &[0; 8],
        // An `ifinfomsg`: no family or type, the interface, its new flags, and the flags that are to change.
        &[0; 4],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &up,
        &up,
    ];
    let kernel = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    rustix::io::write(&kernel, &request.concat())?;
    // The answer is a `nlmsghdr` and then an error number, negated.
    let mut answer = [0; 20];
    rustix::io::read(&kernel, &mut answer)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
