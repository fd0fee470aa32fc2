//! The gateway's own log, which goes to standard error because standard output may carry MCP.
//!
//! All text passes through here, so this is where it is redacted and made printable, and where incidents
//! branch off to the journal and to `notify`.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    fmt::{self, Write as _},
    io::{self, IsTerminal},
    panic::{self, PanicHookInfo},
    sync::Arc,
    time::SystemTime,
};

use portico_config::{Config, LogFormat, LogLevel};
use portico_protocol::{printable, redact::Redactor};
use portico_telemetry::{
    Incident,
    journal::{Events, Occurrence},
    stderr,
};
use portico_webhooks::Notifier;
use tracing::{
    Level, Metadata, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

const MAX_MESSAGE_CHARS: usize = 5000;
const MAX_FIELD_CHARS: usize = 300;

pub fn start(
    config: &Config,
    redactor: Arc<Redactor>,
    events: Arc<Events>,
    notifier: Notifier,
) -> io::Result<()> {
    let level = match config.log_level {
        LogLevel::Off => LevelFilter::OFF,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    };
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let log = Log { level, format: config.log_format, colour, redactor, events, notifier };
    let notices = log.clone();
    stderr::start(move |count| {
        let message = format!("standard error was not being read, so {count} lines were dropped here");
        notices.render(&Line { message, ..notices.blank_line() }, Level::WARN)
    })?;
    panic::set_hook(Box::new(report_panic));
    tracing_subscriber::registry().with(log).init();
    Ok(())
}

/// Reports a panic through the queue, since the default hook's direct write could block. It avoids `tracing`, which
/// may be what has panicked.
fn report_panic(panic: &PanicHookInfo<'_>) {
    let mut text = format!("{panic}\n");
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        _ = writeln!(text, "{backtrace}");
    }
    stderr::write(text.as_bytes());
    // Only a panic of the main thread ends the process. Other threads must not wait, since they have calls to serve.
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
    notifier: Notifier,
}

impl Log {
    fn blank_line(&self) -> Line<'_> {
        Line { redactor: &self.redactor, message: String::new(), fields: Vec::new(), is_awaited: false }
    }

    /// Passes an incident on to the journal and to `notify`, and returns whether it is not a repeat.
    fn record_incident(&self, line: &Line<'_>) -> bool {
        let occurrence = line.occurrence();
        if line.is_awaited {
            self.events.write(&occurrence, 1);
        } else if !self.events.record(&occurrence) {
            return false;
        }
        self.notifier.offer(&occurrence);
        true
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

    /// Lets tracing's macros skip a disabled event after comparing one global level. Incidents need `INFO`.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level.max(LevelFilter::INFO))
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut line = self.blank_line();
        event.record(&mut line);
        let is_first = event.metadata().target() != Incident::TARGET || self.record_incident(&line);
        if is_first && level <= self.level {
            stderr::write(self.render(&line, level).as_bytes());
        }
    }
}

struct Line<'a> {
    redactor: &'a Redactor,
    message: String,
    fields: Vec<(&'static str, String)>,
    /// Whether it is an incident that is never folded into earlier ones.
    is_awaited: bool,
}

impl Visit for Line<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        let shown = |limit| printable(&self.redactor.text(value), limit).to_string();
        match field.name() {
            "awaited" => self.is_awaited = true,
            "message" => self.message = shown(MAX_MESSAGE_CHARS),
            // These are the gateway's own names, and readers of the journal filter by them.
            name @ ("event" | "upstream") if !value.is_empty() => {
                self.fields.push((name, printable(value, MAX_FIELD_CHARS).to_string()))
            }
            name if !value.is_empty() => self.fields.push((name, shown(MAX_FIELD_CHARS))),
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
            let found = self.fields.iter().find(|(name, _)| *name == wanted);
            found.map(|(_, value)| value.clone()).unwrap_or_default()
        };
        Occurrence {
            event: field("event"),
            upstream: field("upstream"),
            subject: field("subject"),
            detail: self.message.clone(),
        }
    }

    fn text(&self, time: impl fmt::Display, level: Level, colour: bool) -> String {
        let level_colour = match level {
            Level::ERROR => "\x1b[31m",
            Level::WARN => "\x1b[33m",
            Level::INFO => "\x1b[32m",
            _ => "\x1b[34m",
        };
        let [dim, level_colour, plain] = if colour { ["\x1b[2m", level_colour, "\x1b[0m"] } else { [""; 3] };
        let mut text = format!("{dim}{time}{plain} {level_colour}{level:>5}{plain} {}", self.message);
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
        serde_json::Value::from_iter(fixed.into_iter().chain(self.fields.iter().cloned())).to_string()
    }
}

#[cfg(test)]
mod tests {
    use portico_telemetry::journal::Journal;

    use super::*;

    #[test]
    fn the_global_level_rules_out_debug_events_but_never_incidents() {
        let hint = |level| {
            let events = Arc::new(Events::new(Journal::unwritten()));
            let log = Log {
                level,
                format: LogFormat::Text,
                colour: false,
                redactor: Arc::default(),
                events,
                notifier: Notifier::default(),
            };
            Subscriber::max_level_hint(&tracing_subscriber::registry().with(log)).unwrap()
        };
        let hints = [LevelFilter::OFF, LevelFilter::INFO, LevelFilter::DEBUG].map(hint);
        assert_eq!(hints, [LevelFilter::INFO, LevelFilter::INFO, LevelFilter::DEBUG]);
    }
}
