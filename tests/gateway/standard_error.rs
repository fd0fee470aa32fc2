//! Standard error as a pipe that nobody reads for a while.

use std::process::ExitStatus;

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStderr},
};

use crate::{
    fixture::{Fixture, Script, Step},
    harness::{Client, Endpoint, Launch, Profile, merged, sample, until, within},
};

/// The number of children. Each may log 200 lines a second.
const CHILDREN: usize = 4;
const LINES: usize = 150;

/// A gateway whose log is read only on demand.
struct UnreadLogGateway {
    process: Child,
    log: Lines<BufReader<ChildStderr>>,
    origin: String,
    children: Vec<Fixture>,
    _launch: Launch,
}

impl UnreadLogGateway {
    async fn start(settings: Value) -> Self {
        let children =
            join_all((0..CHILDREN).map(|number| Script::child(&format!("up{number}")).start())).await;
        let upstreams: Vec<_> = children.iter().map(Fixture::upstream).collect();
        let launch = Launch::new(merged(json!({"log_format": "json", "upstreams": upstreams}), settings));
        let mut process = launch.process();
        let log = BufReader::new(process.stderr.take().unwrap()).lines();
        let mut gateway = Self { process, log, origin: String::new(), children, _launch: launch };
        let (_, url) = gateway.read_until("listening on ").await;
        gateway.origin = url.strip_suffix("/mcp").unwrap().into();
        gateway
    }

    /// The messages before one that begins with these words, and the rest of that one.
    async fn read_until(&mut self, words: &str) -> (Vec<String>, String) {
        let mut earlier = Vec::new();
        loop {
            let line = within(words, self.log.next_line()).await.unwrap().expect("the log has ended");
            let line: Value = serde_json::from_str(&line).unwrap();
            let message = line["message"].as_str().unwrap_or_default();
            match message.strip_prefix(words) {
                Some(rest) => return (earlier, rest.into()),
                None => earlier.push(message.into()),
            }
        }
    }

    async fn dropped(&self) -> usize {
        let metrics = within("metrics", Endpoint::new(format!("{}/metrics", self.origin)).page()).await;
        sample(&metrics, "portico_stderr_lines_dropped_total") as usize
    }

    /// Has the children write more than the pipe and the queue hold, and returns a client that is still
    /// served.
    async fn overflow(&self) -> Client {
        let client = Client::over_http(Endpoint::new(format!("{}/mcp", self.origin)), Profile::MODERN).await;
        let noise = [Step::Stderr("noise ".repeat(680), LINES)];
        until("lines to be dropped", async || {
            for number in 0..self.children.len() {
                client.run(&format!("up{number}__run"), &noise).await.result().await;
            }
            self.dropped().await > 0
        })
        .await;
        client
    }

    fn terminate(&self) {
        kill_process(Pid::from_raw(self.process.id().unwrap().cast_signed()).unwrap(), Signal::TERM).unwrap();
    }

    async fn exited(&mut self) -> ExitStatus {
        within("the gateway to exit", self.process.wait()).await.unwrap()
    }
}

#[tokio::test]
async fn calls_go_on_and_the_loss_is_told_once_the_pipe_is_read_again() {
    let mut gateway = UnreadLogGateway::start(json!({})).await;
    gateway.overflow().await.call("up0__run").await;
    let counted = gateway.dropped().await;

    let (earlier, rest) = gateway.read_until("standard error was not being read, so ").await;
    assert!(earlier.iter().any(|message| message.starts_with("stderr: noise")));
    let told: usize = rest.split(' ').next().unwrap().parse().unwrap();
    assert!((counted..=gateway.dropped().await).contains(&told), "{told} of {counted}");
    gateway.terminate();
    let rest = async { while gateway.log.next_line().await.unwrap().is_some() {} };
    within("the log to end", rest).await;
    assert!(gateway.exited().await.success());
}

#[tokio::test]
async fn the_gateway_exits_though_its_log_and_its_journal_are_never_read() {
    let mut gateway = UnreadLogGateway::start(json!({"log_file": "-"})).await;
    gateway.overflow().await.call("up0__run").await;
    gateway.terminate();
    assert!(gateway.exited().await.success());
}

#[tokio::test]
async fn a_fatal_error_comes_after_all_that_was_logged() {
    let taken = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let launch = Launch::new(json!({})).args(&["--listen", &taken.local_addr().unwrap().to_string()]);
    let said = launch.failure().await;
    assert!(said.lines().next().unwrap().contains("INFO read "), "{said}");
    assert!(said.lines().last().unwrap().starts_with("error: "), "{said}");
}
