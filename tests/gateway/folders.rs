//! The folders that a child has to itself, and `${caller.dir}`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Process, Script},
    harness::{Client, Gateway, Launch, Profile, Transport, assert_mentions, entry, merged, token, until},
};

const XDG_VARIABLES: [&str; 3] = ["XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"];

fn config(callers: &[&str], upstream: Value) -> Value {
    let clients: Vec<_> = callers.iter().map(|name| entry(name, json!({}))).collect();
    json!({"clients": clients, "upstreams": [upstream]})
}

fn two_callers(upstream: Value) -> Launch {
    Launch::new(config(&["ada", "bob"], upstream))
}

/// The upstream, with the caller's folder in its variable `DIR`.
fn with_dir(up: &Fixture) -> Value {
    up.with(json!({"env": {"DIR": "${caller.dir}"}}))
}

/// The child that takes this client's calls.
async fn child_serving(client: &Client, up: &Fixture) -> Process {
    let pid = client.call("up__run").await["pid"].take();
    up.processes.nth(0, "the child", |process| pid == process.pid).await
}

async fn child_of(caller: &str, gateway: &Gateway, up: &Fixture) -> Process {
    child_serving(&gateway.caller(caller, Profile::LEGACY).await, up).await
}

#[track_caller]
fn folder(child: &Process, variable: &str) -> PathBuf {
    child.env[variable].as_str().unwrap_or_else(|| panic!("no {variable} in {}", child.env)).into()
}

fn is_private(folder: &Path) -> bool {
    folder.metadata().unwrap().permissions().mode() & 0o777 == 0o700
}

#[tokio::test]
async fn each_caller_has_private_folders_of_which_all_but_the_temporary_one_last() {
    let up = Script::child("up").start().await;
    let launch = two_callers(up.upstream()).env("XDG_DATA_HOME", "/the/users");
    let mut gateway = launch.start().await;
    let ada = child_of("ada", &gateway, &up).await;
    let bob = child_of("bob", &gateway, &up).await;
    for variable in ["TMPDIR"].into_iter().chain(XDG_VARIABLES) {
        fs::write(folder(&ada, variable).join("note"), "ada's").unwrap();
        assert!(is_private(&folder(&ada, variable)), "{variable}");
        assert_eq!(fs::read_dir(folder(&bob, variable)).unwrap().count(), 0, "{variable}");
    }
    assert_eq!(folder(&ada, "XDG_DATA_HOME"), launch.path("state/children/callers/ada/up/data"));
    assert_eq!(folder(&ada, "YARN_GLOBAL_FOLDER"), Path::new("/the/users/yarn/berry"));
    assert_eq!(launch.read("state/children/callers/ada/caller.txt"), "ada\n");

    gateway.stop().await;
    assert!(!folder(&ada, "TMPDIR").exists());
    let again = child_of("ada", &launch.start().await, &up).await;
    assert!(XDG_VARIABLES.iter().all(|variable| folder(&again, variable).join("note").exists()));
}

#[tokio::test]
async fn a_temporary_folder_goes_with_its_idle_child() {
    let up = Script::child("up").start().await;
    let gateway = two_callers(up.with(json!({"idle_timeout": "100ms"}))).start().await;
    let ada = child_of("ada", &gateway, &up).await;
    until("the folder to go", async || !folder(&ada, "TMPDIR").exists()).await;
    assert!(folder(&ada, "XDG_STATE_HOME").is_dir());
}

#[tokio::test]
async fn the_child_that_reads_the_lists_leaves_nothing() {
    let up = Script::child("up").start().await;
    let gateway = two_callers(with_dir(&up)).start().await;
    let reader = up.process(1).await;
    for variable in ["DIR", "TMPDIR"].into_iter().chain(XDG_VARIABLES) {
        until("its folders to go", async || !folder(&reader, variable).exists()).await;
    }
    assert!(!gateway.launch.path("state/children/callers").exists());
}

#[tokio::test]
async fn a_killed_gateways_temporary_folders_are_removed_and_a_running_ones_are_not() {
    let up = Script::child("up").start().await;
    let launch = two_callers(up.upstream());
    let mut killed = launch.start().await;
    let running = launch.start().await;
    let leftover = folder(&child_of("ada", &killed, &up).await, "TMPDIR");
    let in_use = folder(&child_of("ada", &running, &up).await, "TMPDIR");
    assert!(leftover.is_dir() && leftover != in_use);

    killed.end(Signal::KILL).await;
    child_of("bob", &launch.start().await, &up).await;
    assert!(!leftover.exists() && in_use.is_dir());
}

#[tokio::test]
async fn a_socket_fits_in_the_temporary_folder_however_deep_state_dir_is() {
    let up = Script::child("up").start().await;
    let launch = two_callers(up.upstream());
    let deep = launch.path(&"deep/".repeat(30));
    fs::create_dir_all(&deep).unwrap();
    let mut gateway = launch.env("PORTICO_STATE_DIR", &deep).env("TMPDIR", &deep).start().await;
    let temporary = folder(&child_of("ada", &gateway, &up).await, "TMPDIR");
    let chromiums = temporary.join(".org.chromium.Chromium.XXXXXX");
    fs::create_dir(&chromiums).unwrap();
    std::os::unix::net::UnixListener::bind(chromiums.join("SingletonSocket")).unwrap();
    assert!(is_private(&temporary));
    gateway.stop().await;
    assert!(!temporary.exists());
}

#[tokio::test]
async fn a_state_dir_that_cannot_be_written_stops_only_a_child_that_needs_the_callers_folder() {
    let up = Script::child("up").start().await;
    let needy = Script::child("needy").start().await;
    let settings =
        merged(config(&["ada", "bob"], json!({})), json!({"upstreams": [up.upstream(), with_dir(&needy)]}));
    let mut gateway = Launch::new(settings).file("state", "no folder").start().await;
    let ada = child_of("ada", &gateway, &up).await;
    assert!(is_private(&folder(&ada, "XDG_DATA_HOME")));
    gateway.logged("what it stores will not last").await;
    let refusal = gateway.caller("ada", Profile::LEGACY).await.invoke("needy__run", json!({})).await;
    assert_mentions(refusal, "could not make its folder");
    gateway.stop().await;
}

#[tokio::test]
async fn downloads_stay_where_they_were_and_the_upstreams_own_variables_win() {
    let up = Script::child("up").start().await;
    let env = json!({"XDG_STATE_HOME": "/own/state", "TMPDIR": "/own/tmp", "corepack_home": "/own/corepack"});
    let launch = two_callers(up.with(json!({"env": env})))
        .env("XDG_CACHE_HOME", "/users/cache")
        .env("UV_TOOL_DIR", "/users/tools")
        .file(".local/share/mise/installs/node", "");
    let ada = child_of("ada", &launch.start().await, &up).await;
    for (variable, expected) in [
        ("XDG_STATE_HOME", "/own/state"),
        ("TMPDIR", "/own/tmp"),
        ("TMP", "/own/tmp"),
        ("XDG_CACHE_HOME", "state/children/callers/ada/up/cache"),
        ("UV_CACHE_DIR", "/users/cache/uv"),
        ("UV_TOOL_DIR", "/users/tools"),
        ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
        ("MISE_DATA_DIR", ".local/share/mise"),
        ("BUN_INSTALL", "/users/cache/.bun"),
        ("YARN_GLOBAL_FOLDER", ".yarn/berry"),
    ] {
        assert_eq!(folder(&ada, variable), launch.path(expected), "{variable}");
    }
    for variable in ["COREPACK_HOME", "FNM_DIR", "NPM_CONFIG_CACHE", "BUN_INSTALL_CACHE_DIR"] {
        assert_eq!(ada.env[variable], Value::Null, "{variable}");
    }
}

#[tokio::test]
async fn a_shared_child_keeps_the_environment_of_the_gateways_user() {
    let up = Script::child("up").start().await;
    let shared = up.with(json!({"instance": "shared"}));
    for config in [config(&["ada"], up.upstream()), config(&["ada", "bob"], shared)] {
        let gateway = Launch::new(config).start().await;
        let child = child_of("ada", &gateway, &up).await;
        assert_eq!(Vec::from_iter(child.env.as_object().unwrap().keys()), ["HOME", "PATH"]);
        assert!(!gateway.launch.path("state/children/callers").exists());
    }
}

#[tokio::test]
async fn the_callers_folder_is_filled_in_in_env_args_and_cwd_but_not_in_a_variables_text() {
    let up = Script::child("up").start().await;
    let script = r#"ARGUMENT=$2 START=$(pwd) exec "$0" "$1""#;
    let upstream = up.with(json!({
        "command": "sh",
        "args": ["-c", script, Fixture::program(), up.address, "--file=${caller.dir}/a"],
        "env": {"FILE": "${caller.dir}/b", "TEXT": "${OUTER} $${caller.dir}"},
        "cwd": "${caller.dir}/new",
    }));
    let gateway = two_callers(upstream).env("OUTER", "${caller.dir}").start().await;
    for caller in ["ada", "bob"] {
        let child = child_of(caller, &gateway, &up).await;
        let dir = gateway.launch.path(&format!("state/children/callers/{caller}/up/files"));
        assert!(is_private(&dir));
        assert_eq!(child.env["ARGUMENT"], format!("--file={}/a", dir.display()));
        assert_eq!(folder(&child, "FILE"), dir.join("b"));
        assert_eq!(folder(&child, "START"), dir.join("new"));
        assert_eq!(child.env["TEXT"], "${caller.dir} ${caller.dir}");
    }
}

#[tokio::test]
async fn a_caller_keeps_their_folder_as_colleagues_come_and_go() {
    let up = Script::child("up").start().await;
    let gateway = Launch::new(config(&["ada"], with_dir(&up))).start().await;
    let dir_of = async |caller| folder(&child_of(caller, &gateway, &up).await, "DIR");
    let adas = dir_of("ada").await;

    gateway.reload(config(&["ada", "bob"], with_dir(&up))).await;
    let bobs = dir_of("bob").await;
    assert_ne!(bobs, adas);
    assert_eq!(dir_of("ada").await, adas);

    for (caller, expected) in [("ada", adas), ("bob", bobs)] {
        gateway.reload(config(&[caller], with_dir(&up))).await;
        assert_eq!(dir_of(caller).await, expected);
    }
}

#[tokio::test]
async fn a_token_in_a_list_keeps_its_folder_when_it_moves_up() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [with_dir(&up)]}));
    let with_tokens = |callers: [&str; 2]| launch.clone().env("ALLOWED_TOKENS", callers.map(token).join(","));
    let before = with_tokens(["ada", "bob"]).start().await;
    let adas = folder(&child_of("ada", &before, &up).await, "DIR");
    let bobs = folder(&child_of("bob", &before, &up).await, "DIR");

    let after = with_tokens(["bob", "eve"]).start().await;
    assert_eq!(folder(&child_of("bob", &after, &up).await, "DIR"), bobs);
    assert!(![adas, bobs].contains(&folder(&child_of("eve", &after, &up).await, "DIR")));
}

#[tokio::test]
async fn stdio_and_the_call_command_have_the_folder_of_the_anonymous_caller() {
    let up = Script::child("up").start().await;
    let launch = two_callers(with_dir(&up));
    let (_gateway, client) = launch.connect(Profile::LEGACY.over(Transport::Stdio)).await;
    let anonymous = "state/children/callers/anonymous/up/files";
    assert_eq!(folder(&child_serving(&client, &up).await, "DIR"), launch.path(anonymous));

    let call = Launch::command(&["call", "up__run"]).file("portico.yaml", launch.read("portico.yaml"));
    call.success().await;
    assert_eq!(folder(&up.process(2).await, "DIR"), call.path(anonymous));
}

#[tokio::test]
async fn whoever_adds_a_first_token_is_told_where_their_files_are() {
    let up = Script::child("up").start().await;
    let files = "state/children/callers/anonymous/up/files";
    let launch = Launch::new(config(&["ada"], with_dir(&up))).file(&format!("{files}/memory.jsonl"), "");
    launch.start().await.logged(&format!("copy it from {}", launch.path(files).display())).await;
}

#[tokio::test]
async fn the_spare_temporary_folder_is_there_to_be_hidden_before_a_shared_child_starts() {
    let up = Script::child("up").start().await;
    let temporary = tempfile::tempdir_in("/tmp").unwrap();
    let launch = two_callers(up.with(json!({"instance": "shared"})));
    let deep = launch.path(&"deep/".repeat(30));
    fs::create_dir_all(&deep).unwrap();
    let _gateway = launch.env("PORTICO_STATE_DIR", deep).env("TMPDIR", temporary.path()).start().await;
    assert!(is_private(&temporary.path().join(format!("portico-{}", rustix::process::geteuid().as_raw()))));
}

#[tokio::test]
async fn a_link_in_the_place_of_the_spare_temporary_folder_is_not_followed_and_stops_no_child() {
    let up = Script::child("up").start().await;
    let temporary = tempfile::tempdir_in("/tmp").unwrap();
    let spare = temporary.path().join(format!("portico-{}", rustix::process::geteuid().as_raw()));
    std::os::unix::fs::symlink(temporary.path(), spare).unwrap();
    let launch = two_callers(up.upstream());
    let deep = launch.path(&"deep/".repeat(30));
    fs::create_dir_all(&deep).unwrap();
    let gateway = launch.env("PORTICO_STATE_DIR", &deep).env("TMPDIR", temporary.path()).start().await;
    assert!(folder(&child_of("ada", &gateway, &up).await, "TMPDIR").starts_with(deep));
    gateway.logged("another user controls it").await;
}
