//! Opening the link to a child process, which may take more than one process.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use portico_config::CommandTemplate;
use portico_protocol::{CallError, Era, FailureReason};
use portico_sandbox::Proxy;
use tokio::{process::ChildStdout, time::sleep};
use tokio_util::{
    sync::DropGuard,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::{Opened, ReaderGuard};
use crate::{
    folders::{FolderKey, InstanceCommand},
    mcp::link::{
        Link, LinkContext, Server,
        handshake::{Handshake, ModernFirst},
        inbound::Inbound,
    },
    transport::{Child, EXIT_DELAY, Pipe, Transport, TransportError},
};

/// Starts a child and shakes hands with it.
///
/// A child that logs that it cannot read the client capabilities answers nothing afterwards. It is started once more
/// and offered the basic ones. Java servers often log to a file, so with those a silence or an exit is enough.
pub async fn open(
    command: &CommandTemplate,
    folder_key: &FolderKey,
    startup_timeout: Duration,
    forced_era: Option<Era>,
    context: &Arc<LinkContext>,
) -> Opened {
    let mut child = StartingChild::spawn(command, folder_key, context).await?;
    let rejected = &context.stderr.rejected_capabilities;
    let may_reject_silently = runs_on_java(command)
        && forced_era != Some(Era::Modern)
        && context.offer.to_json() != context.offer.to_basic_json();
    tokio::select! {
        biased;
        opened = child.shake_hands(forced_era) => {
            if opened.is_ok() || !(rejected.is_cancelled() || may_reject_silently) {
                return opened;
            }
        }
        () = rejected.cancelled() => {}
        () = sleep(startup_timeout), if may_reject_silently => {}
    }
    rejected.cancel();
    child.respawn().await?;
    child.shake_hands(forced_era).await
}

pub fn runs_on_java(command: &CommandTemplate) -> bool {
    command.program.file_stem().is_some_and(|name| name == "java" || name == "jbang")
        || command.args.iter().any(|argument| argument.to_string().ends_with(".jar"))
}

struct StartingChild<'a> {
    command: &'a CommandTemplate,
    folder_key: &'a FolderKey,
    handshake: Handshake,
    /// This is empty once the child's process group is gone.
    running: TaskTracker,
    /// A child in a sandbox reaches its package registries only until the handshake is over.
    _installing: Option<DropGuard>,
}

impl<'a> StartingChild<'a> {
    async fn spawn(
        command: &'a CommandTemplate,
        folder_key: &'a FolderKey,
        context: &Arc<LinkContext>,
    ) -> Result<Self, CallError> {
        let prepared = InstanceCommand::prepare(command, folder_key).await.map_err(|error| {
            TransportError::unsent(FailureReason::Unavailable, &error).caused_by(error).at(&context.upstream)
        })?;
        let spawned = Child::spawn(
            Arc::clone(&context.upstream),
            context.owner.as_ref().map(|(caller, _)| caller.name()),
            &context.launcher,
            &prepared,
            context.installed.as_deref(),
            Arc::clone(&context.stderr),
        );
        let (child, stdin, stdout) = spawned.await.map_err(|error| error.at(&context.upstream))?;
        let installing = child.proxy.as_ref().map(Proxy::install_guard);
        let (pipe, writer) = Pipe::new(stdin, child.covers.clone());
        let link = Link::new(context, Transport::Pipe(pipe));
        let running = TaskTracker::new();
        let life = run(ReaderGuard(Arc::clone(&link)), child, stdout, writer).then(|()| prepared.clean_up());
        context.tasks.spawn(running.track_future(life));
        running.close();
        Ok(Self { command, folder_key, handshake: Handshake::new(link), running, _installing: installing })
    }

    async fn respawn(&mut self) -> Result<(), CallError> {
        let link = &self.handshake.link;
        tracing::debug!(upstream = %link.context.upstream, "starting the child again for another handshake");
        link.closed.cancel();
        self.running.wait().await;
        *self = Self::spawn(self.command, self.folder_key, &link.context).await?;
        Ok(())
    }

    async fn shake_hands(&mut self, forced_era: Option<Era>) -> Opened {
        let server = match (forced_era, &self.handshake.link.context.owner) {
            (Some(era), _) => self.handshake.in_era(era).await?,
            (None, Some((_, Era::Modern))) => self.shake_hands_modern_first().await?,
            // One process has one era, and tools that were written for the legacy era often fail in the modern one.
            (None, _) => match self.handshake.legacy_first().await? {
                // Its tools that need a task would fail in this era.
                server if server.declares_tasks_extension() && !server.runs_tools_as_tasks() => {
                    self.respawn().await?;
                    self.shake_hands_modern_first().await?
                }
                server => server,
            },
        };
        self.handshake.finish(server).await
    }

    async fn shake_hands_modern_first(&mut self) -> Result<Server, CallError> {
        match self.handshake.modern_first().await? {
            ModernFirst::Settled(server) => Ok(server),
            ModernFirst::Respawn(era) => {
                self.respawn().await?;
                self.handshake.in_era(era).await
            }
        }
    }
}

/// Moves messages to and from a child until either it or its link ends, and then stops its process group.
async fn run(
    guard: ReaderGuard,
    mut child: Child,
    stdout: ChildStdout,
    writer: impl Future<Output = std::io::Result<()>> + Send + 'static,
) {
    let ReaderGuard(link) = &guard;
    let mut writer = AbortOnDropHandle::new(tokio::spawn(writer));
    let reading = Pipe::read(stdout, link.context.message_limit, |frame| Inbound::receive_frame(link, frame));
    let mut reading = Box::pin(reading);
    // The last replies may still be in the pipe when the child exits or stops reading. The pipe itself does not
    // end if a process that the child started holds it open.
    let was_stopped = tokio::select! {
        () = link.closed() => true,
        () = &mut reading => false,
        () = child.group.exited().then(|_| sleep(EXIT_DELAY)) => false,
        () = (&mut writer).then(|_| sleep(EXIT_DELAY)) => false,
    };
    if !was_stopped {
        link.closed.cancel();
        link.close(TransportError::sent(FailureReason::Disconnected, child.exit_reason().await));
    }
    link.fail_all();
    drop(writer);
    tokio::select! {
        () = child.group.stop() => {}
        // A child that writes while it shuts down must not find the pipe full or broken.
        () = reading.then(|()| std::future::pending()), if was_stopped => {}
    }
}
