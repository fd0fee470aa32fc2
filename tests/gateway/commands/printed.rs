//! What a command printed.

use std::fmt;

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::harness::{Launch, assert_mentions, binary, within};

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

    /// Runs another command in a launch's folder and environment.
    pub async fn beside(launch: &Launch, arguments: &[&str]) -> Self {
        Self::by(&launch.instead(arguments)).await
    }

    pub async fn given(launch: &Launch, input: &str) -> Self {
        let mut process = launch.process();
        process.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = within("the command to end", process.wait_with_output()).await.unwrap();
        let text = |bytes| with_stable_paths(launch, &String::from_utf8(bytes).unwrap());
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

pub fn with_stable_paths(launch: &Launch, text: &str) -> String {
    text.replace(binary().to_str().unwrap(), "[portico]")
        .replace(launch.folder().to_str().unwrap(), "[folder]")
}
