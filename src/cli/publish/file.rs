//! Reads a file with one event a line, validates all of it, and groups the events into requests.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use sha2::{Digest, Sha256};

use super::spool::Spool;
use crate::model::event::{Draft, MAX_DATA_BYTES, MAX_REQUEST_EVENTS, NewEvent};
use crate::model::input;
use crate::model::names::Action;
use crate::service::types::{NewEvents, json};

const MAX_LINE_BYTES: usize = 2 * MAX_DATA_BYTES;
/// A request ends with the event that takes it to this size.
const REQUEST_BYTES: usize = 4 << 20;
/// Reading stops after this many invalid lines, which are enough to show what is wrong with a file.
const MAX_REPORTED_LINES: usize = 10;

/// The distinct pairs of action and project among some events, from which their outlines are made.
pub type ActionsAndProjects = HashSet<(Action, Option<String>)>;

/// Half a SHA-256 digest. A file may have millions of idempotency keys, so each takes a small, fixed amount of memory.
type Fingerprint = [u8; 16];

/// For each idempotency key, the line number and the content of the first event that has it.
type FirstUses = BTreeMap<Fingerprint, (usize, Fingerprint)>;

/// A file in which every line is valid.
pub struct EventFile {
    pub requests: Spool,
    pub event_count: u64,
    pub actions_and_projects: ActionsAndProjects,
}

impl EventFile {
    /// Reads `path`, or standard input if it is `-`. Invalid lines are reported on standard error.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let is_stdin = path.as_os_str() == "-";
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let input: Box<dyn Read> = if is_stdin {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).with_context(|| format!("cannot read {name}"))?)
        };
        let input = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input));
        let file = Self::read_lines(&name, input).map_err(|error| anyhow!("{error:#}. Nothing was published"))?;
        ensure!(file.event_count > 0, "{name} has no event");
        Ok(file)
    }

    fn read_lines(name: &str, mut input: impl BufRead) -> anyhow::Result<Self> {
        let mut file = Self { requests: Spool::new(), event_count: 0, actions_and_projects: HashSet::new() };
        let mut invalid_lines = 0;
        let mut first_uses = FirstUses::new();
        let mut request = Vec::new();
        let mut request_bytes = 0;
        let mut first_line = 0;
        for number in 1.. {
            let mut line = Vec::new();
            let read = input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line);
            let is_end = read.with_context(|| format!("cannot read {name}"))? == 0;
            ensure!(line.len() <= MAX_LINE_BYTES, "{name}, line {number}: it is over the limit of 2 MiB");
            match parse_line(&line, number, &mut first_uses) {
                Ok(None) => {}
                Ok(Some(event)) => {
                    if request.is_empty() {
                        first_line = number;
                    }
                    file.actions_and_projects.insert((event.action.clone(), event.project.clone()));
                    file.event_count += 1;
                    request_bytes += line.len();
                    request.push(event);
                }
                Err(problem) => {
                    let problem = problem.to_string().replace(" at line 1 column ", " at column ");
                    eprintln!("{name}, line {number}: {problem}");
                    invalid_lines += 1;
                }
            }
            let is_full = request.len() == MAX_REQUEST_EVENTS || request_bytes >= REQUEST_BYTES;
            if is_full || (is_end && !request.is_empty()) {
                file.requests.push(first_line, &json(&NewEvents::Several(std::mem::take(&mut request))))?;
                request_bytes = 0;
            }
            if is_end || invalid_lines == MAX_REPORTED_LINES {
                break;
            }
        }
        ensure!(invalid_lines == 0, "{name} must have one JSON event a line");
        Ok(file)
    }
}

/// Returns `None` for a blank line.
fn parse_line(line: &[u8], number: usize, first_uses: &mut FirstUses) -> anyhow::Result<Option<NewEvent>> {
    let text = std::str::from_utf8(line).ok().context("it is not UTF-8 text")?.trim();
    if text.is_empty() {
        return Ok(None);
    }
    let event: NewEvent = input::parse(text)?;
    let draft = Draft::try_from(event.clone())?;
    if let Some(key) = &draft.idempotency_key {
        // An empty `key` is the same as none.
        let normalized = NewEvent { key: event.key.clone().filter(|key| !key.is_empty()), ..event.clone() };
        let content = fingerprint(&json(&normalized));
        let (first, first_content) = *first_uses.entry(fingerprint(key)).or_insert((number, content));
        ensure!(first_content == content, "idempotencyKey is used on line {first} for an event with other content");
    }
    Ok(Some(event))
}

fn fingerprint(text: &str) -> Fingerprint {
    let digest = Sha256::digest(text);
    std::array::from_fn(|index| digest[index])
}
