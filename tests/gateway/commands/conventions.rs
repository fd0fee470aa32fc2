//! What all commands have in common.

use std::{io, process::Command};

use serde_json::json;

use super::printed::Printed;
use crate::harness::{Gateway, Launch, assert_mentions, assert_omits, binary};

#[tokio::test]
async fn every_command_has_examples_in_its_help() {
    let help = Printed::by(&Launch::command(&["--help"])).await;
    let listed = help.success().lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = listed
        .map_while(|line| line.split([' ', ',']).find(|word| !word.is_empty()))
        .filter(|name| *name != "help")
        .collect();
    assert!(names.contains(&"import"), "{help}");
    for name in names {
        assert_mentions(Printed::by(&Launch::command(&[name, "--help"])).await.success(), "Examples:");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for arguments in
        [&["schema"][..], &["man"], &["completion", "bash"], &["version"], &["token", "--generate"]]
    {
        let (_, writer) = io::pipe().unwrap();
        let output = Command::new(binary()).args(arguments).env_clear().stdout(writer).output().unwrap();
        assert_eq!(output.status.code(), Some(0), "{output:?}");
        assert_omits(String::from_utf8(output.stderr).unwrap(), "pipe");
    }
}

#[tokio::test]
async fn colour_stays_out_of_a_pipe_unless_it_is_forced() {
    let failing = Launch::command(&["token"]);
    assert_omits(Printed::by(&failing).await, "\x1b");
    assert_mentions(Printed::by(&failing.env("CLICOLOR_FORCE", "1")).await, "\x1b[");
}

#[tokio::test]
async fn a_failure_exits_with_1_and_wrong_usage_with_2_and_each_says_why() {
    let occupant = Gateway::of(&[]).await;
    let misspelt = Launch::new(json!({"secret_kee": "hunter2-hunter2-hunter2"}));
    // The port is already in use, so that nothing would be opened even if the check failed.
    let occupied = occupant.address.replace("127.0.0.1", "0.0.0.0");
    for (launch, code, words) in [
        (Launch::command(&[]), 2, "Usage"),
        (Launch::command(&["serve", "--unheard-of"]), 2, "--unheard-of"),
        (Launch::command(&["serve", "--demo", "-c", "x"]), 2, "--demo"),
        (Launch::command(&["serve"]), 1, "portico.yaml"),
        (Launch::command(&["serve", "-c", "absent.yaml"]), 1, "absent.yaml"),
        (misspelt, 1, "secret_key"),
        (Launch::new(json!({})).args(&["--listen", &occupant.address]), 1, "cannot listen"),
        (Launch::new(json!({})).args(&["--listen", &occupied]), 1, "loopback"),
    ] {
        let output = launch.output().await;
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), &*output.stdout), (Some(code), &[][..]), "{stderr}");
        assert_mentions(&stderr, words);
        assert!(!stderr.contains("hunter2"));
    }
}

#[tokio::test]
async fn a_number_of_threads_that_cannot_work_is_an_error_and_no_panic() {
    let serve = ["serve", "--demo", "--listen", "127.0.0.1:0"];
    for (arguments, threads) in
        [(&serve[..], "0"), (&serve, "many"), (&serve, "1000000"), (&["catalog"], "0")]
    {
        let launch = Launch::command(arguments).file("portico.yaml", "upstreams: []");
        let printed = Printed::by(&launch.env("TOKIO_WORKER_THREADS", threads)).await;
        assert_eq!(printed.code, 1, "{printed}");
        assert_mentions(printed, "error: TOKIO_WORKER_THREADS must be a number from 1 to 1024");
    }
}
