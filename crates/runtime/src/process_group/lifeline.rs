//! Ends a process group when the gateway ends, even by SIGKILL.
//!
//! The parent-death signal reaches the child alone, not the server that `npx` or `sh -c` started. But
//! when one end of a pipe closes, Linux signals the owner of the other end, and both the owner (a whole
//! group) and the signal are ours to choose. The gateway holds both ends, so whichever the kernel
//! closes first when the gateway dies sets off the other. See `fcntl(2)`.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsRawFd, RawFd},
};

use libc::c_int;
use tokio::process::Command;

/// From `<asm-generic/fcntl.h>`; the `libc` crate has it for few targets.
const F_SETSIG: c_int = 10;

/// Kills a process group when it is dropped, or when this process is gone.
pub struct Lifeline {
    ends: (PipeReader, PipeWriter),
}

impl Lifeline {
    /// Ties the group that the process `leader` leads. It fails if the group is gone.
    pub fn to_group(leader: u32) -> io::Result<Self> {
        let lifeline = Self { ends: io::pipe()? };
        tie(lifeline.descriptors(), leader).map(|()| lifeline)
    }

    /// Ties the group that a command is going to lead. The child makes the tie itself before it runs, so there is no
    /// moment in which it could start a process that outlives the gateway.
    #[expect(unsafe_code, reason = "nothing safe runs between fork and exec")]
    pub fn to_child(command: &mut Command) -> io::Result<Self> {
        let lifeline = Self { ends: io::pipe()? };
        let ends = lifeline.descriptors();
        // SAFETY: `getpid` and `fcntl` may be called after a fork, and nothing here allocates or locks.
        unsafe { command.pre_exec(move || tie(ends, std::process::id())) };
        Ok(lifeline)
    }

    fn descriptors(&self) -> [RawFd; 2] {
        [self.ends.0.as_raw_fd(), self.ends.1.as_raw_fd()]
    }
}

/// Tells the kernel to send SIGKILL to the leader's group when either end of the pipe closes.
#[expect(unsafe_code, reason = "no safe wrapper offers F_SETOWN and F_SETSIG")]
fn tie(ends: [RawFd; 2], leader: u32) -> io::Result<()> {
    let settings =
        [(libc::F_SETOWN, -leader.cast_signed()), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for (end, (command, value)) in ends.into_iter().flat_map(|end| settings.map(|setting| (end, setting))) {
        // SAFETY: each of these commands takes an integer and touches no memory.
        if unsafe { libc::fcntl(end, command, value) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
