//! A folder and a process group that do not outlive this program, however it ends.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

/// Leads the group, and waits for its input to close. SIGQUIT lets PostgreSQL free its shared memory.
const JANITOR: &str =
    r#"trap '' HUP QUIT; read -r _; kill -s QUIT 0; kill -s CONT 0; sleep 1; rm -rf -- "$1"; kill -s KILL 0"#;

pub struct Scratch {
    folder: PathBuf,
    logs: PathBuf,
    janitor: std::process::Child,
}

impl Scratch {
    /// Logs go into the folder too, unless another is given for them.
    pub fn new(logs: Option<&Path>) -> anyhow::Result<Self> {
        // PostgreSQL may run as another user, who must be able to reach its own folder.
        let folder = tempfile::Builder::new().prefix("hookrail-lab-").tempdir()?.keep();
        fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
        let janitor = std::process::Command::new("sh")
            .args(["-c", JANITOR, "janitor"])
            .arg(&folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let scratch = Self { logs: logs.unwrap_or(&folder).to_owned(), folder, janitor };
        fs::create_dir_all(&scratch.logs)?;
        Ok(scratch)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn log(&self, name: &str) -> anyhow::Result<File> {
        Ok(File::options().create(true).append(true).open(self.logs.join(format!("{name}.log")))?)
    }

    /// A member of the group, with none of the caller's settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.folder).stdin(Stdio::null());
        command.process_group(self.janitor.id().cast_signed());
        command
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the janitor's input.
        _ = self.janitor.wait();
    }
}

pub fn signal(child: &Child, signal: Signal) -> anyhow::Result<()> {
    let id = child.id().context("the process has already ended")?;
    Ok(kill(Pid::from_raw(id.cast_signed()), signal)?)
}
