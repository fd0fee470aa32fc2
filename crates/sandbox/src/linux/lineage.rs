//! Telling the processes that a gateway has started from the other processes of its user.
//!
//! A process can leave its parent, its group and its session, but it cannot raise a hard resource limit without
//! `CAP_SYS_RESOURCE`, and all that it starts inherits that limit. Linux does not enforce the limit on file locks, so
//! lowering that one marks every descendant and restricts none.

use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The highest value that serves as a mark. A 32-bit program can read it too.
const MAX_MARK: u64 = 1 << 30;
/// What `/proc/PID/limits` calls the limit.
const LIMIT_NAME: &str = "Max file locks";

/// Recognises the descendants of this process, and those of the user's other gateways.
#[derive(Clone, Copy)]
pub struct Lineage {
    unmarked_limit: u64,
}

impl Lineage {
    /// Marks this process, and with it all that it starts from now on.
    pub fn mark() -> io::Result<Self> {
        let unmarked_limit = getrlimit(Resource::Locks).maximum.unwrap_or(u64::MAX);
        let lowered = unmarked_limit.checked_sub(1);
        let mark = lowered.ok_or_else(|| io::Error::other("the limit on file locks is 0"))?.min(MAX_MARK);
        setrlimit(Resource::Locks, Rlimit { current: Some(mark), maximum: Some(mark) })?;
        Ok(Self { unmarked_limit })
    }

    /// Whether a process has the mark. It is an error if that cannot be told, as when the process has ended.
    pub fn includes(self, pid: i32) -> io::Result<bool> {
        let limits = fs::read_to_string(format!("/proc/{pid}/limits"))?;
        let columns = limits.lines().find_map(|line| line.strip_prefix(LIMIT_NAME));
        match columns.and_then(|columns| columns.split_whitespace().nth(1)) {
            Some("unlimited") => Ok(false),
            Some(hard) => Ok(hard.parse::<u64>().map_err(io::Error::other)? < self.unmarked_limit),
            None => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
