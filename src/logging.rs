//! The gateway's own log, which goes to standard error because standard output may carry MCP.
//!
//! All text passes through here, so this is where it is redacted and made printable, and where incidents
//! branch off to the journal.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    fmt::{self, Write as _},
    io::{self, IsTerminal},
    panic::{self, PanicHookInfo},
    sync::Arc,
    time::SystemTime,
};

use portico_config::{Config, LogFormat, LogLevel};
use portico_protocol::{Incident, printable, redact::Redactor};
use portico_telemetry::{
    journal::{Events, Occurrence},
    stderr,
};
use tracing::{
    Level, Metadata, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

const MAX_MESSAGE: usize = 5000;
const MAX_FIELD: usize = 300;

pub fn start(config: &Config, redactor: Arc<Redactor>, events: Arc<Events>) -> io::Result<()> {
    let level = match config.log_level {
        LogLevel::Off => LevelFilter::OFF,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    };
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let log = Log { level, format: config.log_format, colour, redactor, events };
    let notices = log.clone();
    stderr::start(move |count| {
        let message = format!("standard error was not being read, so {count} lines were dropped here");
        notices.render(&Line { message, ..notices.blank_line() }, Level::WARN)
    })?;
    panic::set_hook(Box::new(report_panic));
    tracing_subscriber::registry().with(log).init();
    Ok(())
}

/// The default hook writes directly. This one avoids `tracing`, which may be what has panicked.
fn report_panic(panic: &PanicHookInfo<'_>) {
    let (mut text, backtrace) = (format!("{panic}\n"), Backtrace::capture());
    if backtrace.status() == BacktraceStatus::Captured {
        _ = writeln!(text, "{backtrace}");
    }
    stderr::write(text.as_bytes());
    // Only this thread's panic ends the process. Any other has calls to get back to.
    if std::thread::current().name() == Some("main") {
        stderr::flush();
    }
}

#[derive(Clone)]
struct Log {
    level: LevelFilter,
    format: LogFormat,
    colour: bool,
    redactor: Arc<Redactor>,
    events: Arc<Events>,
}

impl Log {
    fn blank_line(&self) -> Line<'_> {
        Line { redactor: &self.redactor, message: String::new(), fields: Vec::new(), is_awaited: false }
    }

    fn render(&self, line: &Line<'_>, level: Level) -> String {
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let text = match self.format {
            LogFormat::Text => line.text(time, level, self.colour),
            LogFormat::Json => line.json(time, level),
        };
        text + "\n"
    }
}

impl<S: Subscriber> Layer<S> for Log {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        // Libraries' debug lines may hold headers and URLs.
        let level = if metadata.target().starts_with("portico") {
            self.level
        } else {
            self.level.min(LevelFilter::WARN)
        };
        metadata.is_event() && (*metadata.level() <= level || metadata.target() == Incident::TARGET)
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let (level, mut line) = (*event.metadata().level(), self.blank_line());
        event.record(&mut line);
        let is_news = event.metadata().target() != Incident::TARGET
            || line.is_awaited
            || self.events.record(&line.occurrence());
        if line.is_awaited {
            self.events.write(&line.occurrence(), 1);
        }
        if is_news && level <= self.level {
            stderr::write(self.render(&line, level).as_bytes());
        }
    }
}

struct Line<'a> {
    redactor: &'a Redactor,
    message: String,
    fields: Vec<(&'static str, String)>,
    is_awaited: bool,
}

impl Visit for Line<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        let shown = |limit| printable(&self.redactor.text(value), limit).to_string();
        match field.name() {
            "awaited" => self.is_awaited = true,
            "message" => self.message = shown(MAX_MESSAGE),
            // These are the gateway's own names, and readers of the journal filter by them.
            name @ ("event" | "upstream") if !value.is_empty() => {
                self.fields.push((name, printable(value, MAX_FIELD).to_string()))
            }
            name if !value.is_empty() => self.fields.push((name, shown(MAX_FIELD))),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl Line<'_> {
    fn occurrence(&self) -> Occurrence {
        let field = |wanted| {
            self.fields
                .iter()
                .find(|(name, _)| *name == wanted)
                .map(|(_, value)| value.clone())
                .unwrap_or_default()
        };
        Occurrence {
            event: field("event"),
            upstream: field("upstream"),
            subject: field("subject"),
            detail: self.message.clone(),
        }
    }

    fn text(&self, time: impl fmt::Display, level: Level, colour: bool) -> String {
        let tint = match level {
            Level::ERROR => "\x1b[31m",
            Level::WARN => "\x1b[33m",
            Level::INFO => "\x1b[32m",
            _ => "\x1b[34m",
        };
        let [dim, tint, plain] = if colour { ["\x1b[2m", tint, "\x1b[0m"] } else { [""; 3] };
        let mut text = format!("{dim}{time}{plain} {tint}{level:>5}{plain} {}", self.message);
        for (name, value) in &self.fields {
            _ = write!(text, " {dim}{name}={plain}{value}");
        }
        text
    }

    fn json(&self, time: impl fmt::Display, level: Level) -> String {
        let fixed = [
            ("time", time.to_string()),
            ("level", level.as_str().to_lowercase()),
            ("message", self.message.clone()),
        ];
        let members = fixed
            .into_iter()
            .chain(self.fields.iter().cloned())
            .map(|(name, value)| (name.to_owned(), value.into()));
        serde_json::Value::Object(members.collect()).to_string()
    }
}
