//! Ends a process group when the gateway ends, even by SIGKILL.
//!
//! The parent-death signal reaches the child alone, not the server that `npx` or `sh -c` started. But
//! when one end of a pipe closes, Linux signals the owner of the other end, and both the owner (a whole
//! group) and the signal are ours to choose. The gateway holds both ends, so whichever the kernel
//! closes first when the gateway dies sets off the other. See `fcntl(2)`.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use libc::c_int;

/// From `<asm-generic/fcntl.h>`; the `libc` crate has it for few targets.
const F_SETSIG: c_int = 10;

/// Kills a process group when it is dropped, or when this process is gone.
pub struct Lifeline {
    _ends: (PipeReader, PipeWriter),
}

impl Lifeline {
    /// Ties the group that this process leads.
    ///
    /// # Errors
    ///
    /// If there are no descriptors left, or the group is gone.
    pub fn to_group(leader: u32) -> io::Result<Self> {
        let group = -c_int::try_from(leader).map_err(io::Error::other)?;
        let (reader, writer) = io::pipe()?;
        for end in [reader.as_fd(), writer.as_fd()] {
            set(end, libc::F_SETOWN, group)?;
            set(end, F_SETSIG, libc::SIGKILL)?;
            set(end, libc::F_SETFL, libc::O_ASYNC)?;
        }
        Ok(Self { _ends: (reader, writer) })
    }
}

#[expect(unsafe_code, reason = "no safe wrapper offers F_SETOWN and F_SETSIG")]
fn set(fd: BorrowedFd<'_>, command: c_int, value: c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open, and each command used here takes an integer and touches no memory.
    match unsafe { libc::fcntl(fd.as_raw_fd(), command, value) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
