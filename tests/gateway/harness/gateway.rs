//! A gateway that is running.

use std::{
    fs,
    ops::{Deref, DerefMut},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Client, Endpoint, Launch, Profile, Running, http_client, until};
use crate::fixture::Fixture;

pub struct Gateway {
    pub(super) process: Running,
    /// The host and port that the gateway listens on.
    pub address: String,
    pub launch: Launch,
}

impl Deref for Gateway {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.process
    }
}

impl DerefMut for Gateway {
    fn deref_mut(&mut self) -> &mut Running {
        &mut self.process
    }
}

impl Gateway {
    pub async fn start(config: Value) -> Self {
        Launch::new(config).start().await
    }

    /// A gateway with these upstreams and no other settings.
    pub async fn of(fixtures: &[&Fixture]) -> Self {
        Self::start(
            json!({"upstreams": fixtures.iter().map(|fixture| fixture.upstream()).collect::<Vec<_>>()}),
        )
        .await
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn endpoint(&self, path: &str) -> Endpoint {
        Endpoint::new(self.url(path))
    }

    /// A client of the merged endpoint, over either HTTP transport.
    pub async fn client(&self, profile: Profile) -> Client {
        Client::over_http(self.endpoint(profile.path()), profile).await
    }

    pub async fn status_of(&self, path: &str) -> u16 {
        http_client().get(self.url(path)).send().await.unwrap().status().as_u16()
    }

    /// Returns once every upstream has started or failed to start.
    pub(super) async fn ready(self) -> Self {
        until("readiness", async || self.status_of("/readyz").await == 200).await;
        self
    }

    /// Waits for the next log line that says that a configuration was reloaded or rejected.
    pub async fn reload_outcome(&self) -> String {
        self.log.take("a verdict on the configuration", |line| line.contains("event=config_re")).await
    }

    /// Writes the file, sends SIGHUP, and returns the line about it in the log.
    pub async fn reload(&self, config: impl ToString) -> String {
        fs::write(self.launch.path("portico.yaml"), config.to_string()).unwrap();
        self.signal(Signal::HUP);
        self.reload_outcome().await
    }

    /// Stops the gateway with SIGTERM, as a service manager would.
    pub async fn stop(&mut self) {
        assert!(self.end(Signal::TERM).await.success());
    }
}
