//! Confinement by namespaces and Landlock. `setup` runs in the launcher, and the rest in the gateway.

mod channel;
mod covered;
mod covers;
mod lineage;
mod links;
mod plan;
mod planner;
mod setup;
mod support;
mod turns;
mod watcher;

use std::{
    collections::BTreeSet,
    io,
    net::TcpListener,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::{process::Command, sync::OnceCell, task::spawn_blocking};
use tokio_util::task::AbortOnDropHandle;

use self::{
    channel::{GatewayEnd, OWN_BINARY, Reports},
    covers::Namespaces,
    plan::{Report, Task},
    planner::Planned,
    support::Support,
    turns::Turns,
    watcher::Watcher,
};
pub use self::{covers::Covers, lineage::Lineage, setup::run_if_launcher};
use crate::{
    error::{Result, Step},
    policy::{Access, Protected},
    spawner,
    summary::Summary,
};

/// Starts children through the launcher. It does nothing until the first one starts.
pub struct Confiner {
    state: Mutex<State>,
    support: OnceCell<Support>,
    has_sandbox: AtomicBool,
}

struct State {
    protected: Arc<Protected>,
    watching: Option<(Arc<Watcher>, AbortOnDropHandle<()>)>,
    /// What could not be hidden from some child.
    exposed: BTreeSet<PathBuf>,
}

impl Confiner {
    pub fn new(protected: Protected) -> Option<Self> {
        let state = State { protected: protected.into(), watching: None, exposed: BTreeSet::new() };
        Path::new(OWN_BINARY).exists().then(|| Self {
            state: state.into(),
            support: OnceCell::new(),
            has_sandbox: AtomicBool::new(false),
        })
    }

    pub fn reconfigure(&self, protected: Protected) {
        let mut state = self.state.lock();
        state.protected = protected.into();
        if let Some((watcher, _)) = &state.watching {
            watcher.reconfigure(Arc::clone(&state.protected));
        }
    }

    pub async fn spawn<T: Send + 'static>(
        &self,
        command: std::process::Command,
        access: Access,
        start: impl FnOnce(Command) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Covers, Option<TcpListener>)> {
        static STARTS: Turns = Turns::new();

        let support = self.support.get_or_try_init(probe).await?;
        STARTS.run(Box::pin(self.launch(support, command, access, start))).await
    }

    async fn launch<T: Send + 'static>(
        &self,
        support: &Support,
        command: std::process::Command,
        access: Access,
        start: impl FnOnce(Command) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Covers, Option<TcpListener>)> {
        // The count is taken first, so that no change goes unnoticed between the plan and the mounts.
        let watcher = support.namespaces.is_ok().then(|| self.watcher());
        let seen = watcher.as_ref().map_or(0, |watcher| watcher.changes());
        let protected = Arc::clone(&self.state.lock().protected);
        // Planning looks at hundreds of paths, and any of them may be on a file system that is slow or hangs.
        let planning = spawn_blocking({
            let support = support.clone();
            move || planner::plan(&command, &access, &protected, &support)
        });
        let Planned { plan, view, covered, exposed } = planning.await.step("plan its confinement")??;
        self.state.lock().exposed.extend(exposed);
        self.has_sandbox.fetch_or(plan.is_sandbox, Relaxed);

        let started = spawner::run(|| {
            GatewayEnd::new().and_then(|(channel, launcher)| Ok((channel, start(launcher)?)))
        });
        let (channel, process) = started.await.step(format_args!("run {}", plan.program.display()))?;
        let mut reports = channel.perform(&Task::Launch(plan)).await?;
        reports.check()?;
        let covers = watcher.zip(namespaces(&mut reports)?);
        let covers =
            covers.map(|(watcher, namespaces)| Covers::new(namespaces, view, covered, watcher, seen));
        Ok((process, covers.unwrap_or_default(), proxy_listener(&mut reports)?))
    }

    pub fn summary(&self) -> Option<Summary> {
        Some(self.support.get()?.summary(&self.state.lock().exposed, self.has_sandbox.load(Relaxed)))
    }

    fn watcher(&self) -> Arc<Watcher> {
        let State { protected, watching, .. } = &mut *self.state.lock();
        let (watcher, _) = watching.get_or_insert_with(|| {
            let watcher = Arc::new(Watcher::new(Arc::clone(protected)));
            (Arc::clone(&watcher), AbortOnDropHandle::new(tokio::spawn(watcher.run())))
        });
        Arc::clone(watcher)
    }
}

async fn probe() -> Result<Support> {
    let support = Support::probe().await?;
    // This also keeps out the user's own debuggers, so it is done only where no namespace keeps children out.
    if support.namespaces.is_err() {
        set_dumpable_behavior(DumpableBehavior::NotDumpable).step("protect the gateway's memory")?;
    }
    Ok(support)
}

/// The namespaces that a launcher has entered, if any. Their report is its first.
fn namespaces(reports: &mut Reports) -> Result<Option<Namespaces>> {
    let Some(&Report::Namespaces { has_user_namespace }) = reports.all.first() else { return Ok(None) };
    let mount = reports.take_descriptor()?;
    Ok(Some(Namespaces { mount, user: has_user_namespace.then(|| reports.take_descriptor()).transpose()? }))
}

/// The listener that a launcher has opened, if any. Its descriptor follows those of the namespaces.
fn proxy_listener(reports: &mut Reports) -> Result<Option<TcpListener>> {
    let has_one = reports.all.iter().any(|report| matches!(report, Report::ProxyListener));
    has_one.then(|| reports.take_descriptor().map(TcpListener::from)).transpose()
}
