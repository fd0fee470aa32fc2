//! The connection to the server, which is kept up in the background.
//!
//! Only the operations that are in flight when the server goes away wait for it. From then on they fail at
//! once, and nothing but the background task tries the server until it is back.

use std::{
    fmt::Display,
    sync::{Arc, OnceLock},
    time::Duration,
};

use portico_protocol::Incident;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, IntoConnectionInfo, Msg, ProtocolVersion, PushInfo,
    RedisResult, ScriptInvocation, aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::dial;
use crate::{Error, Result};

/// A server that takes longer to connect or to answer is taken to be away.
const PATIENCE: Duration = Duration::from_secs(2);
const PULSE: Duration = Duration::from_secs(1);
const RECONNECT: Duration = Duration::from_millis(500);
/// How long after this process has found the server again the others may still be looking for it.
const SETTLING: Duration = Duration::from_secs(2);

/// Channels to listen to whenever there is a connection, and what takes their messages.
pub struct Subscription {
    pub channels: Vec<String>,
    pub receive: Arc<dyn Fn(Msg) + Send + Sync>,
}

pub struct Link {
    server: Arc<Server>,
    keeper: OnceLock<AbortOnDropHandle<()>>,
}

struct Server {
    client: Client,
    /// Begins every key and channel.
    prefix: String,
    /// `None` until the first try has ended.
    state: watch::Sender<Option<Result<Connection>>>,
}

#[derive(Clone)]
struct Connection {
    commands: MultiplexedConnection,
    /// Cancelled by whoever first finds it dead.
    lost: CancellationToken,
    /// When its settling ends, if it follows an outage.
    settles: Option<Instant>,
}

impl Link {
    /// Gateways with different `tenancy` keys have nothing to do with each other, even in one database.
    pub fn new(url: &str, tenancy: &[u8; 32]) -> Result<Self> {
        let info =
            url.into_connection_info().map_err(|error| Error::new(format_args!("redis_url: {error}")))?;
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        // Channels know nothing of databases.
        let tenant = u64::from_be_bytes(std::array::from_fn(|position| tenancy[position]));
        let prefix = format!("portico:{}:{tenant:016x}", settings.db());
        let info =
            info.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = Client::open(info).map_err(Error::new)?;
        let server = Server { client, prefix, state: watch::Sender::new(None) };
        Ok(Self { server: Arc::new(server), keeper: OnceLock::new() })
    }

    /// The key or channel with this name.
    pub fn key(&self, name: impl Display) -> String {
        format!("{}:{name}", self.server.prefix)
    }

    /// Starts to connect, unless it has already.
    pub fn start(&self, subscription: Option<Subscription>) {
        self.keeper.get_or_init(|| {
            AbortOnDropHandle::new(tokio::spawn(Arc::clone(&self.server).keep(subscription)))
        });
    }

    pub fn is_up(&self) -> bool {
        matches!(*self.server.state.borrow(), Some(Ok(_)))
    }

    /// Resolves once there is a connection, with a token that is cancelled when that one is lost.
    pub async fn connected(&self) -> CancellationToken {
        let mut state = self.server.state.subscribe();
        loop {
            if let Some(Ok(Connection { lost, .. })) = &*state.borrow_and_update()
                && !lost.is_cancelled()
            {
                return lost.clone();
            }
            drop(state.changed().await);
        }
    }

    /// Resolves once the other processes have had time to find a server that has just come back. Until then
    /// they would seem to be gone.
    pub async fn settled(&self) {
        let settles = self.server.state.borrow().as_ref().and_then(|state| state.as_ref().ok()?.settles);
        if let Some(time) = settles.filter(|time| *time > Instant::now()) {
            sleep_until(time).await;
        }
    }

    /// Resolves once the first try to connect has ended, either way.
    pub async fn tried(&self) {
        self.start(None);
        drop(self.server.state.subscribe().wait_for(Option::is_some).await);
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.run(|mut commands| async move { command.query_async(&mut commands).await }).await
    }

    pub async fn script<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T> {
        self.run(|mut commands| async move { script.invoke_async(&mut commands).await }).await
    }

    async fn run<T, F>(&self, operation: impl FnOnce(MultiplexedConnection) -> F) -> Result<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        if self.server.state.borrow().is_none() {
            self.tried().await;
        }
        let state = self.server.state.borrow().clone();
        let Connection { commands, lost, .. } =
            state.unwrap_or_else(|| Err(self.server.fault("it is untried")))?;
        match lost.run_until_cancelled(timeout(PATIENCE, operation(commands))).await {
            Some(Ok(Ok(value))) => Ok(value),
            Some(Ok(Err(error))) => {
                if error.is_io_error() {
                    lost.cancel();
                }
                Err(self.server.fault(error))
            }
            Some(Err(_)) | None => {
                lost.cancel();
                Err(self.server.fault(SILENT))
            }
        }
    }
}

const SILENT: &str = "it does not answer";

impl Server {
    fn fault(&self, why: impl Display) -> Error {
        Error::new(format_args!(
            "cannot use the store at {}: {why}",
            self.client.get_connection_info().addr()
        ))
    }

    async fn patiently<T>(&self, operation: impl Future<Output = RedisResult<T>>) -> Result<T> {
        timeout(PATIENCE, operation).await.map_err(|_| self.fault(SILENT))?.map_err(|error| self.fault(error))
    }

    async fn keep(self: Arc<Self>, subscription: Option<Subscription>) {
        loop {
            let lost = CancellationToken::new();
            let attempt = lost.run_until_cancelled(self.attend(subscription.as_ref(), &lost)).await;
            let error = attempt.and_then(Result::err).unwrap_or_else(|| self.fault("the connection is lost"));
            lost.cancel();
            let before = self.state.send_replace(Some(Err(error.clone())));
            // A command has no journal, and shows the error of its own operation.
            if subscription.is_some() && !matches!(before, Some(Err(_))) {
                let meaning = "until it is back, each replica has limits of its own and nobody can sign in";
                Incident::StoreUnavailable.report("", "", format_args!("{error}; {meaning}"));
            }
            sleep(RECONNECT).await;
        }
    }

    /// Connects, and returns when the connection fails.
    async fn attend(&self, subscription: Option<&Subscription>, lost: &CancellationToken) -> Result<()> {
        let mut commands = self.patiently(self.connect(lost, None)).await?;
        // Apart, because the server hangs up on a subscriber that has much output waiting.
        let mut listening = match subscription {
            Some(subscription) => Some(self.patiently(self.connect(lost, Some(subscription))).await?),
            None => None,
        };
        // A write, so that a server that is full, or is a primary no longer, counts as away.
        let pulse = redis::cmd("SETEX").arg(format!("{}:pulse", self.prefix)).arg(10).arg(1).clone();
        self.patiently(pulse.exec_async(&mut commands)).await?;
        let was_away = self.state.borrow().is_some();
        let settles = was_away.then(|| Instant::now() + SETTLING);
        self.state.send_replace(Some(Ok(Connection {
            commands: commands.clone(),
            lost: lost.clone(),
            settles,
        })));
        if was_away && subscription.is_some() {
            Incident::StoreRecovered.report("", "", "the store is back");
        }
        loop {
            sleep(PULSE).await;
            self.patiently(pulse.exec_async(&mut commands)).await?;
            if let Some(listening) = &mut listening {
                self.patiently(redis::cmd("PING").exec_async(listening)).await?;
            }
        }
    }

    async fn connect(
        &self,
        lost: &CancellationToken,
        subscription: Option<&Subscription>,
    ) -> RedisResult<MultiplexedConnection> {
        let disconnected = lost.clone();
        let receive = subscription.map(|subscription| Arc::clone(&subscription.receive));
        let is_open = Arc::new(OnceLock::new());
        let opened = Arc::clone(&is_open);
        let take_push = move |push: PushInfo| {
            // While it is being opened, its own error says more.
            if push.kind == redis::PushKind::Disconnection && is_open.get().is_some() {
                disconnected.cancel();
            } else if let (Some(receive), Some(message)) = (&receive, Msg::from_push_info(push)) {
                receive(message);
            }
            Ok::<_, ()>(())
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(take_push);
        let mut connection = dial::connect(&self.client, config, lost).await?;
        for channel in subscription.iter().flat_map(|subscription| &subscription.channels) {
            connection.subscribe(channel).await?;
        }
        opened.get_or_init(|| ());
        Ok(connection)
    }
}
