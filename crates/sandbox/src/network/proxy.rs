//! The life of one child's proxy.

use std::{net::TcpListener, path::PathBuf, sync::Arc};

use portico_config::Command;
use tokio::task::spawn_blocking;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use super::{
    dial::Dialer,
    policy::Allowlist,
    registries::Registries,
    server::Server,
    variables::{OuterProxy, point_at_proxy},
};
use crate::error::{Result, Step};

/// Sets the variables with which a child in a sandbox finds its package registries and, if it has a `network` rule, its
/// proxy. `upstream` and `caller` are the names under which that proxy reports refusals.
pub async fn prepare_network(
    command: &mut Command,
    own_folders: &[PathBuf],
    upstream: &Arc<str>,
    caller: Option<&str>,
) -> Result<Option<PreparedProxy>> {
    let Some(sandbox) = command.confinement.sandbox().cloned() else { return Ok(None) };
    let reading = spawn_blocking({
        let command = command.clone();
        let writable = [&sandbox.write, own_folders].concat();
        move || Registries::of(&command, &writable)
    });
    let registries = reading.await.step("find its package registries")?;
    registries.hand_to(command, &sandbox.read);

    let Some(listed) = sandbox.network else { return Ok(None) };
    let dialer = Dialer {
        while_installing: Allowlist([listed.clone(), registries.hosts()].concat()),
        listed: Allowlist(listed),
        installed: CancellationToken::new(),
        outer_proxy: OuterProxy::take_from(&mut command.env),
    };
    point_at_proxy(&mut command.env, dialer.while_installing.has_loopback());
    let server = Server { upstream: Arc::clone(upstream), caller: caller.map(String::from), dialer };
    Ok(Some(PreparedProxy(server)))
}

/// A proxy whose child has yet to be launched.
pub struct PreparedProxy(Server);

impl PreparedProxy {
    /// Serves on the listener that the child's launcher has opened.
    pub fn start(self, listener: TcpListener) -> Result<Proxy> {
        let listener = listener.set_nonblocking(true).and_then(|()| listener.try_into());
        let listener = listener.step("serve its sandbox's proxy")?;
        let installed = self.0.dialer.installed.clone();
        Ok(Proxy { installed, _serving: AbortOnDropHandle::new(tokio::spawn(self.0.run(listener))) })
    }
}

/// A running proxy. Dropping it closes the listener and every connection.
pub struct Proxy {
    installed: CancellationToken,
    _serving: AbortOnDropHandle<()>,
}

impl Proxy {
    /// The child can reach its package registries until this is dropped. Anyone can publish to a public one, so it
    /// would be a way out for whatever the server is told afterwards.
    pub fn install_guard(&self) -> DropGuard {
        self.installed.clone().drop_guard()
    }
}
