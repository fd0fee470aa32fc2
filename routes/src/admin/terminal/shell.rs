//! A shell on a pseudo-terminal, whose blocking ends each have a thread.

use std::{
    error::Error,
    io::{Read, Write},
    sync::mpsc::{self as blocking, Receiver, RecvTimeoutError, Sender, SyncSender},
    thread,
    time::Duration,
};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use portico_config::Command;
use portico_runtime::ShellJobs;
use tokio::{sync::mpsc, task::spawn_blocking};

use super::screen::Size;

/// Pieces of input that may wait for a program to read them. The page's largest paste fits.
const INPUT_QUEUE: usize = 1024;
const OUTPUT_QUEUE: usize = 4;
/// How long to wait for each piece of output after the shell has exited.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);
/// A terminal buffers fewer pieces than this, but a daemon may keep it open and write to it for ever.
const MAX_LAST_PIECES: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const POLLS_PER_JOB_SCAN: u32 = 10;

pub enum Event {
    Output(Vec<u8>),
    /// The shell has ended, for a reason that is fit to show.
    Exit(String),
}

/// Dropping it ends the shell and all that it started.
pub struct Shell {
    terminal: Box<dyn MasterPty + Send>,
    input: SyncSender<String>,
    events: mpsc::Receiver<Event>,
    _stop_on_drop: Sender<()>,
}

fn pty_size(size: Size) -> PtySize {
    PtySize { rows: size.rows().get(), cols: size.cols().get(), ..PtySize::default() }
}

impl Shell {
    pub fn start(command: &Command, size: Size) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let pair = native_pty_system().openpty(pty_size(size))?;
        let reader = pair.master.try_clone_reader()?;
        let mut writer = pair.master.take_writer()?;
        let (input, typed) = blocking::sync_channel::<String>(INPUT_QUEUE);
        let (output, events) = mpsc::channel(OUTPUT_QUEUE);
        let (stop, stopped) = blocking::channel();
        let exit = output.clone();
        spawn(move || drop(typed.iter().try_for_each(|text| writer.write_all(text.as_bytes()))))?;
        let (reading, has_read) = blocking::sync_channel(0);
        spawn(move || read(reader, &output, &reading))?;

        let process = pair.slave.spawn_command(builder(command))?;
        let jobs = ShellJobs::of(process.process_id());
        let kept_open = input.clone();
        // This runs on the runtime's pool, which the gateway waits for as it stops.
        spawn_blocking(move || {
            let reason = supervise(process, jobs, &stopped);
            // Closing the input sends a line feed, which a living shell would take for Enter.
            drop(kept_open);
            _ = (0..MAX_LAST_PIECES).try_for_each(|_| has_read.recv_timeout(LAST_OUTPUT_TIMEOUT));
            drop(exit.blocking_send(Event::Exit(reason)));
        });
        Ok(Self { terminal: pair.master, input, events, _stop_on_drop: stop })
    }

    pub async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or_else(|| Event::Exit("The shell has ended.".into()))
    }

    /// Queues input, and returns whether there was room for it.
    pub fn write(&self, text: String) -> bool {
        text.is_empty() || !matches!(self.input.try_send(text), Err(blocking::TrySendError::Full(_)))
    }

    pub fn resize(&self, size: Size) {
        drop(self.terminal.resize(pty_size(size)));
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    thread::Builder::new().name("terminal".into()).spawn(work).map(drop)
}

fn builder(command: &Command) -> CommandBuilder {
    let mut builder = CommandBuilder::new(&command.program);
    builder.args(&command.args);
    builder.env_clear();
    builder.env("LANG", "C.UTF-8");
    command.env.iter().for_each(|(name, value)| builder.env(name, value));
    builder.env("SHELL", &command.program);
    builder.env("TERM", "xterm-256color");
    builder.env("COLORTERM", "truecolor");
    // Light on dark, for editors that choose their colours by it.
    builder.env("COLORFGBG", "15;0");
    // The screen has no line-drawing character set, so curses is to draw with Unicode.
    builder.env("NCURSES_NO_UTF8_ACS", "1");
    command.cwd.iter().for_each(|folder| builder.cwd(folder));
    builder
}

fn read(mut reader: impl Read, output: &mpsc::Sender<Event>, progress: &SyncSender<()>) {
    let mut buffer = [0; 4096];
    loop {
        match reader.read(&mut buffer) {
            Ok(count @ 1..) if output.blocking_send(Event::Output(buffer[..count].to_vec())).is_ok() => {
                _ = progress.try_send(())
            }
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}

/// Waits until the shell exits or is told to stop, ends its jobs, and returns the reason.
fn supervise(
    mut process: Box<dyn Child + Send + Sync>,
    mut jobs: ShellJobs,
    stopped: &Receiver<()>,
) -> String {
    let mut polls = (0..POLLS_PER_JOB_SCAN).cycle();
    while matches!(process.try_wait(), Ok(None)) {
        if stopped.recv_timeout(POLL_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            jobs.scan();
            // This sends a hang-up first, on which a shell saves its history.
            drop(process.kill());
            break;
        }
        if polls.next() == Some(0) {
            jobs.scan();
        }
    }
    jobs.kill();
    match process.wait() {
        Ok(status) if status.success() => "The shell has exited.".into(),
        Ok(status) if status.signal().is_none() => {
            format!("The shell has exited with status {}.", status.exit_code())
        }
        _ => "The shell was killed.".into(),
    }
}
