//! Holds the request bodies of `publish --file` between checking and sending, since a pipe cannot be read twice and
//! a file may change.

use std::collections::VecDeque;
use std::env::temp_dir;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use anyhow::{Context, bail};

/// The command may share a container's memory limit with a worker, so it must fail before it is killed.
const MAX_MEMORY_BYTES: u64 = 128 << 20;

/// A queue of request bodies, each with the line number of its first event. The bodies are in an unnamed temporary
/// file if one can be created, and otherwise in memory.
pub struct Spool {
    file: io::Result<Rc<File>>,
    requests: VecDeque<(usize, Body)>,
    total_bytes: u64,
}

enum Body {
    InFile { file: Rc<File>, offset: u64, length: usize },
    InMemory(String),
}

impl Spool {
    pub fn new() -> Self {
        Self { file: tempfile::tempfile().map(Rc::new), requests: VecDeque::new(), total_bytes: 0 }
    }

    pub fn push(&mut self, first_line: usize, body: &str) -> anyhow::Result<()> {
        let offset = self.total_bytes;
        self.total_bytes += body.len() as u64;
        let body = match &self.file {
            Ok(file) => {
                file.write_all_at(body.as_bytes(), offset)
                    .with_context(|| format!("cannot write a temporary file in {} (TMPDIR)", temp_dir().display()))?;
                Body::InFile { file: file.clone(), offset, length: body.len() }
            }
            Err(_) if self.total_bytes <= MAX_MEMORY_BYTES => Body::InMemory(body.to_owned()),
            Err(error) => bail!(
                "the events are over the limit of {} MiB in memory, and no temporary file can be created in {} ({}). \
                 Split the input, or set TMPDIR to a writable directory",
                MAX_MEMORY_BYTES >> 20,
                temp_dir().display(),
                error.kind()
            ),
        };
        self.requests.push_back((first_line, body));
        Ok(())
    }

    /// Removes and returns the oldest request.
    pub fn pop(&mut self) -> anyhow::Result<Option<(usize, String)>> {
        let Some((first_line, body)) = self.requests.pop_front() else { return Ok(None) };
        let body = match body {
            Body::InMemory(body) => body,
            Body::InFile { file, offset, length } => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, offset).context("cannot read the temporary file")?;
                String::from_utf8(bytes)?
            }
        };
        Ok(Some((first_line, body)))
    }
}
