//! Lists that outlast the process, the wait for those that do not, and children that sleep.

mod privacy;
mod saving;
mod sleeping;
mod waiting;

use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Step},
    harness::{Client, Gateway, Launch, Profile, Transport, column},
};

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const STDIO: Profile = Profile { transport: Transport::Stdio, ..Profile::LEGACY };

/// Runs the gateway until a client has had a list, which leaves that list in the store.
async fn run_once(launch: &Launch, profile: Profile) -> Vec<String> {
    let (mut gateway, client) = connect(launch, profile).await;
    let tools = client.tools().await;
    gateway.stop().await;
    tools
}

/// Connects a client without waiting for the upstreams.
async fn connect(launch: &Launch, profile: Profile) -> (Gateway, Client) {
    if profile.transport == Transport::Stdio {
        return launch.connect(profile).await;
    }
    let gateway = launch.listening().await;
    let client = gateway.client(profile).await;
    (gateway, client)
}

/// Has a server's later starts wait until the test opens this gate.
fn hold_starts(server: &Fixture, gate: &str) {
    for method in ["initialize", "server/discover"] {
        server.script.lock().preludes.insert(method, vec![Step::wait(gate)]);
    }
}

/// The same folder and environment, with another config.
fn reconfigured(launch: &Launch, config: Value) -> Launch {
    launch.clone().file("portico.yaml", config.to_string())
}

async fn resources(client: &Client) -> Vec<String> {
    column(&client.result("resources/list", json!({})).await["resources"], "uri")
}
