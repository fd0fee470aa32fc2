//! What a child writes that is not MCP: logging it, and keeping the last of it.

use std::{
    cmp::Ordering,
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::ChildStderr,
    task::coop::consume_budget,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::excerpt;

/// What a server on an old Java SDK logs of a client capability that it does not know. It then answers nothing.
const REJECTED_MEMBERS: [&str; 3] =
    [r#"Unrecognized field "form""#, r#"Unrecognized field "tools""#, r#"Unrecognized field "extensions""#];
const HISTORY_LINES: usize = 200;
const HISTORY_WIDTH: usize = 500;
const MAX_LINE: usize = 4096;
const TAIL_LINES: usize = 10;
const TAIL_WIDTH: usize = 300;
/// A flood on stderr must not drown the gateway's own log.
const LOGGED_LINES_PER_SECOND: u32 = 200;

/// What an instance's children have written to standard error, across restarts.
#[derive(Default)]
pub struct StderrHistory(Mutex<VecDeque<(SystemTime, String)>>);

impl StderrHistory {
    fn push(&self, line: &[u8]) {
        let mut lines = self.0.lock();
        if lines.len() == HISTORY_LINES {
            lines.pop_front();
        }
        lines.push_back((SystemTime::now(), excerpt(line, HISTORY_WIDTH)));
    }

    pub fn lines(&self) -> Vec<(SystemTime, String)> {
        self.0.lock().iter().cloned().collect()
    }
}

/// The stray output of one start. It goes to the log, and the last of its stderr explains a failure.
pub struct StderrTail {
    history: Arc<StderrHistory>,
    lines: Mutex<VecDeque<String>>,
    /// When the current second began, and how many lines it has had.
    pace: Mutex<Option<(Instant, u32)>>,
    /// Set once it has logged that it could not read a message because of an unknown member, or is presumed to have.
    pub rejected_member: CancellationToken,
}

impl StderrTail {
    pub fn new(history: Arc<StderrHistory>) -> Self {
        Self {
            history,
            lines: Mutex::default(),
            pace: Mutex::default(),
            rejected_member: CancellationToken::new(),
        }
    }

    pub fn log(&self, upstream: &str, source: &str, line: &[u8]) {
        if REJECTED_MEMBERS.iter().any(|text| memchr::memmem::find(line, text.as_bytes()).is_some()) {
            self.rejected_member.cancel();
        }
        let mut pace = self.pace.lock();
        pace.take_if(|(second, _)| second.elapsed() >= Duration::from_secs(1));
        let (_, count) = pace.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        match (*count).cmp(&(LOGGED_LINES_PER_SECOND + 1)) {
            Ordering::Less => tracing::info!(upstream, "{source}: {}", excerpt(line, MAX_LINE)),
            Ordering::Equal => {
                tracing::warn!(upstream, "its output is flooding; the rest of this second is not logged")
            }
            Ordering::Greater => {}
        }
    }

    fn push(&self, line: String) {
        let mut lines = self.lines.lock();
        if lines.len() == TAIL_LINES {
            lines.pop_front();
        }
        lines.push_back(line);
    }

    /// The lines as the end of a failure message, or nothing if there are none.
    pub fn postscript(&self) -> String {
        let mut lines = self.lines.lock();
        if lines.is_empty() {
            String::new()
        } else {
            format!("; its stderr ends: {}", lines.make_contiguous().join(" | "))
        }
    }
}

/// Node, Java and .NET print their frames after the error, and would push it out of the last lines.
fn is_stack_frame(line: &[u8]) -> bool {
    line.first().is_some_and(u8::is_ascii_whitespace) && line.trim_ascii_start().starts_with(b"at ")
}

pub async fn log_stderr(upstream: Arc<str>, stderr: ChildStderr, tail: Arc<StderrTail>) {
    let (mut stderr, mut line, mut is_cut) = (BufReader::new(stderr), Vec::new(), false);
    while (&mut stderr)
        .take(4 * MAX_LINE as u64 + 4)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|read| read > 0)
    {
        // The rest of an overlong line is dropped: it may begin in the middle of a secret, unrecognisable.
        if !std::mem::replace(&mut is_cut, !line.ends_with(b"\n")) && !line.trim_ascii().is_empty() {
            if !is_stack_frame(&line) {
                tail.push(excerpt(&line, TAIL_WIDTH));
            }
            tail.history.push(&line);
            tail.log(&upstream, "stderr", &line);
        }
        line.clear();
        // One read may bring thousands of lines, and calls wait for this thread.
        consume_budget().await;
    }
}
