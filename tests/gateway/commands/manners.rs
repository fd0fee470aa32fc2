//! What all commands have in common.

use std::{io, process::Command};

use super::printed::Printed;
use crate::harness::{Launch, assert_mentions, assert_omits, binary};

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
