//! Child processes and scratch folders. Neither outlives the test run, however that ends.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::wait::{Journal, eventually};

/// A shell that leads the process group of all our children and waits for its input to close,
/// which happens when the tests end, even by `kill -9`. It then ends the group and removes `folder`.
struct Janitor {
    shell: Child,
    folder: PathBuf,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    const SCRIPT: &str = r#"trap '' INT HUP; read -r _; kill -INT 0; kill -CONT 0; sleep 2; rm -rf "$1"; kill -KILL 0"#;
    // Not under $TMPDIR: the path of a Unix socket must be short, and the database's user must get here.
    let folder = open_folder_in(Path::new("/tmp"), "hookrail-test-").keep();
    let mut shell = Command::new("sh");
    shell.args(["-c", SCRIPT, "janitor"]).arg(&folder).process_group(0);
    let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    Janitor { shell, folder }
});

fn open_folder_in(parent: &Path, prefix: &str) -> TempDir {
    let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(parent).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    folder
}

/// A new empty folder, removed when it is dropped.
pub fn scratch() -> TempDir {
    open_folder_in(&JANITOR.folder, "t")
}

/// The built binary, with none of the user's settings.
pub fn hookrail() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hookrail"));
    command.env_clear().env("HOME", &JANITOR.folder).env("RUST_BACKTRACE", "0");
    command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOOKRAIL_POSTGRES_BIN"));
    command
}

fn spawn(command: &mut Command, input: Stdio) -> Child {
    command.process_group(JANITOR.shell.id() as i32).stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap_or_else(|error| {
        panic!("cannot run {:?}: {error}; scripts/test installs what the tests need", command.get_program())
    })
}

/// A line of a process's standard output or error.
#[derive(Clone, Debug)]
pub struct Line {
    pub text: String,
    /// Null unless the line is JSON.
    pub json: Value,
}

/// A program in the background. Dropping it kills it.
pub struct Process {
    child: Child,
    readers: Vec<JoinHandle<()>>,
    pub output: Journal<Line>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_into(command, Journal::default())
    }

    pub fn start_into(command: &mut Command, output: Journal<Line>) -> Self {
        let mut child = spawn(command, Stdio::null());
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        let readers = pipes.map(|pipe| {
            let output = output.clone();
            thread::spawn(move || {
                for bytes in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                    let text = String::from_utf8_lossy(&bytes).into_owned();
                    output.push(Line { json: serde_json::from_str(&text).unwrap_or_default(), text });
                }
            })
        });
        Self { child, readers: readers.into(), output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        nix::sys::signal::kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for its end, and for the last of its output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = eventually("a process to end", || self.child.try_wait().unwrap());
        eventually("its output to end", || self.readers.iter().all(JoinHandle::is_finished).then_some(status))
    }

    /// The first line that holds `text`.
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

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// What a finished program left.
#[derive(Debug)]
pub struct Ran {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Its standard output, provided that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// All that it printed, provided that it exited with `code`.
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
    let mut child = spawn(command, Stdio::piped());
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
    thread::spawn(move || stdin.write_all(&input));
    let finished = Journal::default();
    let report = finished.clone();
    thread::spawn(move || report.push(child.wait_with_output().unwrap()));
    let ended = finished.wait(|outputs| outputs.first().cloned());
    let output = ended.unwrap_or_else(|| panic!("{command:?} did not end"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
