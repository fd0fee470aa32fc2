//! The launcher leaves a child as it would have been, but for its confinement.

use std::fs;

use serde_json::json;

use super::rig::{Host, serving, shell};
use crate::harness::{assert_mentions, until};

#[tokio::test]
async fn a_child_leads_its_own_group_and_has_its_own_environment_and_no_more_descriptors() {
    for host in Host::all() {
        let rig = host
            .start(serving(&[
                shell("up", json!({"env": {"COLOUR": "red"}})),
                shell("off", json!({"sandbox": "off"})),
            ]))
            .await;
        let parent = rig.gateway.pid().as_raw_nonzero();
        let related = format!("test \"$(cut -d' ' -f4,5 /proc/$SERVER/stat)\" = \"{parent} $SERVER\"");
        rig.assert_can(&[&related, "test $COLOUR = red"]).await;
        assert_eq!(rig.output("ls /proc/self/fd").await, rig.output_of("off", "ls /proc/self/fd").await);
    }
}

#[tokio::test]
async fn a_child_starts_after_the_binary_has_been_replaced() {
    for host in Host::all() {
        let rig = host.start(serving(&[shell("up", json!({}))])).await;
        let binary = rig.gateway.launch.path("portico");
        fs::remove_file(&binary).unwrap();
        fs::write(binary, "another version").unwrap();
        rig.gateway.reload(json!({"upstreams": [shell("later", json!({}))]})).await;
        until("the new upstream", async || rig.client.tools().await == ["later__run"]).await;
        assert_eq!(rig.output_of("later", "echo here").await, "here");
    }
}

#[tokio::test]
async fn a_missing_program_or_folder_is_reported_as_such() {
    let upstreams = [
        json!({"name": "program", "command": "no-such-program"}),
        shell("folder", json!({"cwd": "/no/such/folder"})),
    ];
    for host in Host::all() {
        let gateway = host.adopt(serving(&upstreams)).start().await;
        assert_mentions(gateway.logged("could not run").await, "no-such-program: No such file or directory");
        assert_mentions(
            gateway.logged("could not enter the folder").await,
            "the folder /no/such/folder: No such file",
        );
    }
}
