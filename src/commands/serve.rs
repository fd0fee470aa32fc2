//! `portico serve`.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use portico_acme::Renewer;
use portico_config::{Config, Loaded, Sources, Transport};
use portico_protocol::random_id;
use portico_routes::{Admin, AdminParts, Signer, serve_stdio};
use portico_store::Store;
use portico_upstream::Supervisor;
use portico_usage::{Counter, History};
use tokio::{
    io::{stdin, stdout},
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{client_config, source::Source};
use crate::{
    control::{
        message::{Identity, Upstream, totals},
        server::Server,
    },
    executor,
    listener::{Acceptor, ConnectionLimiter, Listener},
    redaction, reload,
    reload::{Contents, Reloader},
    signals, stack,
    stack::Stacks,
    telemetry::Telemetry,
};

/// How long calls in flight get to finish. With the time to stop children, it fits the 30 seconds that
/// Kubernetes allows by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
/// How long after the listener has stopped a balancer's last request may still arrive.
const LAST_REQUESTS_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a gateway that stops waits for the store.
const LAST_WRITES_TIMEOUT: Duration = Duration::from_secs(2);

const OPEN_FILES: u64 = 1 << 17;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico serve --demo
  portico serve -c claude_desktop_config.json
  portico serve -c portico.yaml --watch-config
  portico serve -c portico.yaml --stdio
  portico serve -c portico.yaml --stdio --profile support")]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Serve one client on standard input and output instead of HTTP
    #[arg(long, conflicts_with = "listen")]
    stdio: bool,
    /// With --stdio, serve only this profile
    #[arg(long, value_name = "NAME", conflicts_with = "demo")]
    profile: Option<String>,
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

pub fn run(
    Arguments { source, stdio, profile, listen, demo, watch_config }: Arguments,
) -> anyhow::Result<()> {
    let sources = Sources { listen, stdio, profile, ..source.sources()? };
    let loaded = if demo {
        portico_config::load_single(&sources, "demo", std::env::current_exe()?, vec!["demo-upstream".into()])?
    } else {
        portico_config::load(&sources)?
    };
    ensure!(
        sources.profile.is_none() || loaded.config.transport == Transport::Stdio,
        "--profile needs --stdio; over HTTP, every profile is served at /mcp/NAME"
    );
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
    let config = loaded.config.clone();
    let outcome = executor::block_on(serve(sources, loaded, &telemetry, watch_config, open_files));
    if let Err(error) = save_last_usage(&config, &telemetry.usage) {
        tracing::warn!("the latest calls are left out of the daily totals: {error:#}");
    }
    outcome
}

/// This has a runtime of its own, because the calls that are cut off end only when the gateway's runtime does.
fn save_last_usage(config: &Config, usage: &Counter) -> anyhow::Result<()> {
    if usage.is_saved() {
        return Ok(());
    }
    executor::block_on_threads(1, async {
        let history = History::new(&Store::of(config));
        Ok(timeout(LAST_WRITES_TIMEOUT, usage.save(&history)).await.context("the store is too slow")??)
    })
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

async fn serve(
    sources: Sources,
    loaded: Loaded,
    telemetry: &Telemetry,
    watch: Option<Duration>,
    open_files: usize,
) -> anyhow::Result<()> {
    let mut stops = signals::to_stop()?;
    let hangups = signals::to_reload()?;
    signals::survive_file_size_limit()?;
    let events = Arc::clone(&telemetry.events);
    tokio::spawn(async move { events.keep_folding().await });
    tokio::spawn(telemetry.notifier.clone().run());
    let contents = Contents(loaded.inputs.clone());
    let is_demo = loaded.path.is_none();
    let config = Arc::new(loaded.config);
    let store = open_store(&config).await?;
    redaction::learn_key_once_stored(Arc::clone(&config), store.clone(), Arc::clone(&telemetry.redactor));
    tokio::spawn(telemetry.usage.clone().keep_saving(History::new(&store), config.usage_save_interval));
    let stacks = Stacks::new(&config, telemetry, store.clone(), signer(&store));
    let gateway = Arc::clone(&stacks.gateway);
    let supervisor = Arc::clone(&stacks.supervisor);
    supervisor.save_lists_in(store.clone());
    supervisor.watch_pins_in(&store);
    let placement = stacks.placement.clone();
    let budget = stacks.budget.clone();
    let http = stacks.http.clone();
    let profile = sources.profile.as_deref().map(Arc::from);

    let (reloads, commands) = mpsc::channel(1);
    let parts = AdminParts {
        sources: (!is_demo).then(|| sources.clone()),
        reloads,
        supervisor: Arc::clone(&supervisor),
        accounts: Arc::clone(&stacks.accounts),
        journal: telemetry.journal.clone(),
        call_stats: stacks.layers.metrics.stats(),
        usage: telemetry.usage.clone(),
        snippets: client_config::snippets,
        supervise: stack::supervise,
    };
    let admin = Admin::new(Arc::clone(&gateway), parts);
    let stacks = stacks.with_admin(&config, Arc::clone(&admin));
    if let Some(replicas) = store.replicas() {
        replicas.joined().await;
    }
    admin.note_applied(&loaded.inputs).await;
    let control = {
        let config = loaded.path.map(|path| path.display().to_string());
        let version = env!("CARGO_PKG_VERSION").into();
        Server {
            identity: Identity { pid: std::process::id(), version, config, url: None },
            started: Instant::now(),
            gateway: Arc::clone(&gateway),
            supervisor: Arc::clone(&supervisor),
            admin: Arc::clone(&admin),
            budget: budget.clone(),
            redactor: Arc::clone(&telemetry.redactor),
        }
    };
    let notifier = telemetry.notifier.clone();
    let reloader = Reloader {
        notifier,
        sources,
        config: Arc::clone(&config),
        contents,
        supplied: loaded.supplied,
        admin,
        stacks,
    };
    let reloading =
        (!is_demo).then(|| AbortOnDropHandle::new(tokio::spawn(reloader.run(hangups, commands, watch))));

    let drain = &gateway.drain;
    let delay = if config.transport == Transport::Http { config.drain_delay } else { Duration::ZERO };
    let grace = delay.min(LAST_REQUESTS_TIMEOUT);
    if let Some(address) = config.metrics.listen_addr {
        let listener = Listener::bind(address, None).await?;
        tracing::info!("metrics are at {}/metrics", listener.url()?);
        let service = stack::metrics_http(&config, &gateway, &supervisor);
        // This listener is never stopped, so that the drain can be watched.
        tokio::spawn(listener.serve(service, CancellationToken::new()));
    }

    // The first of these to end stops the gateway. `writing` is waited for afterwards.
    let mut reading = JoinSet::new();
    let mut writing = JoinSet::new();
    let mut listener_closing = None;
    let mut renewing = JoinSet::new();
    let _control;
    match config.transport {
        Transport::Http => {
            let (mut listener, renewer) = bind(&config, &store).await?;
            if let Some(renewer) = renewer {
                renewing.spawn(renewer.run(drain.stop_accepting.clone()));
            }
            listener.limiter = ConnectionLimiter::new(config.max_connections, open_files, &budget);
            listener.drain = drain.clone();
            listener.grace = grace;
            let base = config.public_url.as_ref().map_or(listener.url()? + "/", ToString::to_string);
            let url = format!("{base}mcp");
            _control = control.start(Some(url.clone())).await;
            announce(&listener.url()?, is_demo);
            if config.admin.is_some() {
                tracing::info!("the admin UI is at {}{}/admin", listener.url()?, config.path_prefix());
            }
            supervisor.start(None);
            tokio::spawn(announce_ready(Arc::clone(&supervisor), format!("at {url}")));
            listener_closing = Some(listener.closing.clone());
            writing.spawn(listener.serve(http, drain.stop_accepting.clone()));
        }
        Transport::Stdio => {
            let supervisor = Arc::clone(&supervisor);
            _control = control.start(None).await;
            let start = move |caller, client| {
                supervisor.start(Some((caller, client)));
                tokio::spawn(announce_ready(Arc::clone(&supervisor), "on standard input and output".into()));
            };
            let (reader, writer) = serve_stdio(Arc::clone(&gateway), profile, start, stdin(), stdout());
            reading.spawn(reader);
            writing.spawn(writer);
        }
    }
    tokio::select! {
        _ = stops.recv() => tracing::info!("stopping once the calls in flight are done; signal again to stop now"),
        Some(_) = reading.join_next() => tracing::info!("stopping: the input has ended"),
        Some(_) = writing.join_next() => tracing::info!("stopping: the output is closed"),
    }
    drop(reloading);
    drain.leave();
    let drained = async {
        sleep(delay).await;
        // With other replicas, answers to its calls' questions arrive through them, so this one can stop listening.
        if let Some((replicas, closing)) = store.replicas().zip(listener_closing)
            && replicas.others().await.is_ok_and(|others| others > 0)
        {
            drain.stop_accepting.cancel();
            // A call that began after the drain would lose its questions, so the drain waits for the last requests.
            closing.cancelled().await;
            sleep(grace).await;
        }
        let own_calls = async {
            drain.begin().await;
            tokio::join!(drain.close(), writing.join_next());
        };
        let passed_calls = async {
            // Its callers' instances stay here for as long as their calls may still come.
            drain.stop_accepting.cancelled().await;
            if let Some(placement) = &placement {
                placement.hand_over().await;
            }
        };
        tokio::join!(own_calls, passed_calls);
    };
    tokio::select! {
        () = drained => {}
        () = sleep(delay + DRAIN_TIMEOUT) => tracing::warn!("giving up on the calls still in flight after {DRAIN_TIMEOUT:?}"),
        _ = stops.recv() => tracing::warn!("stopping now"),
    }
    supervisor.stop().await;
    drain.stop_accepting.cancel();
    drop(timeout(LAST_WRITES_TIMEOUT, renewing.join_next()).await);
    telemetry.notifier.flush().await;
    if let Some(replicas) = store.replicas() {
        replicas.leave().await;
    }
    Ok(())
}

/// The listener for clients, and what keeps its certificate valid if that comes from `tls.acme`.
async fn bind(config: &Config, store: &Store) -> anyhow::Result<(Listener, Option<Renewer>)> {
    let Some(tls) = &config.tls else { return Ok((Listener::bind(config.listen_addr, None).await?, None)) };
    let (acceptor, renewer) = Acceptor::new(tls, store).await?;
    Ok((Listener::bind(config.listen_addr, Some(acceptor)).await?, renewer))
}

/// Opens the store. If people sign in, a local store is probed now, rather than when the first has typed a password.
/// A shared store is not, since it may come up later.
async fn open_store(config: &Config) -> anyhow::Result<Store> {
    let store = Store::serving(config)?;
    if config.access.login().is_some() && config.redis_url.is_none() {
        match store.probe().await {
            Err(error) if error.is_damage() => return Err(error).context("nobody could sign in"),
            Err(error) => tracing::warn!("nobody can sign in until this is mended: {error}"),
            Ok(()) => {}
        }
    }
    Ok(store)
}

/// A state folder that is read-only must not keep the gateway from serving: clients only have to initialize again.
fn signer(store: &Store) -> Signer {
    store.key("sessions and handles").map(|key| Signer::new(&key)).unwrap_or_else(|error| {
        tracing::warn!("sessions will not survive a restart: {error}");
        Signer::new(random_id().as_bytes())
    })
}

/// Ends the start with one line, once every upstream has had its first try.
async fn announce_ready(supervisor: Arc<Supervisor>, place: String) {
    supervisor.first_starts().await;
    let upstreams: Vec<_> = supervisor.statuses().into_iter().map(Upstream::from).collect();
    tracing::info!("ready: {}, {place}", totals(&upstreams));
}

fn announce(url: &str, is_demo: bool) {
    tracing::info!("listening on {url}/mcp");
    if is_demo {
        let call = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"demo__echo","arguments":{"text":"hello"}}}"#;
        let invitation = format!(
            "\nPortico is serving a demo upstream at {url}/mcp\nTry it:\n\n  \
             curl {url}/mcp -H 'Content-Type: application/json' -d '{call}'\n\n"
        );
        // On a terminal, the invitation should come after the log.
        portico_telemetry::stderr::flush();
        // Nobody may be reading, which is no reason to stop.
        drop(io::Write::write_all(&mut io::stdout(), invitation.as_bytes()));
    }
}
