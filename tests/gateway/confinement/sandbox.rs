//! The `read` and `write` rules of a sandbox.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use super::{
    rig::{Host, SECRET, serving, shell, with_program},
    usual_work::serve_socket,
};
use crate::harness::{Launch, assert_mentions};

fn sandboxed(rules: Value) -> Launch {
    serving(&[shell("up", json!({"sandbox": rules}))])
}

#[tokio::test]
async fn it_reads_the_system_and_read_and_writes_write_and_its_own_folders() {
    for host in Host::all() {
        let launch = sandboxed(json!({"read": ["docs"], "write": ["out"]}));
        let launch = launch.file("docs/a", "").file("out/b", "").file(".ssh/key", "").file(".npm/cached", "");
        let rig = host.start(launch).await;
        rig.assert_can(&[
            "cat ~/docs/a /etc/passwd && ls ~/docs /usr/bin >/dev/null",
            "mkdir ~/out/new && ln ~/out/b ~/out/new && rm ~/out/b",
            "mktemp && touch $XDG_CACHE_HOME/a $XDG_DATA_HOME/a",
        ])
        .await;
        rig.assert_cannot(&[
            "cat ~/.ssh/key",
            "cat ~/portico.yaml",
            "cat /etc/shadow",
            "ls ~",
            "ln -s ~/.ssh/key ~/out/link; cat ~/out/link",
            "ln ~/docs/a ~/out/a",
            "echo x >>~/docs/a",
            "truncate -s 0 ~/docs/a",
            "touch ~/docs/new",
            "touch ~/new",
            "echo x >~/.npm/cached",
            "mktemp -p /tmp",
        ])
        .await;
        if host.has_namespaces {
            rig.assert_cannot(&["chmod 777 ~/docs/a", "chmod 777 ~/.ssh", "chmod 666 /dev/null"]).await;
            rig.assert_can(&["rm $(mktemp -p /dev/shm)"]).await;
        }
    }
}

#[tokio::test]
async fn the_gateways_files_stay_hidden_inside_read() {
    for host in Host::all() {
        for read in [json!(["."]), json!(["/"]), json!(["notes", ".env", "state", "state/note"])] {
            let rig = host
                .start(sandboxed(json!({"read": read})).file("notes/a", "").file("state/note", SECRET))
                .await;
            rig.assert_can(&["cat ~/notes/a", "mktemp"]).await;
            rig.assert_cannot(&[
                "cat ~/.env",
                "cat ~/state/note",
                "cat ~/state/secret_key",
                "touch ~/notes/b",
            ])
            .await;
        }
    }
}

#[tokio::test]
async fn it_signals_no_outside_process_and_uses_only_the_sockets_that_it_may_write() {
    for host in Host::all() {
        let launch = sandboxed(json!({"write": ["out"]})).file("out/a", "");
        let rig = host.start(launch).await;
        serve_socket(&rig.gateway.launch.path("users.sock"));
        serve_socket(&rig.gateway.launch.path("out/granted.sock"));
        let connect = |name| format!("curl --silent --unix-socket ~/{name}.sock http://mock/");
        rig.assert_can(&[&connect("out/granted"), "sleep 60 & kill $!"]).await;

        // An older kernel lacks these two, and then the log must say so.
        let summary = rig.gateway.logged("children can").await;
        if !summary.contains("can send signals") {
            rig.assert_cannot(&[&format!("kill -0 {}", rig.gateway.pid().as_raw_nonzero())]).await;
        }
        if !summary.contains("can use the user's Unix sockets") {
            rig.assert_cannot(&[&connect("users")]).await;
        }
    }
}

#[tokio::test]
async fn a_runtime_in_the_home_folder_is_found_without_the_credentials_beside_it() {
    for host in Host::all() {
        let launch = serving(&[json!({"name": "up", "command": "serve", "sandbox": {}})]);
        let path = format!("{0}/.local/bin:{0}/.manager/v1/bin:/usr/bin:/bin", launch.folder().display());
        let launch = with_program(launch, ".manager/v1/bin/lang", "#!/bin/sh\n. ~/.manager/v1/lib/start");
        let launch = with_program(launch, "apps/venv/bin/serve", "#!/usr/bin/env lang\n")
            .file(".manager/v1/lib/start", ". ~/apps/venv/lib/server.sh")
            .file("apps/venv/lib/server.sh", include_str!("server.sh"))
            .file("apps/venv/pyvenv.cfg", "")
            .file("apps/credentials", "")
            .file(".manager/v1/credentials", "")
            .file(".local/share/keyring", "")
            .file(".local/bin/other", "")
            .env("PATH", path);
        symlink("../../apps/venv/bin/serve", launch.path(".local/bin/serve")).unwrap();
        let rig = host.start(launch).await;
        rig.assert_cannot(&[
            "cat ~/apps/credentials",
            "cat ~/.manager/v1/credentials",
            "cat ~/.local/share/keyring",
            "touch ~/apps/venv/lib/new",
        ])
        .await;
    }
}

#[tokio::test]
async fn a_rule_that_cannot_be_enforced_stops_that_upstream_alone() {
    for host in Host::all() {
        let launch = serving(&[
            shell("up", json!({})),
            shell("missing", json!({"sandbox": {"read": ["nowhere"]}})),
            shell("planted", json!({"sandbox": {"read": ["out/link"], "write": ["out"]}})),
            shell("home", json!({"sandbox": {"write": ["."]}})),
        ]);
        fs::create_dir(launch.path("out")).unwrap();
        symlink("..", launch.path("out/link")).unwrap();
        let rig = host.start(launch).await;

        assert_mentions(rig.gateway.logged("nowhere: No such file").await, "missing");
        assert_mentions(rig.gateway.logged("a link that the server could change").await, "planted");
        if host.has_namespaces {
            assert_eq!(rig.client.tools().await, ["up__run", "home__run"]);
        } else {
            assert_mentions(rig.gateway.logged("in a writable folder needs user namespaces").await, "home");
            assert_eq!(rig.client.tools().await, ["up__run"]);
        }
    }
}
