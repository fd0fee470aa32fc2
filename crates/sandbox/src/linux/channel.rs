//! The socket between the gateway and a launcher. A plan holds secrets, which any user could read in arguments.

use std::{
    collections::VecDeque,
    env,
    io::{self, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use rustix::{
    io::{FdFlags, fcntl_setfd},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, recvmsg, sendmsg,
    },
};
use tokio::{
    io::{AsyncWriteExt, Interest},
    process::Command,
};

use super::plan::{Report, Task};
use crate::error::{LaunchError, Result, Step};

/// This leads to the running binary even after it has been replaced on disk.
pub const OWN_BINARY: &str = "/proc/self/exe";
/// The launcher's first argument. Its second is the number of its end of the channel.
const SUBCOMMAND: &str = "launch-child";
/// A launcher takes milliseconds, unless a file system hangs.
const LAUNCHER_TIMEOUT: Duration = Duration::from_secs(60);
/// There is room for this many descriptors with one report.
const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

/// The gateway's end.
pub struct GatewayEnd(tokio::net::UnixStream);

/// All that a launcher has said, and the descriptors that came with it, each in order.
pub struct Reports {
    pub all: Vec<Report>,
    pub descriptors: VecDeque<OwnedFd>,
}

impl GatewayEnd {
    /// A channel, and the command that starts a launcher at its other end. The command holds that end, so it must be
    /// dropped once it has been spawned.
    #[expect(unsafe_code, reason = "nothing safe passes a descriptor to one child alone")]
    pub fn new() -> io::Result<(Self, Command)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = Command::new(OWN_BINARY);
        command.arg0("portico").arg(SUBCOMMAND).arg(theirs.as_raw_fd().to_string());
        // The child's variables, such as `LD_PRELOAD`, must not act on a launcher that is not yet confined.
        command.env_clear().envs(env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        // SAFETY: `fcntl` may be called after a fork, and nothing here allocates or locks.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&theirs, FdFlags::empty())?)) };
        Ok((Self(tokio::net::UnixStream::from_std(ours)?), command))
    }

    /// Sends a task, and waits until the launcher has executed a program or exited.
    pub async fn perform(mut self, task: &Task) -> Result<Reports> {
        let exchange = async {
            self.0.write_all(&serde_json::to_vec(task)?).await?;
            self.0.shutdown().await?;
            self.receive_all().await
        };
        let outcome = tokio::time::timeout(LAUNCHER_TIMEOUT, exchange).await;
        outcome.unwrap_or_else(|elapsed| Err(elapsed.into())).step("talk to the launcher")
    }

    async fn receive_all(&self) -> io::Result<Reports> {
        let mut bytes = Vec::new();
        let mut descriptors = VecDeque::new();
        while self.0.async_io(Interest::READABLE, || self.receive(&mut bytes, &mut descriptors)).await? > 0 {}
        let reports = serde_json::Deserializer::from_slice(&bytes).into_iter();
        Ok(Reports { all: reports.collect::<serde_json::Result<_>>()?, descriptors })
    }

    fn receive(&self, bytes: &mut Vec<u8>, descriptors: &mut VecDeque<OwnedFd>) -> io::Result<usize> {
        let mut chunk = [0; 1024];
        let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received =
            recvmsg(&self.0, &mut [IoSliceMut::new(&mut chunk)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(more) = message {
                descriptors.extend(more);
            }
        }
        bytes.extend(&chunk[..received.bytes]);
        Ok(received.bytes)
    }
}

impl Reports {
    /// Fails as the launcher did, if it did.
    pub fn check(&self) -> Result<()> {
        let Some(Report::Failed { step, os_error, message }) = self.all.last() else { return Ok(()) };
        let source = os_error.map_or_else(|| io::Error::other(message.clone()), io::Error::from_raw_os_error);
        Err(LaunchError { step: step.clone(), source })
    }

    /// The next descriptor. The kernel drops those for which this process has no room.
    pub fn take_descriptor(&mut self) -> Result<OwnedFd> {
        self.descriptors.pop_front().ok_or(rustix::io::Errno::MFILE).step("talk to the launcher")
    }
}

/// The launcher's end.
pub struct LauncherEnd(UnixStream);

impl LauncherEnd {
    /// The channel that this process was started with, if it was started as a launcher.
    #[expect(unsafe_code, reason = "nothing safe takes over an inherited descriptor")]
    pub fn inherited() -> Option<Self> {
        let mut arguments = env::args_os().skip(1);
        arguments.next().filter(|first| first == SUBCOMMAND)?;
        let number: RawFd = arguments.next()?.to_str()?.parse().ok().filter(|number| *number > 2)?;
        std::fs::symlink_metadata(format!("/proc/self/fd/{number}")).ok()?;
        // SAFETY: the descriptor is open, and nothing else can own it, since this runs first in `main`.
        let socket = unsafe { UnixStream::from_raw_fd(number) };
        fcntl_setfd(&socket, FdFlags::CLOEXEC).ok()?;
        Some(Self(socket))
    }

    pub fn task(&self) -> Result<Task> {
        let mut bytes = Vec::new();
        (&self.0).read_to_end(&mut bytes).step("read the launcher's task")?;
        serde_json::from_slice(&bytes).step("read the launcher's task")
    }

    pub fn report(&self, report: &Report, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        let bytes = serde_json::to_vec(report).step("report to the gateway")?;
        let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)
            .map(drop)
            .step("report to the gateway")
    }

    pub fn report_failure(&self, LaunchError { step, source }: LaunchError) {
        let report = Report::Failed { step, os_error: source.raw_os_error(), message: source.to_string() };
        // If the gateway is gone, there is nobody to tell.
        drop(self.report(&report, &[]));
    }
}
