//! What a command printed, and the manners that all commands share.

use std::{fmt, io, process::Command};

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::harness::{Launch, assert_mentions, assert_omits, binary, within};

/// A finished command, with the paths that differ from run to run replaced.
pub struct Printed {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    pub async fn by(launch: &Launch) -> Self {
        Self::given(launch, "").await
    }

    pub async fn given(launch: &Launch, input: &str) -> Self {
        let mut process = launch.process();
        process.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = within("the command to end", process.wait_with_output()).await.unwrap();
        let text = |bytes| steady(launch, &String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!(self.code, 0, "{self}");
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.success()).unwrap()
    }

    #[track_caller]
    pub fn assert_fails(&self, code: i32, words: &str) {
        assert_eq!((self.code, &*self.stdout), (code, ""), "{self}");
        assert_mentions(&self.stderr, words);
    }
}

impl fmt::Display for Printed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit {}\n--- stdout\n{}--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}

pub fn steady(launch: &Launch, text: &str) -> String {
    text.replace(binary().to_str().unwrap(), "[portico]")
        .replace(launch.folder().to_str().unwrap(), "[folder]")
}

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
