//! The worker's log: JSON lines on standard output, or readable text on a terminal.
//!
//! Only this crate's events are written, since a library's could hold a URL or a body.

mod queue;

use std::fmt::{self, Write as _};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

use self::queue::{Importance, Queue};
use crate::clock;
use crate::model::string_enum;

/// The shortest time between two reports of dropped lines.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// How long [`flush`] waits. An output that takes longer is presumably not being read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUE: Queue = Queue::new();

string_enum! {
    LogLevel { Error = "error", Warn = "warn", Info = "info" }
}

#[derive(Clone, Copy)]
pub enum Layout {
    Text,
    Json,
}

/// Starts the log, as text on a terminal and otherwise as JSON.
pub fn start(level: LogLevel) {
    start_as(if std::io::stdout().is_terminal() { Layout::Text } else { Layout::Json }, level);
}

/// Starts the log. It writes events at least as severe as `level`, and every alert.
pub fn start_as(layout: Layout, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
    };
    let subscriber = tracing_subscriber::registry().with(QueueLayer { layout, level });
    tracing::subscriber::set_global_default(subscriber).expect("the log is started once");
    std::thread::spawn(write_lines);
    // The default hook writes to standard error on the panicking thread, which could block for ever.
    std::panic::set_hook(Box::new(|panic| tracing::error!(code = "worker.panicked", reason = %panic)));
}

fn write_lines() {
    let mut reported = 0;
    let mut reported_at = None::<Instant>;
    loop {
        QUEUE.write_to(&mut std::io::stdout(), REPORT_INTERVAL);
        let dropped = QUEUE.dropped_lines();
        if dropped > reported && reported_at.is_none_or(|at| at.elapsed() >= REPORT_INTERVAL) {
            tracing::warn!(code = "worker.log_dropped", lines = dropped - reported);
            reported = dropped;
            reported_at = Some(Instant::now());
        }
    }
}

/// Blocks until the queued lines are written, for at most [`FLUSH_TIMEOUT`]. Actors must call it on another thread.
pub fn flush() {
    QUEUE.flush(FLUSH_TIMEOUT);
}

/// Counts a line that the caller dropped itself, for example because of a rate limit.
pub fn count_dropped() {
    QUEUE.count_dropped();
}

pub fn dropped_lines() -> u64 {
    QUEUE.dropped_lines()
}

struct QueueLayer {
    layout: Layout,
    level: Level,
}

impl<S: Subscriber> Layer<S> for QueueLayer {
    fn enabled(&self, event: &Metadata<'_>, _: Context<'_, S>) -> bool {
        event.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields(Vec::new());
        event.record(&mut fields);
        let importance = match *event.metadata().level() {
            _ if fields.is_alert() => Importance::Alert,
            level if level > self.level => return,
            Level::ERROR => Importance::Error,
            Level::WARN => Importance::Warning,
            _ => Importance::Info,
        };
        let level = event.metadata().level().as_str().to_ascii_lowercase();
        let line = match self.layout {
            Layout::Text => fields.text(&level),
            Layout::Json => fields.json(&level),
        };
        QUEUE.push(&line, importance);
    }
}

struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    /// Whether the event raises or clears an alert. Both pass any log level, since a pager needs to see an alert end
    /// too.
    fn is_alert(&self) -> bool {
        self.0
            .iter()
            .any(|(name, value)| *name == "code" && value.as_str().is_some_and(|code| code.contains(".alert_")))
    }

    fn json(&self, level: &str) -> String {
        let mut line = format!(r#"{{"timestamp":"{}","level":"{level}""#, clock::local());
        for (name, value) in &self.0 {
            _ = write!(line, r#","{name}":{value}"#);
        }
        line + "}\n"
    }

    fn text(&self, level: &str) -> String {
        let mut line = format!("{} {level:5}", clock::local().0.format("%H:%M:%SZ"));
        for (name, value) in &self.0 {
            _ = match value.as_str().filter(|text| text.chars().all(|c| c.is_ascii_graphic())) {
                Some(code) if *name == "code" => write!(line, " {code}"),
                Some(word) => write!(line, " {name}={word}"),
                None => write!(line, " {name}={value}"),
            };
        }
        line + "\n"
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.push((field.name(), value.into()));
    }
}
