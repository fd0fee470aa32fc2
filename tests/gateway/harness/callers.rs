//! Callers with static tokens, known by their names.

use serde_json::{Value, json};

use super::{Client, Endpoint, Gateway, Profile, merged};

pub fn token(caller: &str) -> String {
    format!("token-0123456789-of-{caller}")
}

/// A caller's entry under `clients`.
pub fn entry(caller: &str, settings: Value) -> Value {
    merged(json!({"name": caller, "token": token(caller)}), settings)
}

impl Endpoint {
    pub fn with_bearer(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    /// The HTTP status with which a legacy `initialize` request is answered.
    pub async fn initialize_status(&self) -> u16 {
        self.exchange(Profile::LEGACY.opening_request()).await.0
    }
}

impl Gateway {
    /// A gateway with one upstream, and the unrestricted callers `ada` and `bob`.
    pub async fn shared(upstream: Value) -> Self {
        let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
        Self::start(json!({"clients": clients, "upstreams": [upstream]})).await
    }

    /// A client of the merged endpoint that signs in as this caller.
    pub async fn caller(&self, name: &str, profile: Profile) -> Client {
        self.client_with_token(&token(name), profile).await
    }

    /// A client of the merged endpoint that sends this bearer token.
    pub async fn client_with_token(&self, token: &str, profile: Profile) -> Client {
        Client::over_http(self.endpoint(profile.path()).with_bearer(token), profile).await
    }

    /// The status with which `/mcp` answers this token.
    pub async fn status_for_token(&self, token: &str) -> u16 {
        self.endpoint("/mcp").with_bearer(token).initialize_status().await
    }

    pub async fn ada_and_bob(&self, profile: Profile) -> (Client, Client) {
        (self.caller("ada", profile).await, self.caller("bob", profile).await)
    }
}
