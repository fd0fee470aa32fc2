use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{one_shot::configured, printed::Printed};
use crate::harness::{Launch, assert_mentions, is_running, until, within};

fn installing(commands: &[&str]) -> Launch {
    let upstream = json!({"name": "up", "command": "x", "env": {"API_TOKEN": "its own token"}, "install": {"commands": commands}});
    configured(&["install", "up"], json!({"upstreams": [upstream]}))
}

#[tokio::test]
async fn the_commands_run_in_order_in_the_parent_and_only_once() {
    let launch = installing(&["mkdir up; echo one; echo two >&2; echo three", "basename $PWD; ls -d up"]);
    assert_eq!(Printed::by(&launch).await.success(), "one\ntwo\nthree\ntools\nup\n");
    assert_eq!(fs::read_dir(launch.path("tools")).unwrap().count(), 1);
    let again = Printed::by(&launch).await;
    assert_eq!(again.success(), "");
    assert_mentions(again.stderr, "Nothing was run");
}

#[tokio::test]
async fn the_environment_is_the_childs_and_the_output_is_safe() {
    let launch = installing(&[r"echo $API_TOKEN [$OTHER_TOKEN]; printf '\033[1mbold\033]0;x'"])
        .env("OTHER_TOKEN", "x");
    assert_eq!(Printed::by(&launch).await.success(), "*** []\nbold\\u{1b}]0;x\n");
}

#[tokio::test]
async fn a_failure_stops_it_and_a_retry_deletes_nothing() {
    let launch = installing(&["mkdir up && touch up/first", "test -e ../mended", "touch up/last"]);
    Printed::by(&launch).await.assert_fails(1, "command 2 of 3 failed (exit status: 1)");
    assert!(!launch.path("tools/up/last").exists());

    let launch = launch.file("mended", "").file("tools/up/by-hand", "");
    Printed::by(&launch).await.success();
    assert!(launch.path("tools/up/last").exists() && launch.path("tools/up.unfinished-1/by-hand").exists());
}

#[tokio::test]
async fn a_directory_made_by_hand_after_a_failure_counts_as_installed() {
    let launch = installing(&["false"]);
    Printed::by(&launch).await.assert_fails(1, "command 1 of 1 failed");
    assert_mentions(Printed::by(&launch.file("tools/up/mine", "")).await.stderr, "Nothing was run");
}

#[tokio::test]
async fn however_it_is_stopped_nothing_runs_on_and_it_can_be_retried() {
    for signal in [Signal::INT, Signal::KILL] {
        let launch = installing(&["mkdir up; test -e pid || { sleep 600 & echo $! > pid; wait; }"]);
        let mut process = launch.process();
        let sleeper = || fs::read_to_string(launch.path("tools/pid")).ok()?.trim().parse::<i32>().ok();
        until("the command to start", async || sleeper().is_some()).await;
        Printed::by(&launch).await.assert_fails(1, "another install of it is running");

        kill_process(Pid::from_raw(process.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
        assert!(!within("the end", process.wait()).await.unwrap().success());
        until("the command's child to end", async || !is_running(sleeper().unwrap())).await;
        assert_mentions(Printed::by(&launch).await.stderr, "Installed up");
    }
}

#[tokio::test]
async fn a_name_with_nothing_to_install_is_explained() {
    let upstreams = json!([{"name": "up", "command": "x", "install": {"commands": ["true"]}}, {"name": "plain", "command": "x"}]);
    for (name, words) in [("plain", "has no `install.commands`"), ("pu", "named `pu`; try up")] {
        Printed::by(&configured(&["install", name], json!({"upstreams": upstreams})))
            .await
            .assert_fails(1, words);
    }
}
