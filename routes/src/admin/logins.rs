//! Who is logged in. The store has a digest of each login, so every replica knows of it, and of its end.

use std::{
    fmt::Display,
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::extract::FromRequestParts;
use http::{HeaderMap, StatusCode, request::Parts};
use portico_protocol::{Incident, random_id};
use portico_store::Table;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{Problem, generation::Generation};
use crate::{Gateway, cookies};

pub const COOKIE: &str = "portico_admin";
pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// How often a stream looks whether its login has ended elsewhere.
const RECHECK: Duration = Duration::from_secs(1);
/// How long it goes on while the store cannot say. A blip must not kill a shell and its jobs.
const OUTAGE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Logins {
    gateway: Arc<Gateway>,
    shelf: Table<()>,
    generation: Arc<Generation>,
    logouts: watch::Sender<()>,
}

/// A browser that has logged in.
#[derive(Clone)]
pub struct Login {
    logins: Logins,
    /// What its cookie holds.
    id: String,
    key: String,
    pub user: String,
}

impl Logins {
    pub fn new(gateway: Arc<Gateway>, generation: Arc<Generation>) -> Self {
        Self {
            shelf: gateway.store.shelf("admin_logins"),
            generation,
            gateway,
            logouts: watch::Sender::new(()),
        }
    }

    /// The settings are part of the key, so a replica that has not yet reloaded lets nobody in at one that has.
    fn login(&self, id: String, settings: &portico_config::Admin, generation: &str) -> Login {
        let context = ["admin login", &id, &self.generation.digest(settings), generation];
        let key = self.gateway.signer.sign(&context, &0);
        Login { logins: self.clone(), id, key, user: settings.username.clone() }
    }

    /// A new login with its cookie's value. `settings` are those that its password was checked against.
    pub async fn begin(
        &self,
        settings: &portico_config::Admin,
    ) -> portico_store::Result<Option<(Login, String)>> {
        let (id, generation) = (random_id(), self.generation.current_or_new(settings).await?);
        // Checking a password takes a while, and a reload may have replaced it meanwhile.
        let current = self.gateway.current().config.admin.as_ref().map(|now| self.generation.digest(now));
        if current != Some(self.generation.digest(settings)) {
            return Ok(None);
        }
        let login = self.login(id.clone(), settings, &generation);
        self.shelf.put(&login.key, &(), Some(SystemTime::now() + LIFETIME)).await?;
        Ok(Some((login, id)))
    }

    pub async fn find(&self, headers: &HeaderMap) -> portico_store::Result<Option<Login>> {
        let Some(id) = cookies::read(headers, COOKIE) else { return Ok(None) };
        self.by_id(id).await
    }

    async fn by_id(&self, id: String) -> portico_store::Result<Option<Login>> {
        let current = self.gateway.current();
        let Some(settings) = &current.config.admin else { return Ok(None) };
        let Some(generation) = self.generation.current().await? else { return Ok(None) };
        let login = self.login(id, settings, &generation);
        Ok(self.shelf.get(&login.key).await?.map(|()| login))
    }
}

impl Login {
    /// Tells it from other logins, and opens nothing.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// What its pages send with every change.
    pub fn token(&self) -> String {
        self.logins.gateway.signer.sign(&["admin csrf", &self.id], &0)
    }

    pub fn has_token(&self, token: &[u8]) -> bool {
        verify_slices_are_equal(self.token().as_bytes(), token).is_ok()
    }

    /// Journals something that it did. `upstream` may be empty.
    pub fn record(&self, upstream: &str, action: impl Display) {
        Incident::AdminAction.report(upstream, &self.user, action);
    }

    pub async fn end(&self) -> portico_store::Result<()> {
        self.logins.shelf.remove(self.key()).await?;
        self.logins.logouts.send_replace(());
        Ok(())
    }

    /// Does something that takes a while, and drops it if the login ends first.
    pub async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T, Problem> {
        tokio::select! {
            done = work => Ok(done),
            () = self.ended() => Err(Problem::logged_out()),
        }
    }

    /// Resolves when it has ended or can no longer be vouched for, or the gateway closes.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let (Self { logins, id, .. }, mut logouts) = (self.clone(), self.logins.logouts.subscribe());
        async move {
            let watching = async {
                let mut vouched = Instant::now();
                loop {
                    match logins.by_id(id.clone()).await {
                        Ok(Some(_)) => vouched = Instant::now(),
                        Err(_) if vouched.elapsed() < OUTAGE => {}
                        _ => break,
                    }
                    drop(timeout(RECHECK, logouts.changed()).await);
                }
            };
            logins.gateway.drain.closing().run_until_cancelled(watching).await;
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Login {
    type Rejection = StatusCode;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        head.extensions.get().cloned().ok_or(StatusCode::UNAUTHORIZED)
    }
}
