//! Keeping the gateway's files hidden from a running child when they are replaced.

use std::{
    os::fd::OwnedFd,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use tokio::{sync::Mutex, task::spawn_blocking};

use super::{
    channel::GatewayEnd,
    covered::Covered,
    plan::{Cover, Rule, Task},
    planner::View,
    turns::Turns,
    watcher::Watcher,
};
use crate::error::{LaunchError, Result, Step};

/// The mounts that hide the gateway's files from one child. The default is for a child that has none.
#[derive(Clone, Default)]
pub struct Covers(Option<Arc<Mounted>>);

/// The namespaces of a running child.
pub struct Namespaces {
    pub mount: OwnedFd,
    pub user: Option<OwnedFd>,
}

struct Mounted {
    namespaces: Namespaces,
    view: View,
    watcher: Arc<Watcher>,
    /// The watcher's count of changes when `covered` was last brought up to date.
    seen: AtomicU64,
    covered: Mutex<Vec<Covered>>,
}

impl Covers {
    /// The covers of a child that was planned when `watcher` had counted `seen` changes.
    pub(super) fn new(
        namespaces: Namespaces,
        view: View,
        covered: Vec<Covered>,
        watcher: Arc<Watcher>,
        seen: u64,
    ) -> Self {
        Self(Some(Arc::new(Mounted {
            namespaces,
            view,
            watcher,
            seen: seen.into(),
            covered: covered.into(),
        })))
    }

    /// Returns once every file that has been replaced so far is hidden again, which is usually at once.
    pub async fn renew(&self) -> Result<()> {
        match &self.0 {
            Some(mounted) if mounted.watcher.changes() != mounted.seen.load(SeqCst) => {
                Box::pin(mounted.renew()).await
            }
            _ => Ok(()),
        }
    }

    /// Hides each file again as soon as it is replaced. If that fails, the child must be stopped.
    pub async fn keep_renewing(&self) -> LaunchError {
        // One change concerns every child. A call does not wait in this queue, since it renews its child's covers itself.
        static RENEWALS: Turns = Turns::new();

        let Some(mounted) = &self.0 else { return std::future::pending().await };
        loop {
            mounted.watcher.changed_since(mounted.seen.load(SeqCst)).await;
            if let Err(error) = Box::pin(RENEWALS.run(self.renew())).await {
                return error;
            }
        }
    }
}

impl Mounted {
    async fn renew(&self) -> Result<()> {
        let mut covered = self.covered.lock().await;
        let changes = self.watcher.changes();
        let wanted = Covered::all(&self.view.covers(&self.watcher.protected()));
        let missing = wanted.iter().filter(|cover| !covered.contains(cover));
        let missing: Vec<_> = missing.map(|missing| missing.cover.clone()).collect();
        if !missing.is_empty() {
            tracing::debug!(files = missing.len(), "hiding replaced files from a child");
            self.mount(missing).await?;
        }
        *covered = wanted;
        self.seen.store(changes, SeqCst);
        Ok(())
    }

    /// Has a launcher enter the child's namespaces, which a process with threads cannot do.
    async fn mount(&self, covers: Vec<Rule<Cover>>) -> Result<()> {
        let Namespaces { mount, user } = &self.namespaces;
        let start = async {
            let (channel, mut command) = GatewayEnd::new()?;
            let user = user.as_ref().map(OwnedFd::try_clone).transpose()?;
            command.stdin(mount.try_clone()?).stdout(user.map_or_else(Stdio::null, Stdio::from));
            // This launcher is over in a moment, so it need not wait for the thread that starts children.
            std::io::Result::Ok((channel, spawn_blocking(move || command.kill_on_drop(true).spawn()).await??))
        };
        let (channel, mut launcher) = start.await.step("start the launcher")?;
        channel.perform(&Task::Renew { covers, has_user_namespace: user.is_some() }).await?.check()?;
        let status = launcher.wait().await.step("wait for the launcher")?;
        let outcome = status.success().then_some(()).ok_or_else(|| std::io::Error::other(status.to_string()));
        outcome.step("hide a replaced file")
    }
}
