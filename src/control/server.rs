//! The gateway's side of the control socket.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use portico_protocol::redact::Redactor;
use portico_routes::{Admin, Gateway, ReloadCommand};
use portico_runtime::Budget;
use portico_telemetry::Incident;
use portico_upstream::Supervisor;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    message::{Answer, Identity, Request, Status, Upstream, WORK_TIMEOUT},
    socket::Listener,
    wire::Wire,
};
use crate::render;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: u64 = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Who the journal says has acted, where the admin UI names its user.
const ACTOR: &str = "(command line)";

/// The parts of a gateway that commands ask about and act on.
pub struct Server {
    pub identity: Identity,
    pub started: Instant,
    pub gateway: Arc<Gateway>,
    pub supervisor: Arc<Supervisor>,
    pub admin: Arc<Admin>,
    pub budget: Budget,
    pub redactor: Arc<Redactor>,
}

impl Server {
    /// Answers commands until the handle is dropped. A gateway that can have no socket still serves its clients.
    ///
    /// It is called before any child starts, since only a folder that exists can be hidden from one.
    pub async fn start(mut self, url: Option<String>) -> Option<AbortOnDropHandle<()>> {
        self.identity.url = url;
        let folder = super::folder(&self.gateway.config().state_dir);
        match Listener::bind(&folder).await {
            Ok(listener) => Some(AbortOnDropHandle::new(tokio::spawn(Arc::new(self).serve(listener)))),
            Err(error) if error.kind() == io::ErrorKind::Unsupported => None,
            Err(error) => {
                tracing::warn!(
                    "`portico status`, `reload` and `restart` will not find this gateway: it can have no socket in {}: {error}",
                    folder.display()
                );
                None
            }
        }
    }

    async fn serve(self: Arc<Self>, listener: Listener) {
        let mut connections = JoinSet::new();
        loop {
            let Ok(stream) = listener.accept().await else {
                // The usual cause is a lack of descriptors, which trying again at once would not mend.
                sleep(ACCEPT_RETRY_INTERVAL).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let is_busy = connections.len() >= MAX_CONNECTIONS;
            let busy = is_busy.then_some("it is busy with other commands");
            let refusal = listener.check_peer(&stream).err().or(busy);
            let mut wire = Wire::new(stream);
            if let Some(reason) = refusal {
                tracing::debug!("refused a command: {reason}");
                // One short line always fits a new socket's buffer, so a refused peer holds nothing up.
                drop(wire.send(&Answer::<Identity>::Err(reason.into())).await);
            } else {
                connections.spawn(Arc::clone(&self).converse(wire));
            }
        }
    }

    async fn converse(self: Arc<Self>, mut wire: Wire) -> io::Result<()> {
        wire.send(&Answer::Ok(&self.identity)).await?;
        let outcome = match wire.receive(MAX_REQUEST_BYTES, REQUEST_TIMEOUT).await {
            Ok(Request::Status) => return wire.send(&Answer::Ok(self.status())).await,
            Ok(_) if self.gateway.drain.is_leaving() => Err("the gateway is stopping".into()),
            Ok(Request::Reload) => self.reload(ReloadCommand::Reload).await,
            Ok(Request::ApplyEdit) => self.reload(ReloadCommand::ApplyEdit).await,
            Ok(Request::Restart(name)) => self.restart(&name).await,
            Err(error) => Err(error.to_string()),
        };
        wire.send(&outcome.map(|text| self.redacted(&text)).map_err(|text| self.redacted(&text))).await
    }

    fn redacted(&self, text: &str) -> String {
        self.redactor.text(text).into_owned()
    }

    fn status(&self) -> Status {
        let statuses = self.supervisor.statuses().into_iter();
        let redacted = statuses.map(|status| status.redacted(|cause| self.redacted(cause)));
        Status {
            uptime_seconds: self.started.elapsed().as_secs(),
            stopping: self.gateway.drain.is_leaving(),
            calls_in_flight: self.budget.calls.used(),
            upstreams: redacted.map(Upstream::from).collect(),
        }
    }

    async fn reload(&self, command: ReloadCommand) -> Answer<String> {
        if self.identity.config.is_none() {
            return Err("the demo has no config file to reload".into());
        }
        Incident::AdminAction.report("", ACTOR, "asked for a reload");
        self.admin.reload(command).await
    }

    async fn restart(&self, name: &str) -> Answer<String> {
        if !self.supervisor.restart(name) {
            return Err(self.why_not_running(name));
        }
        Incident::AdminAction.report(name, ACTOR, "restarted the upstream");
        let status = timeout(WORK_TIMEOUT, self.supervisor.restart_outcome(name)).await;
        let status = status.map_err(|_| format!("{name} is still starting after {WORK_TIMEOUT:?}"))?;
        let status = status.ok_or_else(|| format!("{name} has been removed meanwhile"))?;
        let caveat = match self.admin.has_unapplied_changes(name).await {
            true => "; it keeps its earlier settings until `portico reload`",
            false => "",
        };
        match Upstream::from(status) {
            Upstream { ok: true, state, tools, .. } => {
                Ok(format!("{name} is {state}, with {}{caveat}", render::counted(tools, "tool")))
            }
            Upstream { last_error, .. } => {
                let cause = last_error.map_or("is not up".into(), |error| error.message);
                Err(format!("{name} {cause}{caveat}"))
            }
        }
    }

    fn why_not_running(&self, name: &str) -> String {
        let config = self.gateway.config();
        let names: Vec<_> = config.upstreams.iter().map(|upstream| upstream.name.as_str()).collect();
        if names.contains(&name) {
            format!("{name} starts when the gateway's client connects")
        } else if names.is_empty() {
            "the gateway runs no upstream".into()
        } else {
            format!("the gateway runs no upstream named `{name}`; it has {}", names.join(", "))
        }
    }
}
