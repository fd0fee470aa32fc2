//! Opening the links to an upstream: which transport, and which eras.

use std::{sync::Arc, time::Duration};

use futures_util::future::{Either, FutureExt, select};
use portico_config::{Command, Launch, Protocol, Remote, RemoteKind, UpstreamConfig};
use portico_protocol::{CallError, Era, FailureReason, UpstreamFailure, framing::SseEvent};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{Context, Link, handshake::Probe};
use crate::transport::{Child, Endpoint, Pipe, Sse, Streamable, Transport, TransportError};

/// How much longer than the first era's handshake the second may take. Some servers never answer it.
const SECOND_ERA: Duration = Duration::from_secs(1);
const GOODBYE: Duration = Duration::from_secs(2);

type Opened = Result<Arc<Link>, CallError>;

/// Connects, and returns the link to use for clients of each era. The two are often the same.
pub async fn connect(config: &UpstreamConfig, context: &Arc<Context>) -> Result<[Arc<Link>; 2], CallError> {
    let forced = match config.protocol {
        Protocol::Auto => None,
        Protocol::Legacy => Some(Era::Legacy),
        Protocol::Modern => Some(Era::Modern),
    };
    match &config.launch {
        Launch::Command(command) => {
            child(command, config.startup_timeout, forced, context).await.map(for_both)
        }
        Launch::Remote(remote) => {
            let account = context.accounts.of(&config.name, &config.launch);
            let endpoint = Endpoint::new(remote, account, context.message_limit, &context.budget);
            self::remote(remote, Arc::new(endpoint.map_err(|fault| context.failure(fault))?), forced, context)
                .await
        }
        Launch::Blocked(why) => Err(context.failure(TransportError::unsent(
            FailureReason::Unavailable,
            format_args!("cannot start: {why}"),
        ))),
    }
}

fn for_both(link: Arc<Link>) -> [Arc<Link>; 2] {
    [Arc::clone(&link), link]
}

/// A child that logs that it cannot read the handshake answers nothing afterwards. It is started once more, and
/// then gets the basic offer. Java servers often log to a file, so with those a silence or an exit is enough.
async fn child(
    command: &Command,
    startup_timeout: Duration,
    forced: Option<Era>,
    context: &Arc<Context>,
) -> Opened {
    let mut process = spawn(command, context)?;
    let rejected = &context.stderr.rejected_member;
    let may_reject_silently = runs_on_java(command)
        && forced != Some(Era::Modern)
        && context.offer.to_json() != context.offer.to_basic_json();
    tokio::select! {
        biased;
        opened = greet_child(&mut process, command, forced, context) => {
            if opened.is_ok() || !(rejected.is_cancelled() || may_reject_silently) {
                return opened;
            }
        }
        () = rejected.cancelled() => {}
        () = sleep(startup_timeout), if may_reject_silently => {}
    }
    rejected.cancel();
    process.respawn(command, context).await?;
    greet_child(&mut process, command, forced, context).await
}

/// How long a start may take. A Java child has a `startup_timeout` for each try, since its silence may be a slow start.
pub fn start_limit(config: &UpstreamConfig) -> Duration {
    match &config.launch {
        Launch::Command(command) if runs_on_java(command) => config.startup_timeout * 2,
        _ => config.startup_timeout,
    }
}

fn runs_on_java(command: &Command) -> bool {
    command.program.file_stem().is_some_and(|name| name == "java" || name == "jbang")
        || command.args.iter().any(|argument| argument.ends_with(".jar"))
}

/// A child's link. `running` is empty once its process group is gone.
struct Process {
    link: Arc<Link>,
    running: TaskTracker,
}

impl Process {
    async fn respawn(&mut self, command: &Command, context: &Arc<Context>) -> Result<(), CallError> {
        self.link.closed.cancel();
        self.running.wait().await;
        *self = spawn(command, context)?;
        Ok(())
    }
}

async fn greet_child(
    process: &mut Process,
    command: &Command,
    forced: Option<Era>,
    context: &Arc<Context>,
) -> Opened {
    let server = match (forced, &context.owner) {
        (Some(era), _) => process.link.greet(era).await?,
        (None, Some((_, Era::Modern))) => match process.link.greet_modern_first().await? {
            Probe::Settled(server) => server,
            Probe::Respawn(era) => {
                process.respawn(command, context).await?;
                process.link.greet(era).await?
            }
        },
        // One process has one era, and tools written for the old one often fail in the new.
        (None, _) => process.link.greet_legacy_first().await?,
    };
    Arc::clone(&process.link).establish(server).await
}

/// The link of a task that reads a stream which all calls share. However that task ends, even by a panic,
/// its calls fail at once and the upstream can be started again.
pub(super) struct Reader(pub Arc<Link>);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.closed.cancel();
        self.0.hang_up();
    }
}

/// Starts a child, and the task that reads from it and ends once its group is gone.
fn spawn(command: &Command, context: &Arc<Context>) -> Result<Process, CallError> {
    let (mut child, stdin, stdout) =
        Child::spawn(Arc::clone(&context.upstream), command, Arc::clone(&context.stderr))
            .map_err(|fault| context.failure(fault))?;
    let (pipe, writer) = Pipe::new(stdin);
    let link = Link::new(context, Transport::Pipe(pipe));
    let reader = Reader(Arc::clone(&link));
    let running = TaskTracker::new();
    let token = running.token();
    running.close();
    context.tasks.spawn(async move {
        let _token = token;
        let Reader(link) = &reader;
        let mut writer = AbortOnDropHandle::new(tokio::spawn(writer));
        let mut reading = Box::pin(Pipe::read(stdout, link.context.message_limit, |frame| link.receive_frame(frame)));
        let stopped = tokio::select! {
            () = link.closed() => true,
            () = &mut reading => false,
            () = child.exited() => false,
            // Its last replies may still be in the pipe.
            _ = async { drop((&mut writer).await); tokio::time::sleep(Duration::from_millis(250)).await } => false,
        };
        if !stopped {
            link.closed.cancel();
            link.close(TransportError::sent(FailureReason::Disconnected, child.obituary().await));
        }
        link.hang_up();
        drop(writer);
        if stopped {
            // A child that writes while it shuts down must not find the pipe full or broken.
            tokio::select! {
                () = child.stop() => {}
                () = async { reading.await; std::future::pending().await } => {}
            }
        } else {
            child.stop().await;
        }
    });
    Ok(Process { link, running })
}

async fn remote(
    remote: &Remote,
    endpoint: Arc<Endpoint>,
    forced: Option<Era>,
    context: &Arc<Context>,
) -> Result<[Arc<Link>; 2], CallError> {
    let open = |era| match era {
        Era::Legacy => legacy_remote(remote.kind, &endpoint, context).boxed(),
        Era::Modern => streamable(era, &endpoint, context).boxed(),
    };
    if let Some(era) = forced.or((remote.kind == Some(RemoteKind::Sse)).then_some(Era::Legacy)) {
        return open(era).await.map(for_both);
    }
    let started = Instant::now();
    let (era, first, second) = match select(open(Era::Legacy), open(Era::Modern)).await {
        Either::Left((first, second)) => (Era::Legacy, first, second),
        Either::Right((first, second)) => (Era::Modern, first, second),
    };
    let (era, link, other) = match first {
        Ok(link) => (era, link, timeout(SECOND_ERA + started.elapsed(), second).await.ok()),
        Err(error) => match second.await {
            Ok(link) => (era.other(), link, Some(Err(error))),
            Err(later) if era == Era::Legacy => return Err(more_telling(error, later)),
            Err(later) => return Err(more_telling(later, error)),
        },
    };
    let other = match other {
        // A server that is only just coming up says nothing about its eras, and this one has come up since.
        Some(Err(error)) if is_inconclusive(&error) => timeout(SECOND_ERA, open(era.other())).await.ok(),
        other => other,
    };
    if other.as_ref().is_none_or(|other| other.as_ref().is_err_and(is_inconclusive)) {
        tracing::warn!(upstream = %context.upstream, "it gave no clear answer in the {:?} era, so it is spoken to in the other until it reconnects", era.other());
    }
    let mut links = for_both(link);
    if let Some(Ok(other)) = other {
        links[era.other() as usize] = other;
    }
    Ok(links)
}

/// Most servers are of the legacy era. But if the modern attempt failed over credentials, those come first.
fn more_telling(legacy: CallError, modern: CallError) -> CallError {
    match modern {
        CallError::Failed(UpstreamFailure {
            reason: FailureReason::NeedsSignIn | FailureReason::Unauthorized,
            ..
        }) => modern,
        _ => legacy,
    }
}

fn is_inconclusive(error: &CallError) -> bool {
    matches!(
        error,
        CallError::Failed(UpstreamFailure {
            reason: FailureReason::Unavailable | FailureReason::Disconnected | FailureReason::Overloaded,
            ..
        })
    )
}

async fn legacy_remote(kind: Option<RemoteKind>, endpoint: &Arc<Endpoint>, context: &Arc<Context>) -> Opened {
    if kind == Some(RemoteKind::Sse) {
        return sse(endpoint, context).await;
    }
    match streamable(Era::Legacy, endpoint, context).await {
        // An unreachable server, a refused credential or a 5xx says nothing about the transport.
        Err(error @ CallError::Failed(UpstreamFailure { reason: FailureReason::BadResponse, .. }))
            if kind.is_none() =>
        {
            sse(endpoint, context).await.map_err(|second| match second {
                CallError::Failed(UpstreamFailure { reason: FailureReason::BadResponse, .. }) => error,
                second => second,
            })
        }
        outcome => outcome,
    }
}

async fn streamable(era: Era, endpoint: &Arc<Endpoint>, context: &Arc<Context>) -> Opened {
    let wire = Arc::new(Streamable::new(Arc::clone(endpoint)));
    let link = Link::new(context, Transport::Streamable(Arc::clone(&wire)));
    let closed = link.closed.clone();
    context.tasks.spawn(async move {
        closed.cancelled().await;
        drop(timeout(GOODBYE, wire.end_session()).await);
    });
    shake_hands(link, era).await
}

async fn sse(endpoint: &Arc<Endpoint>, context: &Arc<Context>) -> Opened {
    let (wire, mut events) = Sse::open(Arc::clone(endpoint)).await.map_err(|fault| context.failure(fault))?;
    let link = Link::new(context, Transport::Sse(Arc::new(wire)));
    let reader = Reader(Arc::clone(&link));
    context.tasks.spawn(async move {
        let Reader(reader) = &reader;
        while let Some(event) = reader.closed.run_until_cancelled(events.next()).await {
            match event {
                Ok(Some(SseEvent::Message(frame))) => reader.receive_frame(frame).await,
                Ok(Some(SseEvent::Endpoint(_))) => {}
                Ok(None) => {
                    reader.close(TransportError::sent(FailureReason::Disconnected, "closed its event stream"))
                }
                Err(fault) => reader.close(fault),
            }
        }
    });
    shake_hands(link, Era::Legacy).await
}

/// Closes the link if the handshake fails or is given up on.
async fn shake_hands(link: Arc<Link>, era: Era) -> Opened {
    let unfinished = link.closed.clone().drop_guard();
    let server = link.greet(era).await?;
    let link = link.establish(server).await?;
    unfinished.disarm();
    Ok(link)
}
