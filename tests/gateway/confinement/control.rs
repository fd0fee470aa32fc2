//! Children and the commands that act on a running gateway.

use std::fs;

use serde_json::json;

use super::rig::{Host, serving, shell};
use crate::harness::{assert_mentions, assert_omits};

const REFUSAL: &str = "a process that a gateway has started may not control one";

/// The shell runs this in a session of its own, and its parent is gone. The pipe waits for it.
fn detached(command: &str) -> String {
    format!("setsid --fork env PORTICO_STATE_DIR=state ./portico {command} 2>&1 | cat")
}

#[tokio::test]
async fn no_child_can_control_the_gateway_while_its_user_can() {
    for host in Host::all() {
        let launch = serving(&[shell("up", json!({})), shell("off", json!({"sandbox": "off"}))]);
        let rig = host.start(launch).await;
        for command in ["status", "reload", "restart up"] {
            assert_mentions(rig.output_of("off", &detached(command)).await, REFUSAL);
        }
        if host.has_namespaces {
            rig.assert_cannot(&["ls state/control"]).await;
        } else {
            assert_mentions(rig.output(&detached("reload")).await, REFUSAL);
        }
        assert_omits(rig.gateway.log.all().concat(), "admin_action");
        assert_mentions(rig.gateway.launch.instead(&["status"]).success().await, "2 of 2 upstreams up");
    }
}

#[tokio::test]
async fn the_socket_is_hidden_even_from_a_child_that_works_in_the_state_dir() {
    for host in Host::FULL {
        let rig = host.start(serving(&[shell("up", json!({"cwd": "state"}))]).file("state/note", "")).await;
        assert_eq!(rig.output("ls note; ls -A control").await, "note");
    }
}

#[tokio::test]
async fn the_child_of_another_command_is_refused_too() {
    let host = Host::REDUCED[1];
    let script = format!("{} >&2", detached("reload"));
    let rig = host.start(serving(&[shell("up", json!({}))])).await;
    let adding = rig.gateway.launch.instead(&["add", "new", "--", "sh", "-c", &script]);
    assert_mentions(adding.failure().await, REFUSAL);
}

#[tokio::test]
async fn an_env_file_that_add_makes_is_hidden_from_running_children() {
    for host in Host::FULL {
        let launch = serving(&[shell("up", json!({}))]);
        fs::remove_file(launch.path(".env")).unwrap();
        let rig = host.start(launch).await;
        let add = ["add", "new", "-e", "TOKEN=hunter2-hunter2", "--", "sh", "server.sh"];
        assert_mentions(rig.gateway.launch.instead(&add).success().await, "started new");
        assert_mentions(rig.gateway.launch.read(".env"), "hunter2");
        rig.assert_cannot(&["cat .env"]).await;
    }
}
