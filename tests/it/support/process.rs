//! Child processes and scratch folders. Neither outlives the test run, however that ends.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, LazyLock};

pub use rig::process::Signal;
use rig::scratch::Scratch;
use serde_json::Value;
use tempfile::TempDir;

use super::runtime::block_on;
use super::wait::Journal;

/// The folder and the process group that all tests share. The folder is not under `$TMPDIR`, because the path of a
/// Unix socket must be short, and the user that runs PostgreSQL must be able to reach it.
pub(super) static SCRATCH: LazyLock<Arc<Scratch>> =
    LazyLock::new(|| Scratch::new(Path::new("/tmp"), None).unwrap().into());

/// A new empty folder, removed when it is dropped.
pub fn scratch() -> TempDir {
    SCRATCH.subfolder().unwrap()
}

/// A command for the built binary, with none of the user's settings.
pub fn hookrail() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hookrail"));
    command.env_clear().env("HOME", SCRATCH.folder()).env("RUST_BACKTRACE", "0");
    command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOOKRAIL_POSTGRES_BIN"));
    command
}

/// A line of a process's standard output or error.
#[derive(Clone, Debug)]
pub struct Line {
    pub text: String,
    /// Null unless the line is JSON.
    pub json: Value,
}

/// Returns a callback that appends each line of a process to `output`.
pub(super) fn record_in(output: &Journal<Line>) -> impl FnMut(String) + Send + 'static {
    let output = output.clone();
    move |text| output.push(Line { json: serde_json::from_str(&text).unwrap_or_default(), text })
}

/// A program in the background, and its output so far. Dropping it kills the program.
pub struct Process {
    pub(super) process: rig::process::Process,
    pub output: Journal<Line>,
}

impl Process {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let output = Journal::default();
        Self { process: rig::process::Process::start(&SCRATCH, command, None, record_in(&output)).unwrap(), output }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.process.is_running().unwrap()
    }

    /// Waits until the program has ended and all of its output has been read.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        block_on(self.process.wait())
    }

    /// Waits for the first line that contains `text`, and returns it.
    #[track_caller]
    pub fn wait_line(&self, text: &str) -> String {
        let found = self.output.wait(|lines| lines.iter().find(|line| line.text.contains(text)).cloned());
        found.unwrap_or_else(|| panic!("no line with {text:?} in:\n{}", self.text())).text
    }

    pub fn text(&self) -> String {
        text_of(&self.output)
    }
}

pub fn text_of(output: &Journal<Line>) -> String {
    output.entries().iter().flat_map(|line| [&line.text, "\n"]).collect()
}

/// The exit code and the output of a program that has ended.
#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Asserts that the program succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts that the program exited with `code`, and returns all that it printed.
    #[track_caller]
    pub fn fails(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self.stdout + &self.stderr
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    run_with_input(command, b"")
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: &[u8]) -> Ran {
    let output = block_on(rig::process::run(&SCRATCH, command, input));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
