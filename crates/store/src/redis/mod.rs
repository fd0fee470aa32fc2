//! The store of replicas: Valkey or Redis. The connection to it is kept up in the background.
//!
//! Only the operations that are in flight when the server goes away wait for it. From then on they fail at
//! once, and nothing but the background task tries the server until it is back.

mod check;
mod dial;
mod tables;

use std::{
    fmt::Display,
    sync::{Arc, OnceLock},
    time::Duration,
};

use portico_telemetry::Incident;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, IntoConnectionInfo, Msg, ProtocolVersion, PushInfo,
    RedisResult, Script, ScriptInvocation, aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use self::check::check;
use crate::{
    Error, Result,
    error::{BoxError, Kind},
};

/// A server that takes longer to connect or to answer counts as down.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a heartbeat lasts. A replica whose last one has expired counts as gone.
pub const HEARTBEAT_SECONDS: u32 = 10;
const RECONNECT_DELAY: Duration = Duration::from_millis(500);
/// How long after this process has found the server again the other replicas may still be reconnecting.
const RECOVERY_DELAY: Duration = Duration::from_secs(2);
const NO_ANSWER: &str = "it does not answer";

/// A script in which `now` is the server's time in milliseconds.
pub fn timed_script(body: &str) -> Script {
    const NOW: &str = "
        local time = redis.call('TIME')
        local now = time[1] * 1000 + math.floor(time[2] / 1000)
    ";
    Script::new(&[NOW, body].concat())
}

/// The channels to subscribe to on every connection, and the function that takes their messages.
pub struct Subscription {
    pub channels: Vec<String>,
    /// The key that shows other processes that this one is running, if they need to know.
    pub heartbeat_key: Option<String>,
    pub receive: Arc<dyn Fn(Msg) + Send + Sync>,
}

pub struct Redis {
    server: Arc<Server>,
    reconnecting: OnceLock<AbortOnDropHandle<()>>,
}

struct Server {
    client: Client,
    /// The start of every key and channel.
    prefix: String,
    /// `None` until the first try has ended.
    state: watch::Sender<Option<Result<Connection>>>,
}

#[derive(Clone)]
struct Connection {
    commands: MultiplexedConnection,
    /// Cancelled by whoever first finds it dead.
    lost: CancellationToken,
    /// The end of the [`RECOVERY_DELAY`], if this connection follows an outage.
    recovery_end: Option<Instant>,
}

impl Redis {
    /// Gateways with different values of `tenant_key` have nothing to do with each other, even in one database.
    pub fn new(url: &str, tenant_key: &[u8; 32]) -> Result<Self> {
        let info = url.into_connection_info().map_err(|error| Error::new(Kind::RedisUrl(error)))?;
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        // The prefix names the database, because all databases share their channels.
        let tenant = u64::from_be_bytes(std::array::from_fn(|position| tenant_key[position]));
        let prefix = format!("portico:{}:{tenant:016x}", settings.db());
        let info =
            info.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = Client::open(info).map_err(Error::other)?;
        let server = Server { client, prefix, state: watch::Sender::new(None) };
        Ok(Self { server: Arc::new(server), reconnecting: OnceLock::new() })
    }

    /// The key or channel with this name.
    pub fn key(&self, name: impl Display) -> String {
        format!("{}:{name}", self.server.prefix)
    }

    /// Starts to connect, unless it has already.
    pub fn start(&self, subscription: Option<Subscription>) {
        self.reconnecting.get_or_init(|| {
            AbortOnDropHandle::new(tokio::spawn(Arc::clone(&self.server).stay_connected(subscription)))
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
    pub async fn recovered(&self) {
        let recovery_end =
            self.server.state.borrow().as_ref().and_then(|state| state.as_ref().ok()?.recovery_end);
        if let Some(time) = recovery_end.filter(|time| *time > Instant::now()) {
            sleep_until(time).await;
        }
    }

    /// Resolves once the first try to connect has ended, either way.
    pub async fn first_attempt(&self) {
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
            self.first_attempt().await;
        }
        let state = self.server.state.borrow().clone();
        let Connection { commands, lost, .. } =
            state.unwrap_or_else(|| Err(self.server.error("it is untried")))?;
        let Some(Ok(outcome)) =
            lost.run_until_cancelled(timeout(RESPONSE_TIMEOUT, operation(commands))).await
        else {
            lost.cancel();
            return Err(self.server.error(NO_ANSWER));
        };
        if outcome.as_ref().is_err_and(redis::RedisError::is_io_error) {
            lost.cancel();
        }
        outcome.map_err(|error| self.server.error(error))
    }
}

impl Server {
    fn error(&self, source: impl Into<BoxError>) -> Error {
        let address = self.client.get_connection_info().addr().to_string();
        Error::new(Kind::Redis { address, source: source.into() })
    }

    async fn with_timeout<T>(&self, operation: impl Future<Output = RedisResult<T>>) -> Result<T> {
        let outcome = timeout(RESPONSE_TIMEOUT, operation).await.map_err(|_| self.error(NO_ANSWER))?;
        outcome.map_err(|error| self.error(error))
    }

    async fn stay_connected(self: Arc<Self>, subscription: Option<Subscription>) {
        loop {
            let lost = CancellationToken::new();
            let attempt = lost.run_until_cancelled(self.run_connection(subscription.as_ref(), &lost)).await;
            let error = attempt.and_then(Result::err).unwrap_or_else(|| self.error("the connection is lost"));
            lost.cancel();
            let before = self.state.send_replace(Some(Err(error.clone())));
            // Only a serving gateway subscribes. A CLI command has no journal, and shows the error of its own operation.
            if subscription.is_some() && !matches!(before, Some(Err(_))) {
                let meaning = "until it is back, each replica has limits of its own and nobody can sign in";
                Incident::StoreUnavailable.report("", "", format_args!("{error}; {meaning}"));
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    /// Connects, and returns when the connection fails.
    async fn run_connection(
        &self,
        subscription: Option<&Subscription>,
        lost: &CancellationToken,
    ) -> Result<()> {
        let mut commands = self.with_timeout(self.connect(lost, None)).await?;
        // Subscriptions get their own connection, because the server hangs up on a subscriber that has much output waiting.
        let mut subscriber = match subscription {
            Some(subscription) => Some(self.with_timeout(self.connect(lost, Some(subscription))).await?),
            None => None,
        };
        // The check is a write, so that a server that is full or no longer the primary counts as down.
        let own_key = subscription.and_then(|subscription| subscription.heartbeat_key.clone());
        let key = own_key.unwrap_or_else(|| format!("{}:pulse", self.prefix));
        let health_check = redis::cmd("SETEX").arg(key).arg(HEARTBEAT_SECONDS).arg(1).clone();
        self.with_timeout(health_check.exec_async(&mut commands)).await?;
        let was_down = self.state.borrow().is_some();
        let recovery_end = was_down.then(|| Instant::now() + RECOVERY_DELAY);
        let connection = Connection { commands: commands.clone(), lost: lost.clone(), recovery_end };
        self.state.send_replace(Some(Ok(connection)));
        if was_down && subscription.is_some() {
            Incident::StoreRecovered.report("", "", "the store is back");
        }
        loop {
            sleep(HEALTH_CHECK_INTERVAL).await;
            self.with_timeout(health_check.exec_async(&mut commands)).await?;
            if let Some(subscriber) = &mut subscriber {
                self.with_timeout(redis::cmd("PING").exec_async(subscriber)).await?;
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
            // A disconnection during the handshake is left to the handshake, whose error says more.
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
