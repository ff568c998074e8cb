//! Formats terminal output. Control characters in text from users and receivers are escaped.

use std::fmt::Display;

use comfy_table::{Table, presets};

use crate::model::time::Timestamp;
use crate::service::types::Change;

/// Like `println!`, but does not panic when standard output is closed, as it is by `| head`.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write;
        _ = writeln!(std::io::stdout(), $($text)*);
    }};
}
pub(super) use say;

/// Escapes control characters, so that the text cannot send commands to the terminal.
pub fn escaped(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Returns the first `characters` of a text, escaped and on one line.
pub fn excerpt(text: &str, characters: usize) -> String {
    let mut rest = text.trim().chars().map(|character| if character.is_whitespace() { ' ' } else { character });
    let start = escaped(&String::from_iter(rest.by_ref().take(characters)));
    if rest.next().is_some() { start + "…" } else { start }
}

/// Quotes a text, if necessary, so that a POSIX shell reads it as one word.
pub fn quoted(text: impl Display) -> String {
    let text = text.to_string();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:,=".contains(c)) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Formats a time relative to now, such as "in 5 min".
pub fn relative_time(time: Option<Timestamp>) -> String {
    or_dash(time.map(|time| time.relative_to(crate::clock::now())))
}

pub fn utc_time(time: Timestamp) -> String {
    time.0.format("%Y-%m-%d %H:%M:%SZ").to_string()
}

/// Prints a table, or `empty` if there are no rows. The header is left out if all its titles are empty.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>, empty: &str) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| escaped(&cell))));
    if table.is_empty() {
        return say!("{empty}");
    }
    if header != [""; N] {
        table.set_header(header);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    say!("{}", table.trim_fmt());
}

pub fn print_events(events: &[Change], empty: &str) {
    let rows = events.iter().map(|event| {
        let cell = |text: Option<&str>| or_dash(text.map(|text| excerpt(text, 50)));
        let key = cell(event.key.as_ref().map(|key| key.as_str()));
        let artifact = cell(event.artifact_id.as_deref());
        let data = if event.erased { "(erased)".into() } else { cell(event.data.as_ref().map(|data| data.get())) };
        [event.sequence.to_string(), utc_time(event.timestamp), event.action.to_string(), key, artifact, data]
    });
    table(["SEQUENCE", "AT", "ACTION", "KEY", "ARTIFACT", "DATA"], rows, empty);
}
