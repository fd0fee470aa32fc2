//! What a child can do by default, as it could without any confinement.

use std::{
    fs,
    io::{Read, Write},
    os::unix::{
        fs::{PermissionsExt, chown},
        net::UnixListener,
    },
    path::Path,
};

use serde_json::json;

use super::rig::{GROUP_ID, Host, User, is_root, run, serving, shell, with_server};
use crate::harness::{Launch, Profile, binary};

/// Answers every HTTP request at a socket that only its owner and a supplementary group may use.
pub fn serve_socket(path: &Path) {
    let listener = UnixListener::bind(path).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o660)).unwrap();
    chown(path, None, is_root().then_some(GROUP_ID)).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            drop(stream.read(&mut [0; 4096]));
            drop(stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n"));
        }
    });
}

#[tokio::test]
async fn files_in_the_home_folder_git_and_a_groups_socket_work() {
    for host in Host::all() {
        let launch = serving(&[shell("up", json!({}))]).file("notes/old", "");
        let state = launch.path(".local/state/portico");
        let rig = host.start(launch.env("PORTICO_STATE_DIR", state)).await;
        serve_socket(&rig.gateway.launch.path("engine.sock"));
        fs::write(rig.gateway.launch.path("later"), "").unwrap();
        rig.assert_can(&[
            "cat later && ls -R . && echo x >new && mkdir .local/share",
            // `mv` would copy a file that it may not rename.
            "before=$(stat -c %i new); mv new .local/share; mv .local/share/new notes; test $(stat -c %i notes/new) = $before",
            "git init -q work && cd work && git -c user.name=a -c user.email=a@example.com commit --allow-empty -m a",
            "curl --silent --show-error --unix-socket engine.sock http://engine/_ping",
            "kill -0 $(cut -d' ' -f4 /proc/$SERVER/stat)",
        ])
        .await;
    }
}

#[tokio::test]
async fn a_child_of_an_ordinary_user_can_build_a_sandbox_of_its_own() {
    let rig =
        Host { user: User::Other, has_namespaces: true }.start(serving(&[shell("up", json!({}))])).await;
    rig.assert_can(&["unshare --map-root-user --mount --net --pid --fork --mount-proc chroot / true"]).await;
}

#[tokio::test]
async fn what_is_mounted_later_is_seen() {
    for user in ["", "unshare --map-user=1000 --map-group=1000"] {
        let launch = with_server(Launch::new(json!({"upstreams": [shell("up", json!({}))]})));
        // The gateway gets a mount namespace that shares its mounts, as a system's first one does.
        let mounting = "until [ -e go ]; do sleep 0.01; done; mount -t tmpfs none disk; touch disk/file";
        let script =
            format!("mkdir disk; timeout 120 sh -c '{mounting}' >/dev/null 2>&1 & exec {user} \"$@\"");
        let wrapper =
            ["unshare", "--map-root-user", "--mount", "--propagation=shared", "sh", "-c", &script, "-"];
        let binary = binary();
        let gateway = launch.under(&[&wrapper[..], &[binary.to_str().unwrap()]].concat()).start().await;
        let client = gateway.client(Profile::LEGACY).await;
        let waiting = "touch go; until [ -e disk/file ]; do sleep 0.01; done; cat .env || echo hidden";
        assert!(run(&client, "up", waiting).await.ends_with("hidden"));
    }
}
