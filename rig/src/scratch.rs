//! A temporary folder and a process group that do not outlive this program, even if it is killed with SIGKILL.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::Context;
use tempfile::TempDir;

/// A shell that leads the process group. It waits for a line on its input, and then removes the folder and kills
/// the group. If the input closes with no line, this program has ended without stopping its children, so the shell
/// first asks them to stop. SIGQUIT then cuts a slow shutdown of PostgreSQL short, and lets it free its shared memory.
const CLEANUP_SCRIPT: &str = r#"
    trap '' HUP INT QUIT
    read -r _ || { kill -s INT 0; kill -s CONT 0; sleep 2; kill -s QUIT 0; sleep 1; }
    rm -rf -- "$1"
    kill -s KILL 0"#;

pub struct Scratch {
    folder: PathBuf,
    logs: Option<PathBuf>,
    cleanup: Child,
}

impl Scratch {
    /// Creates the folder in `parent`. If `logs` is given, the output of workers and of PostgreSQL is kept there.
    pub fn new(parent: &Path, logs: Option<&Path>) -> io::Result<Self> {
        logs.map(fs::create_dir_all).transpose()?;
        let folder = readable_folder(parent, "hookrail-rig-")?;
        let cleanup = Command::new("sh")
            .args(["-c", CLEANUP_SCRIPT, "cleanup"])
            .arg(folder.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { folder: folder.keep(), logs: logs.map(Path::to_owned), cleanup })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Creates an empty folder inside this one, which is removed when it is dropped.
    pub fn subfolder(&self) -> io::Result<TempDir> {
        readable_folder(&self.folder, "t")
    }

    /// Opens `NAME.log` for appending. Returns `None` if no logs are kept.
    pub fn log_file(&self, name: &str) -> io::Result<Option<File>> {
        let open = |logs: &PathBuf| File::options().create(true).append(true).open(logs.join(format!("{name}.log")));
        self.logs.as_ref().map(open).transpose()
    }

    /// Starts the command as a member of the process group.
    pub(crate) fn spawn(&self, command: &mut Command) -> anyhow::Result<Child> {
        let spawned = command.process_group(self.cleanup.id().cast_signed()).spawn();
        spawned.with_context(|| {
            format!(
                "cannot run {:?}; the scripts in scripts/ install the programs that they need",
                command.get_program()
            )
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = self.cleanup.stdin.take().map(|mut input| input.write_all(b"\n"));
        _ = self.cleanup.wait();
    }
}

/// Other users can enter the folder, because PostgreSQL may run as another user.
fn readable_folder(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?;
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    Ok(folder)
}
