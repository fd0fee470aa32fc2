//! What commands print: data on standard output, remarks on standard error.
//!
//! Styles may be written freely. They are dropped unless the stream is a terminal, and under `NO_COLOR`.

use std::{
    fmt::{self, Display},
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anstream::AutoStream;
use anstyle::{AnsiColor, Style};
use portico_config::ConfigError;
use portico_telemetry::stderr;

pub const STRONG: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Nobody reads standard output any more, as after `| head`. It ends a command, and is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct StdoutClosedError;

/// Writes to standard output, where `print!` would panic on a closed pipe.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(StdoutClosedError.into()),
        written => Ok(written?),
    }
}

pub fn line(text: impl Display) -> anyhow::Result<()> {
    print(format_args!("{text}\n"))
}

/// Sleeps, unless the reader of standard output goes away meanwhile.
pub fn pause(duration: Duration) -> anyhow::Result<()> {
    #[cfg(unix)]
    {
        use rustix::event::{PollFd, PollFlags, poll};

        // A hang-up is reported without being asked for.
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        _ = poll(&mut watched, Some(&duration.try_into()?));
        anyhow::ensure!(watched[0].revents().is_empty(), StdoutClosedError);
    }
    #[cfg(not(unix))]
    std::thread::sleep(duration);
    Ok(())
}

/// Writes a line to standard error, so that it stays out of whatever the output is piped to.
pub fn remark(text: impl Display) {
    // There is nowhere left to report a failure to.
    if stderr::is_queued() {
        let mut line = AutoStream::new(Vec::new(), AutoStream::choice(&io::stderr()));
        drop(writeln!(line, "{text}"));
        stderr::write_blocking(&line.into_inner());
    } else {
        drop(writeln!(anstream::stderr(), "{text}"));
    }
}

pub fn warn(text: impl Display) {
    remark(format_args!("{} {text}", styled(DOUBTFUL, "warning:")));
}

/// Escapes untrusted text, so that it cannot control a terminal.
pub fn inert(text: &str) -> impl Display {
    portico_protocol::printable(text, usize::MAX)
}

pub fn styled(style: Style, text: impl Display) -> impl Display {
    fmt::from_fn(move |f| {
        write!(f, "{style}")?;
        // Passing the formatter on keeps a width from counting the escape codes.
        text.fmt(f)?;
        write!(f, "{style:#}")
    })
}

/// An error and its causes on one line. The message of a store's or a config's error already includes its causes.
pub fn with_causes(error: &anyhow::Error) -> String {
    let last =
        error.chain().position(|cause| cause.is::<portico_store::Error>() || cause.is::<ConfigError>());
    let shown = error.chain().take(last.map_or(usize::MAX, |last| last + 1));
    shown.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Prints a command's error, if it had one, and returns its exit code.
pub fn conclude(outcome: anyhow::Result<()>) -> ExitCode {
    let code = match outcome {
        Err(error) if !error.is::<StdoutClosedError>() => {
            remark(format_args!("{} {}", styled(BAD, "error:"), with_causes(&error)));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    };
    stderr::flush();
    code
}
