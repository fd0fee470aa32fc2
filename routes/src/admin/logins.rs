//! The admin's logins. The store holds a digest of each, so every replica knows when one begins and ends.

use std::{
    fmt::Display,
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::extract::FromRequestParts;
use http::{HeaderMap, StatusCode, request::Parts};
use portico_protocol::random_id;
use portico_store::Table;
use portico_telemetry::Incident;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{AdminError, Result, generation::Generation};
use crate::{Gateway, cookies};

pub const COOKIE: &str = "portico_admin";
pub const LOGIN_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// How often a stream checks whether its login has ended at another replica.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a stream goes on while the store is unreachable. A short outage must not kill a shell and its jobs.
const STORE_OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Logins {
    gateway: Arc<Gateway>,
    table: Table<()>,
    pub generation: Arc<Generation>,
    logouts: watch::Sender<()>,
}

/// A browser that has logged in.
#[derive(Clone)]
pub struct Login {
    logins: Logins,
    /// The value of the cookie.
    pub id: String,
    /// A digest that names the login in the store. It cannot be used to log in.
    pub key: String,
    pub user: String,
}

impl Logins {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        let generation = Generation::new(Arc::clone(&gateway));
        let table = gateway.store.table("admin_logins");
        Self { gateway, table, generation, logouts: watch::Sender::new(()) }
    }

    /// The settings are part of the key, so a replica that has not yet reloaded lets nobody in at one that has.
    fn login(&self, id: String, settings: &portico_config::Admin, generation: &str) -> Login {
        let context = ["admin login", &id, &self.generation.digest(settings), generation];
        let key = self.gateway.signer.sign(&context, &0);
        Login { logins: self.clone(), id, key, user: settings.username.clone() }
    }

    /// Begins a login, unless `settings`, against which its password was checked, have been replaced meanwhile.
    pub async fn begin(&self, settings: &portico_config::Admin) -> Result<Option<Login>> {
        let generation = self.generation.current_or_new(settings).await?;
        let current = self.gateway.current().config.admin.as_ref().map(|now| self.generation.digest(now));
        if current != Some(self.generation.digest(settings)) {
            return Ok(None);
        }
        let login = self.login(random_id(), settings, &generation);
        self.table.put(&login.key, &(), Some(SystemTime::now() + LOGIN_LIFETIME)).await?;
        Ok(Some(login))
    }

    pub async fn find(&self, headers: &HeaderMap) -> Result<Option<Login>> {
        let Some(id) = cookies::read(headers, COOKIE) else { return Ok(None) };
        Ok(self.by_id(id).await?)
    }

    async fn by_id(&self, id: String) -> portico_store::Result<Option<Login>> {
        let current = self.gateway.current();
        let Some(settings) = &current.config.admin else { return Ok(None) };
        let Some(generation) = self.generation.current().await? else { return Ok(None) };
        let login = self.login(id, settings, &generation);
        Ok(self.table.get(&login.key).await?.map(|()| login))
    }
}

impl Login {
    /// The CSRF token, which its pages send with every change.
    pub fn token(&self) -> String {
        self.logins.gateway.signer.sign(&["admin csrf", &self.id], &0)
    }

    pub fn has_token(&self, token: &[u8]) -> bool {
        verify_slices_are_equal(self.token().as_bytes(), token).is_ok()
    }

    /// Journals an action of this login. `upstream` may be empty.
    pub fn record(&self, upstream: &str, action: impl Display) {
        Incident::AdminAction.report(upstream, &self.user, action);
    }

    pub async fn end(&self) -> Result<()> {
        self.logins.table.remove(&self.key).await?;
        self.logins.logouts.send_replace(());
        Ok(())
    }

    /// Does something that takes a while, and drops it if the login ends first.
    pub async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            done = work => Ok(done),
            () = self.ended() => Err(AdminError::logged_out()),
        }
    }

    /// Resolves when the login has ended, the store has long been unable to confirm it, or the gateway closes.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let Self { logins, id, .. } = self.clone();
        let mut logouts = logins.logouts.subscribe();
        async move {
            let watching = async {
                let mut confirmed = Instant::now();
                loop {
                    match logins.by_id(id.clone()).await {
                        Ok(Some(_)) => confirmed = Instant::now(),
                        Err(_) if confirmed.elapsed() < STORE_OUTAGE_TIMEOUT => {}
                        _ => break,
                    }
                    drop(timeout(RECHECK_INTERVAL, logouts.changed()).await);
                }
            };
            logins.gateway.drain.closing.run_until_cancelled(watching).await;
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Login {
    type Rejection = StatusCode;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        head.extensions.get().cloned().ok_or(StatusCode::UNAUTHORIZED)
    }
}
