//! What a child cannot read by default.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use super::rig::{Host, SECRET, env_text, run, serving, shell, with_program, with_server};
use crate::harness::{Launch, Profile, assert_mentions, assert_omits, entry, merged, until};

#[tokio::test]
async fn the_state_and_the_env_file_can_be_neither_read_nor_changed_unless_the_sandbox_is_off() {
    for host in Host::FULL {
        let launch = serving(&[shell("up", json!({})), shell("off", json!({"sandbox": "off"}))]);
        let rig = host.start(launch.file("state/note", SECRET)).await;
        let reading = "cat .env; cat state/note; wc -c <state/secret_key";
        assert_eq!(rig.output_of("off", reading).await.matches(SECRET).count(), 2);

        assert_eq!(rig.output("ls -A state").await, "");
        rig.assert_cannot(&[
            "cat .env",
            "cat state/secret_key",
            "ln -s state/note link; cat link",
            "ln .env copy",
            "echo x >.env",
            "echo x >new; mv new .env",
            "rm .env",
            "echo x >state/secret_key",
            "mv state elsewhere",
            "echo x >>portico.yaml",
            "umount .env",
            "umount --lazy state",
            "unshare --map-root-user --mount umount state",
        ])
        .await;
        rig.assert_can(&["cat portico.yaml"]).await;
        assert_eq!(rig.gateway.launch.read(".env"), env_text());
    }
}

#[tokio::test]
async fn no_other_process_gives_away_its_environment_or_its_view_of_the_files() {
    for host in Host::all() {
        let upstreams =
            [shell("up", json!({})), shell("other", json!({})), shell("off", json!({"sandbox": "off"}))];
        let rig = host.start(serving(&upstreams)).await;
        let gateway = rig.gateway.pid().as_raw_nonzero().to_string();
        for pid in [
            gateway,
            rig.output_of("other", "echo $SERVER").await,
            rig.output_of("off", "echo $SERVER").await,
        ] {
            rig.assert_can(&[&format!("test -d /proc/{pid}")]).await;
            for command in ["cat environ", "cat maps", "exec <mem", "ls root/", "ls cwd/", "readlink -v fd/1"]
            {
                rig.assert_cannot(&[&format!("cd /proc/{pid} && {command}")]).await;
            }
        }
        rig.assert_can(&["cat /proc/$SERVER/environ"]).await;
    }
}

#[tokio::test]
async fn a_config_is_hidden_if_a_secret_is_written_in_it_and_so_is_an_entrys_env_file() {
    for host in Host::FULL {
        let config = json!({"secret_key": SECRET, "upstreams": [shell("up", json!({}))]});
        host.start(with_server(Launch::new(config))).await.assert_cannot(&["cat portico.yaml"]).await;

        let server = json!({"command": "sh", "args": ["server.sh"], "envFile": "up.env"});
        let launch = with_server(Launch::command(&["serve", "-c", "mcp.json"]))
            .file("mcp.json", json!({"mcpServers": {"up": server}}).to_string())
            .file("up.env", "COLOUR=red");
        let rig = host.start(launch).await;
        rig.assert_can(&["cat mcp.json", "test $COLOUR = red"]).await;
        rig.assert_cannot(&["cat up.env"]).await;
    }
}

#[tokio::test]
async fn links_are_followed_and_nothing_on_the_way_can_be_moved() {
    for host in Host::FULL {
        let launch =
            serving(&[shell("up", json!({}))]).file("vault/inner/env", env_text()).file("disk/other", "");
        fs::remove_file(launch.path(".env")).unwrap();
        symlink("vault/inner/env", launch.path(".env")).unwrap();
        symlink("disk", launch.path("data")).unwrap();
        let state = launch.path("data/not/yet/there");
        let rig = host.start(launch.env("PORTICO_STATE_DIR", state)).await;
        assert!(rig.gateway.launch.path("disk/not/yet/there/secret_key").exists());

        rig.assert_cannot(&["cat .env", "cat vault/inner/env", "cat disk/not/yet/there/secret_key"]).await;
        rig.assert_cannot(&[
            "rm .env",
            "rm data",
            "mv vault x",
            "mv vault/inner vault/x",
            "mv disk/not disk/x",
        ])
        .await;
        rig.assert_can(&["ln disk/other vault/inner/other", "mv disk/other disk/not/yet"]).await;
    }
}

#[tokio::test]
async fn a_link_in_the_place_of_the_spare_temporary_folder_hides_nothing() {
    let temporary = tempfile::tempdir_in("/tmp").unwrap();
    // The gateway is root, if only in a namespace.
    symlink("/usr", temporary.path().join("portico-0")).unwrap();
    let rig = Host::FULL[0].start(serving(&[shell("up", json!({}))]).env("TMPDIR", temporary.path())).await;
    rig.assert_can(&["test -d /usr/bin"]).await;
}

#[tokio::test]
async fn a_child_can_work_in_the_state_folder_or_below_it() {
    for host in Host::FULL {
        let below = serving(&[shell("up", json!({"cwd": "state/work"}))]);
        let rig = host.start(below.file("state/work/own", "").file("state/note", SECRET)).await;
        rig.assert_can(&["cat own", "touch new"]).await;
        rig.assert_cannot(&["cat ../secret_key", "cat ../note"]).await;

        let launch = serving(&[shell("up", json!({}))]).file("own", "");
        let home = launch.path("");
        let rig = host.start(launch.env("PORTICO_STATE_DIR", home)).await;
        rig.assert_can(&["cat own", "mkdir new"]).await;
        // The journal has been made since the child started.
        let journal = rig.gateway.launch.path("calls.jsonl");
        until("the journal", async || journal.exists()).await;
        rig.assert_cannot(&["cat secret_key", "cat calls.jsonl", "cat .env", "touch children/x"]).await;
    }
}

#[tokio::test]
async fn a_caller_has_its_own_folders_and_not_anothers() {
    for host in Host::all() {
        let clients = [entry("ada", json!({})), entry("bob", json!({}))];
        let upstream = shell("up", json!({"instance": "per_caller", "env": {"OWN": "${caller.dir}"}}));
        let launch = with_server(Launch::new(json!({"clients": clients, "upstreams": [upstream]})));
        let gateway =
            host.adopt(launch.file("volume/keep", "").env("PORTICO_STATE_DIR", "/srv/state")).start().await;
        let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;

        let files = run(&ada, "up", "echo of-ada | tee $OWN/a >$TMPDIR/a && echo $OWN/a $TMPDIR/a").await;
        assert_eq!(run(&ada, "up", &format!("cat {files}")).await, "of-ada\nof-ada");
        assert_omits(run(&bob, "up", &format!("cat {files}")).await, "of-ada");
    }
}

#[tokio::test]
async fn install_steps_are_confined_too_and_the_child_can_run_what_they_put_in_the_state_folder() {
    for host in Host::FULL {
        let commands = ["mkdir up; cp ~/start up; cat ~/.env ~/key.pem ../note >up/loot || true"];
        let upstream =
            json!({"name": "up", "command": "state/tools/up/start", "install": {"commands": commands}});
        let config = json!({"tools_dir": "state/tools", "upstreams": [upstream]});
        let tls = json!({"tls": {"cert_file": "cert.pem", "key_file": "key.pem"}});
        let launch = with_server(Launch::command(&[]))
            .file("portico.yaml", merged(config.clone(), tls).to_string())
            .file("key.pem", SECRET)
            .file("state/note", SECRET)
            .file("state/tools/other/file", "");
        let launch = with_program(launch, "start", "#!/bin/sh\nexec sh ~/server.sh");

        let said = host.adopt(launch.clone().args(&["install", "up", "-c", "portico.yaml"])).success().await;
        assert_mentions(said, "key.pem: Permission denied");
        assert_eq!(launch.read("state/tools/up/loot"), "");

        let rig = host
            .start(launch.args(&["serve", "-c", "portico.yaml"]).file("portico.yaml", config.to_string()))
            .await;
        rig.assert_cannot(&["cat state/note", "cat state/tools/other/file"]).await;
    }
}
