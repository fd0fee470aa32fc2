//! What a child writes that is not MCP: logging it, and keeping the last of it.

mod repeats;

use std::{
    borrow::Cow,
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use portico_protocol::redact::Redactor;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::ChildStderr,
    task::coop::consume_budget,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use self::repeats::RepeatFilter;
use super::excerpt;

/// What a server on an old Java SDK logs of a client capability that it does not know. It then answers nothing.
const REJECTED_CAPABILITY_LOGS: [&str; 3] =
    [r#"Unrecognized field "form""#, r#"Unrecognized field "tools""#, r#"Unrecognized field "extensions""#];
/// What comes between the cause of a failure and the child's last lines.
const SUFFIX_START: &str = "; its stderr ends: ";
const HISTORY_LINES: usize = 200;
const HISTORY_WIDTH: usize = 500;
const MAX_LINE: usize = 4096;
const TAIL_LINES: usize = 10;
const TAIL_WIDTH: usize = 300;
/// A flood on stderr must not drown the gateway's own log.
const LOGGED_LINES_PER_SECOND: u32 = 200;

/// What an instance's children have written to standard error, across restarts.
pub type StderrHistory = Mutex<VecDeque<(SystemTime, String)>>;

/// What a child writes besides MCP during one start. It goes to the log, and the last lines of stderr explain a
/// failure.
#[derive(Default)]
pub struct StderrTail {
    history: Arc<StderrHistory>,
    /// Knows the keys of the caller whose child it is, which the log's own redactor does not.
    redactor: Option<Arc<Redactor>>,
    lines: Mutex<VecDeque<String>>,
    repeats: Mutex<RepeatFilter>,
    /// When the current second began, and how many lines it has had.
    log_rate: Mutex<Option<(Instant, u32)>>,
    /// This is cancelled once the child has logged that it cannot read the client capabilities, or is presumed
    /// unable to.
    pub rejected_capabilities: CancellationToken,
}

impl StderrTail {
    pub fn new(history: Arc<StderrHistory>, redactor: Option<Arc<Redactor>>) -> Self {
        Self { history, redactor, ..Self::default() }
    }

    /// Keeps this start's output out of the log for as long as it repeats that of one which has just failed.
    pub fn follow(&self, failed: &Self) {
        *self.repeats.lock() = failed.repeats.lock().for_retry();
    }

    /// The cause of a failure without the child's last lines, if the attempt before has reported the same ones.
    pub fn without_repeated_lines<'a>(&self, cause: &'a str) -> Cow<'a, str> {
        match cause.split_once(SUFFIX_START) {
            Some((cause, _)) if self.repeats.lock().is_repeat() => {
                format!("{cause}, with the same output as before").into()
            }
            _ => cause.into(),
        }
    }

    fn redacted<'a>(&self, line: &'a [u8]) -> Cow<'a, [u8]> {
        match &self.redactor {
            Some(redactor) => redactor.text(&String::from_utf8_lossy(line)).as_bytes().to_vec().into(),
            None => line.into(),
        }
    }

    pub fn log(&self, upstream: &str, source: &str, line: &[u8]) {
        if REJECTED_CAPABILITY_LOGS.iter().any(|text| memchr::memmem::find(line, text.as_bytes()).is_some()) {
            self.rejected_capabilities.cancel();
        }
        let mut log_rate = self.log_rate.lock();
        log_rate.take_if(|(second, _)| second.elapsed() >= Duration::from_secs(1));
        let (_, count) = log_rate.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        if *count <= LOGGED_LINES_PER_SECOND {
            let line = format!("{source}: {}", excerpt(&self.redacted(line), MAX_LINE));
            let lines = self.repeats.lock().pass(line);
            lines.iter().for_each(|line| tracing::info!(upstream, "{line}"));
        } else if *count == LOGGED_LINES_PER_SECOND + 1 {
            tracing::warn!(upstream, "its output is flooding; the rest of this second is not logged");
        }
    }

    fn keep(&self, line: &[u8]) {
        let line = &*self.redacted(line);
        if !is_stack_frame(line) {
            push_bounded(&mut self.lines.lock(), TAIL_LINES, excerpt(line, TAIL_WIDTH));
        }
        let entry = (SystemTime::now(), excerpt(line, HISTORY_WIDTH));
        push_bounded(&mut self.history.lock(), HISTORY_LINES, entry);
    }

    /// The lines as the end of a failure message, or nothing if there are none.
    pub fn stderr_suffix(&self) -> String {
        let mut lines = self.lines.lock();
        if lines.is_empty() {
            return String::new();
        }
        format!("{SUFFIX_START}{}", lines.make_contiguous().join(" | "))
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, limit: usize, item: T) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(item);
}

/// Node, Java and .NET print their frames after the error, and would push it out of the last lines.
fn is_stack_frame(line: &[u8]) -> bool {
    line.first().is_some_and(u8::is_ascii_whitespace) && line.trim_ascii_start().starts_with(b"at ")
}

pub async fn log_stderr(upstream: Arc<str>, stderr: ChildStderr, tail: Arc<StderrTail>) {
    const MAX_READ: u64 = 4 * MAX_LINE as u64 + 4;
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    let mut is_cut = false;
    while let Ok(1..) = (&mut stderr).take(MAX_READ).read_until(b'\n', &mut line).await {
        // The rest of an overlong line is dropped, since it may begin within a secret and so escape redaction.
        if !std::mem::replace(&mut is_cut, !line.ends_with(b"\n")) && !line.trim_ascii().is_empty() {
            tail.keep(&line);
            tail.log(&upstream, "stderr", &line);
        }
        line.clear();
        // One read may bring thousands of lines, and calls wait for this thread.
        consume_budget().await;
    }
}
