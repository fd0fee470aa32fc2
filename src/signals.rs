//! Signals, as channels that get one message for each.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::CtrlC as Signal;
use tokio::sync::mpsc;

pub fn to_stop() -> io::Result<mpsc::Receiver<()>> {
    #[cfg(unix)]
    let streams = vec![signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    #[cfg(windows)]
    let streams = vec![tokio::signal::windows::ctrl_c()?];
    Ok(merged(streams))
}

pub fn to_reload() -> io::Result<mpsc::Receiver<()>> {
    #[cfg(unix)]
    let streams = vec![signal(SignalKind::hangup())?];
    #[cfg(windows)]
    let streams = Vec::new();
    Ok(merged(streams))
}

/// Does `work`, and drops it with an error at SIGTERM or Ctrl-C.
pub async fn unless_stopped<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut signals = to_stop()?;
    tokio::select! {
        outcome = work => outcome,
        _ = signals.recv() => anyhow::bail!("interrupted"),
    }
}

/// Makes a write past `ulimit -f` fail as one to a full disk does, instead of ending the process.
pub fn survive_file_size_limit() -> io::Result<()> {
    #[cfg(unix)]
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    Ok(())
}

fn merged(streams: Vec<Signal>) -> mpsc::Receiver<()> {
    let (sender, receiver) = mpsc::channel(2);
    for mut stream in streams {
        let sender = sender.clone();
        tokio::spawn(async move { while stream.recv().await.is_some() && sender.send(()).await.is_ok() {} });
    }
    receiver
}
