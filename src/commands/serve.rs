//! `portico serve`.

use std::{io, sync::Arc, time::Duration};

use anyhow::Context;
use portico_config::{Loaded, Sources, Transport};
use portico_protocol::random_id;
use portico_routes::{Applied, Host, Signer};
use portico_store::Store;
use tokio::{
    runtime::{Builder, Runtime},
    sync::mpsc,
    task::JoinSet,
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{client_config, source::Source};
use crate::{
    listener::{ConnectionLimiter, Listener},
    redaction, reload,
    reload::{Contents, Reloader},
    signals, stack,
    stack::Stacks,
    telemetry::Telemetry,
};

/// How long calls in flight get to finish. With the time to stop children, it fits the 30 seconds that
/// Kubernetes allows by default.
const DRAIN_LIMIT: Duration = Duration::from_secs(25);
/// How long after the listener has stopped a balancer's last request may still arrive.
const LAST_REQUESTS: Duration = Duration::from_secs(1);

const OPEN_FILES: u64 = 1 << 17;
const LAST_TASKS: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico serve --demo
  portico serve -c claude_desktop_config.json
  portico serve -c portico.yaml --watch-config
  portico serve -c portico.yaml --stdio")]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Serve one client on standard input and output instead of HTTP
    #[arg(long, conflicts_with = "listen")]
    stdio: bool,
    /// Listen on this address; port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Serve a small built-in upstream, with no config file
    #[arg(long, conflicts_with = "config")]
    demo: bool,
    /// Reload when the config files change, looking this often; SIGHUP reloads in any case
    #[arg(long, value_name = "INTERVAL", num_args = 0..=1, require_equals = true, default_missing_value = "2s", value_parser = interval, conflicts_with = "demo")]
    watch_config: Option<Duration>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let in_range =
        |interval: &Duration| (Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(interval);
    humantime::parse_duration(text)
        .ok()
        .filter(in_range)
        .ok_or("expected a duration from 10ms to 1d, such as 2s")
}

pub fn run(Arguments { source, stdio, listen, demo, watch_config }: Arguments) -> anyhow::Result<()> {
    let sources = Sources { listen, stdio, ..source.sources()? };
    let loaded = if demo {
        portico_config::load_single(&sources, "demo", std::env::current_exe()?, vec!["demo-upstream".into()])?
    } else {
        portico_config::load(&sources)?
    };
    let telemetry = Telemetry::start(&loaded.config)?;
    if let Some(path) = &loaded.path {
        tracing::info!(upstreams = loaded.config.upstreams.len(), "read {}", path.display());
    }
    reload::report(&loaded.warnings);
    if !loaded.has_transport && is_input_piped() {
        tracing::warn!(
            "standard input is a pipe, but this gateway serves HTTP; if an MCP client started it, add --stdio"
        );
    }

    // The usual soft limit of 1,024 is a few hundred clients. Children inherit the new one, and some
    // programs close every possible descriptor as they start, so it is not raised all the way.
    let open_files = rlimit::increase_nofile_limit(OPEN_FILES).unwrap_or(OPEN_FILES) as usize;
    let runtime = runtime()?;
    let outcome = runtime.block_on(serve(sources, loaded, &telemetry, watch_config, open_files));
    // Dropping the tasks gives the calls that never ended their journal lines. The wait has a limit
    // because a read of standard input cannot be interrupted.
    runtime.shutdown_timeout(LAST_TASKS);
    outcome
}

/// Node.js gives its children sockets in place of pipes.
#[cfg(unix)]
fn is_input_piped() -> bool {
    use std::os::{fd::AsFd, unix::fs::FileTypeExt};
    let input =
        io::stdin().as_fd().try_clone_to_owned().and_then(|input| std::fs::File::from(input).metadata());
    input.is_ok_and(|input| input.file_type().is_fifo() || input.file_type().is_socket())
}

#[cfg(not(unix))]
fn is_input_piped() -> bool {
    !io::IsTerminal::is_terminal(&io::stdin())
}

/// A thread for every second core, unless `TOKIO_WORKER_THREADS` says otherwise. The rest are for the children,
/// and a thread that has little to do spends more on being woken than on calls.
fn runtime() -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        builder
            .worker_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
    }
    builder.enable_all().build()
}

async fn serve(
    sources: Sources,
    loaded: Loaded,
    telemetry: &Telemetry,
    watch: Option<Duration>,
    open_files: usize,
) -> anyhow::Result<()> {
    let (mut signals, reloads) = (signals::to_stop()?, signals::to_reload()?);
    signals::survive_file_size_limit()?;
    tokio::spawn(telemetry.upkeep());
    let (contents, is_demo, config) = (Contents::of(&loaded), loaded.path.is_none(), Arc::new(loaded.config));
    let store = Store::serving(&config)?;
    if config.access.login().is_some() && config.redis_url.is_none() {
        // Better now than when the first person has typed their password. A shared store may come later.
        match store.probe().await {
            Err(error) if error.is_damage() => return Err(error).context("nobody could sign in"),
            Err(error) => tracing::warn!("nobody can sign in until this is mended: {error}"),
            Ok(()) => {}
        }
    }
    redaction::learn_key_once_stored(Arc::clone(&config), store.clone(), Arc::clone(&telemetry.redactor));
    let stacks = Stacks::new(&config, telemetry, store.clone(), signer(&store));
    let gateway = Arc::clone(&stacks.gateway);
    let supervisor = Arc::clone(&stacks.supervisor);
    let budget = stacks.budget.clone();
    let http = stacks.http.clone();
    let (ask, errands) = mpsc::channel(1);
    let applied = Applied::new(Arc::clone(&gateway));
    let host = Host {
        sources: (!is_demo).then(|| sources.clone()),
        errands: ask,
        applied: Arc::clone(&applied),
        supervisor: Arc::clone(&supervisor),
        accounts: Arc::clone(&stacks.accounts),
        journal: telemetry.journal.clone(),
        pulse: stacks.call_stats(),
        snippets: client_config::snippets,
    };
    let stacks = stacks.with_admin(&config, host);
    let reloader = Reloader {
        sources,
        config: Arc::clone(&config),
        contents,
        supplied: loaded.supplied,
        applied: Arc::clone(&applied),
        stacks,
    };
    if let Some(replicas) = store.replicas() {
        replicas.joined().await;
    }
    applied.record(&loaded.inputs).await;
    let reloading =
        (!is_demo).then(|| AbortOnDropHandle::new(tokio::spawn(reloader.run(reloads, errands, watch))));
    let delay = if config.transport == Transport::Http { config.drain_delay } else { Duration::ZERO };
    let (drain, grace) = (gateway.drain(), delay.min(LAST_REQUESTS));
    if let Some(address) = config.metrics_addr {
        let listener = Listener::bind(address, None).await?;
        tracing::info!("metrics are at {}/metrics", listener.url()?);
        // It stays up to the end, so that the drain can be watched.
        tokio::spawn(
            listener.serve(stack::operations(&config, &gateway, &supervisor), CancellationToken::new()),
        );
    }

    // The first of these to end stops the gateway. `writing` is waited for afterwards.
    let (mut reading, mut writing) = (JoinSet::new(), JoinSet::new());
    let mut listener_closing = None;
    match config.transport {
        Transport::Http => {
            let limiter = ConnectionLimiter::new(config.max_connections, open_files, &budget);
            let listener =
                Listener::bind(config.listen_addr, config.tls.as_ref()).await?.with_limiter(limiter);
            announce(&listener.url()?, is_demo);
            if config.admin.is_some() {
                tracing::info!("the admin UI is at {}{}/admin", listener.url()?, config.path_prefix());
            }
            supervisor.start(None);
            listener_closing = Some(listener.closing());
            writing.spawn(listener.draining(drain.clone(), grace).serve(http, drain.deaf().clone()));
        }
        Transport::Stdio => {
            let supervisor = Arc::clone(&supervisor);
            let start = move |caller, client| supervisor.start(Some((caller, client)));
            let (reader, writer) = portico_routes::serve_stdio(
                Arc::clone(&gateway),
                start,
                tokio::io::stdin(),
                tokio::io::stdout(),
            );
            reading.spawn(reader);
            writing.spawn(writer);
        }
    }
    tokio::select! {
        _ = signals.recv() => tracing::info!("stopping once the calls in flight are done; signal again to stop now"),
        Some(_) = reading.join_next() => tracing::info!("stopping: the input has ended"),
        Some(_) = writing.join_next() => tracing::info!("stopping: the output is closed"),
    }
    drop(reloading);
    drain.leave();
    let drained = async {
        sleep(delay).await;
        // Answers reach its calls through the other replicas, so it need take no new calls while it waits.
        if let Some((replicas, closing)) = store.replicas().zip(listener_closing)
            && replicas.others().await.is_ok_and(|others| others > 0)
        {
            drain.deaf().cancel();
            // A call that began after the drain had would lose its questions, so the last requests come first.
            closing.cancelled().await;
            sleep(grace).await;
        }
        drain.begin().await;
        tokio::join!(drain.close(), writing.join_next());
    };
    tokio::select! {
        () = drained => {}
        () = sleep(delay + DRAIN_LIMIT) => tracing::warn!("giving up on the calls still in flight after {DRAIN_LIMIT:?}"),
        _ = signals.recv() => tracing::warn!("stopping now"),
    }
    supervisor.stop().await;
    if let Some(replicas) = store.replicas() {
        replicas.part().await;
    }
    Ok(())
}

/// A read-only home must not keep the gateway from serving: clients only have to initialize again.
fn signer(store: &Store) -> Signer {
    store.key("sessions and handles").map(|key| Signer::new(&key)).unwrap_or_else(|error| {
        tracing::warn!("sessions will not survive a restart: {error}");
        Signer::new(random_id().as_bytes())
    })
}

fn announce(url: &str, is_demo: bool) {
    tracing::info!("listening on {url}/mcp");
    if is_demo {
        let call = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"demo__echo","arguments":{"text":"hello"}}}"#;
        let invitation = format!(
            "\nPortico is serving a demo upstream at {url}/mcp\nTry it:\n\n  \
             curl {url}/mcp -H 'Content-Type: application/json' -d '{call}'\n\n"
        );
        // On a terminal it should come after the log.
        portico_telemetry::stderr::flush();
        // Nobody may be reading, which is no reason to stop.
        drop(io::Write::write_all(&mut io::stdout(), invitation.as_bytes()));
    }
}
