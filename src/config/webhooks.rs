//! The subscription file. Its errors name the entry, the field and the line, and never a value.

use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Problems;
use crate::files::{self, LineIndex};
use crate::model::input::{self, Invalid, Members};
use crate::model::names::SubscriptionId;
use crate::model::subscription::Subscription;

const MAX_ENTRIES: usize = 10_000;
const MAX_BYTES: u64 = 64 << 20;
pub const EMPTY: &str = r#"{"webhooks":[]}"#;

#[derive(Clone, Default)]
pub struct WebhooksFile {
    pub path: PathBuf,
    pub entries: Vec<Arc<Subscription>>,
    lines: HashMap<SubscriptionId, usize>,
}

pub fn read_text(path: &Path) -> io::Result<String> {
    files::read_text(path, MAX_BYTES)
}

/// Splits the file into its entries, without parsing them.
pub fn entries(text: &str) -> Result<Vec<&RawValue>, Invalid> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File<'a> {
        #[serde(borrow)]
        webhooks: Vec<&'a RawValue>,
    }
    match input::parse(text)? {
        File { webhooks } if webhooks.len() <= MAX_ENTRIES => Ok(webhooks),
        _ => Err(Invalid::new("webhooks", format_args!("is over the limit of {MAX_ENTRIES} entries"))),
    }
}

/// Returns one field of an entry, even if the entry is otherwise invalid.
fn member<'a>(entry: &'a RawValue, name: &str) -> Option<&'a RawValue> {
    let Members(members) = input::parse(entry.get()).ok()?;
    members.into_iter().rev().find(|(key, _)| key == name).map(|(_, value)| value)
}

pub fn id_of(entry: &RawValue) -> Option<SubscriptionId> {
    serde_json::from_str(member(entry, "id")?.get()).ok()
}

impl WebhooksFile {
    /// Returns false for the empty default that stands in for a missing file.
    pub fn was_found(&self) -> bool {
        !self.path.as_os_str().is_empty()
    }

    /// Returns the valid entries, and the problems of the others.
    pub fn parse(path: &Path, text: &str) -> (Self, Problems) {
        let mut file = Self { path: path.to_owned(), ..Self::default() };
        let mut problems = Vec::new();
        let lines = LineIndex::of(text);
        let line_of = |value: &RawValue| lines.of_part(text, value.get());
        let entries = match entries(text) {
            Ok(entries) => entries,
            Err(invalid) => return (file, Problems(vec![format!("{}: {invalid}", path.display())])),
        };
        for (entry, number) in entries.into_iter().zip(1..) {
            let read = input::parse(entry.get()).and_then(Subscription::declared);
            let read = read.and_then(|subscription| match file.lines.get(&subscription.id) {
                Some(line) => Err(Invalid::new("id", format_args!("is already used on line {line}"))),
                None => Ok(subscription),
            });
            match read {
                Ok(subscription) => {
                    file.lines.insert(subscription.id.clone(), line_of(entry));
                    file.entries.push(Arc::new(subscription));
                }
                Err(invalid) => {
                    let field = invalid.field.split('.').fold(entry, |at, name| member(at, name).unwrap_or(at));
                    let id = id_of(entry).map(|id| format!(" ({id})")).unwrap_or_default();
                    problems.push(format!(
                        "{}, line {}: entry {number}{id}: {invalid}",
                        path.display(),
                        line_of(field)
                    ));
                }
            }
        }
        (file, Problems(problems))
    }

    /// Formats a problem that was found after parsing, with the entry's file and line.
    pub fn problem(&self, id: &SubscriptionId, problem: impl Display) -> String {
        format!("{}, line {}: entry {id}: {problem}", self.path.display(), self.lines.get(id).unwrap_or(&1))
    }

    pub fn ids(&self) -> Vec<&SubscriptionId> {
        self.entries.iter().map(|entry| &entry.id).collect()
    }

    pub fn clashes(&self, taken: &[SubscriptionId]) -> Problems {
        Problems(taken.iter().map(|id| self.problem(id, "id is used by a subscription that the API made")).collect())
    }
}
