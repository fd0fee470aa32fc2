//! A process that a test has started, and what it writes.

use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    process::{Child, ChildStdin, ChildStdout},
    task::JoinHandle,
};

use super::{Launch, Record, until, within};

/// A running process, which is killed when this is dropped.
pub struct Running {
    pub child: Child,
    /// The lines on its standard error.
    pub log: Record<String>,
    logging: Option<JoinHandle<()>>,
    /// Keeps the process's temporary folder from being deleted.
    _launch: Launch,
}

fn keep_lines(stream: impl AsyncRead + Send + Unpin + 'static, record: Record<String>) -> JoinHandle<()> {
    let mut lines = BufReader::new(stream).lines();
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            // The test runner shows this only if the test fails.
            eprintln!("{line:.500}");
            record.push(line);
        }
    })
}

impl Running {
    pub(super) fn new(mut child: Child, launch: &Launch) -> Self {
        let log = Record::default();
        let logging = child.stderr.take().map(|stderr| keep_lines(stderr, log.clone()));
        Self { child, log, logging, _launch: launch.clone() }
    }

    /// The lines on its standard output.
    pub fn printed(&mut self) -> Record<String> {
        let printed = Record::default();
        keep_lines(self.child.stdout.take().unwrap(), printed.clone());
        printed
    }

    pub fn pipes(&mut self) -> (ChildStdout, ChildStdin) {
        (self.child.stdout.take().unwrap(), self.child.stdin.take().unwrap())
    }

    /// Waits for a log line that holds `text`.
    pub async fn logged(&self, text: &str) -> String {
        self.log.nth(0, &format!("{text:?} in the log"), |line| line.contains(text)).await
    }

    /// Waits until the process has closed its standard error, and returns all that it wrote there.
    pub async fn whole_log(&self) -> String {
        let logging = self.logging.as_ref().expect("its log is not in a file");
        until("the log to end", async || logging.is_finished()).await;
        self.log.all().join("\n")
    }

    /// The process's peak resident memory, in bytes.
    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap())).unwrap();
        status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:")
            .nth(1)
            .unwrap()
            .parse::<usize>()
            .unwrap()
            << 10
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn exited(&mut self) -> ExitStatus {
        within("the process to exit", self.child.wait()).await.unwrap()
    }

    pub async fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exited().await
    }
}
