//! The worker's log: JSON lines on standard output, or readable text on a terminal.
//!
//! Only this crate's events are written, since a library's could hold a URL or a body.

use std::fmt::{self, Write as _};
use std::io::{IsTerminal, Write as _};

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::clock;

pub fn start() {
    start_as(std::io::stdout().is_terminal(), Level::INFO);
}

/// Writes the events that are at least as severe as `level`.
pub fn start_as(readable: bool, level: Level) {
    let subscriber = tracing_subscriber::registry().with(Lines { readable, level });
    tracing::subscriber::set_global_default(subscriber).expect("the log is started once");
}

struct Lines {
    readable: bool,
    level: Level,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn enabled(&self, event: &Metadata<'_>, _: Context<'_, S>) -> bool {
        event.target().starts_with(env!("CARGO_CRATE_NAME")) && *event.level() <= self.level
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields(Vec::new());
        event.record(&mut fields);
        let level = event.metadata().level().as_str().to_ascii_lowercase();
        let line = if self.readable { fields.readable(&level) } else { fields.json(&level) };
        // A closed output must not stop deliveries.
        _ = std::io::stdout().write_all(line.as_bytes());
    }
}

struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    fn json(&self, level: &str) -> String {
        let mut line = format!(r#"{{"timestamp":"{}","level":"{level}""#, clock::now());
        for (name, value) in &self.0 {
            _ = write!(line, r#","{name}":{value}"#);
        }
        line + "}\n"
    }

    fn readable(&self, level: &str) -> String {
        let mut line = format!("{} {level:5}", clock::now().0.format("%H:%M:%SZ"));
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
