//! What holds where namespaces are forbidden, and what the operator is told.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::rig::{Host, SECRET, env_text, serving, shell, with_program, with_server};
use crate::harness::{Launch, assert_mentions, assert_omits};

/// The layout of the container image: the config and the state are outside the home and temporary folders.
fn like_the_image(command: &str, upstreams: &[Value]) -> Launch {
    with_server(Launch::command(&[command, "-c", "/srv/etc/portico.yaml"]))
        .env("PORTICO_STATE_DIR", "/srv/lib/state")
        .file("volume/etc/portico.yaml", json!({"upstreams": upstreams}).to_string())
        .file("volume/secrets/env", env_text())
        .file("volume/lib/state/note", SECRET)
        .file("volume/lib/other/file", "")
        .args(&["--env-file", "/srv/secrets/env"])
}

async fn doctors_report(host: Host, launch: Launch) -> Value {
    serde_json::from_str(&host.adopt(launch.args(&["--json"])).success().await).unwrap()
}

#[tokio::test]
async fn landlock_alone_hides_what_is_outside_the_folders_that_children_use() {
    for host in Host::REDUCED {
        let rig = host.start(like_the_image("serve", &[shell("up", json!({}))])).await;
        rig.assert_cannot(&[
            "cat /srv/lib/state/note",
            "cat /srv/lib/state/secret_key",
            "cat /srv/secrets/env",
            "echo x >/srv/secrets/env",
            "truncate -s 0 /srv/secrets/env",
            "rm /srv/lib/state/note",
            "mv /srv/lib/state /srv/lib/other",
        ])
        .await;
        rig.assert_can(&[
            "ls / /srv/lib",
            "mv /srv/lib/other/file ~",
            "touch /srv/lib/other/new new",
            "rm $(mktemp)",
        ])
        .await;

        let report = doctors_report(host, like_the_image("doctor", &[shell("up", json!({}))])).await;
        assert_mentions(&report["confinement"], "children cannot read the gateway's files");
        assert_omits(&report["warnings"], "confinement");
    }
}

#[tokio::test]
async fn a_python_server_starts_elsewhere_than_beside_an_env_file_that_it_may_not_open() {
    // Root could write to the folder, so nothing in it is hidden from root's children.
    let host = Host::REDUCED[1];
    let upstreams = json!([
        {"name": "up", "command": "~/uvx"},
        {"name": "wrapped", "command": "sh", "args": ["-c", "exec ${HOME}/uvx package"]},
        {"name": "relative", "command": "sh", "args": ["-c", "exec ${HOME}/uvx server.py"]},
        {"name": "script", "command": "~/uvx", "args": ["/srv/server.py"]},
    ]);
    let launch = with_server(Launch::command(&["serve", "-c", "/srv/portico.yaml"]))
        .file("volume/.env", env_text())
        .file("volume/server.py", "")
        .file("volume/portico.yaml", json!({"upstreams": upstreams}).to_string());
    let launch = with_program(launch, "uvx", "#!/bin/sh\nexec sh ~/server.sh");
    let set_mode = |mode| fs::set_permissions(launch.path("volume"), fs::Permissions::from_mode(mode));
    set_mode(0o555).unwrap();
    let rig = host.start(launch.clone()).await;
    assert_eq!(rig.client.tools().await.len(), 4);
    set_mode(0o755).unwrap();
    assert_eq!(rig.output("pwd").await, "/");
    assert_eq!(rig.output_of("wrapped", "pwd").await, "/");
    assert_eq!(rig.output_of("relative", "pwd").await, "/srv");
    rig.assert_cannot(&["cat /srv/.env"]).await;
    // python-dotenv would find the file from the script, so it stays readable, and the log says so.
    assert_mentions(rig.output_of("script", "cat /srv/.env").await, SECRET);
    rig.gateway.logged("children can read /srv/.env").await;
}

#[tokio::test]
async fn the_doctor_names_what_the_config_leaves_open() {
    let upstreams = [
        shell("up", json!({})),
        shell("free", json!({"sandbox": "off"})),
        shell("open", json!({"args": ["server.sh", "--token=${SOME_TOKEN}"]})),
    ];
    let launch = with_server(Launch::command(&["doctor", "-c", "portico.yaml"]))
        .file("portico.yaml", json!({"upstreams": upstreams}).to_string());
    let report = doctors_report(Host::FULL[0], launch).await;
    assert_mentions(&report["confinement"], "with `sandbox: off`, nothing is kept from free;");
    assert_mentions(&report["confinement"], "the secret in the `args` of open");
}

#[tokio::test]
async fn the_log_and_the_doctor_say_once_what_holds() {
    let upstreams = [shell("up", json!({})), shell("other", json!({}))];
    for host in Host::all() {
        let mut rig = host.start(serving(&upstreams)).await;
        let launch = &rig.gateway.launch;
        let expected = match host.has_namespaces {
            true => "children cannot read the gateway's files or its /proc entries".to_owned(),
            false => format!(
                "children can read {} and {}",
                launch.path(".env").display(),
                launch.path("state").display()
            ),
        };
        rig.gateway.stop().await;
        let log = rig.gateway.whole_log().await;
        assert_mentions(&log, &expected);
        assert_eq!(log.matches("children can").count(), 1, "{log}");

        let launch = with_server(Launch::command(&["doctor", "-c", "portico.yaml"]));
        let report =
            doctors_report(host, launch.file("portico.yaml", json!({"upstreams": upstreams}).to_string()))
                .await;
        match host.has_namespaces {
            true => assert_eq!(report["confinement"], expected),
            false => assert_mentions(&report["warnings"], "to hide the rest, allow namespaces"),
        }
    }
}
