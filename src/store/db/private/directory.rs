//! The private database's data directory, and how PostgreSQL's programs are run on it.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{Gid, Uid, User, geteuid};

/// The longest directory path that leaves room for the socket's file name within the limit on Unix socket paths.
const MAX_SOCKET_DIRECTORY_BYTES: usize = 103 - "/.s.PGSQL.5432".len();

/// Returns the user and group to run PostgreSQL as if this process is root, since PostgreSQL refuses to run as root.
pub fn account(data: &Path, root: &Path) -> anyhow::Result<Option<(Uid, Gid)>> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    let owners = [data, root].into_iter().filter_map(|directory| fs::metadata(directory).ok());
    let owners = owners.map(|directory| (Uid::from_raw(directory.uid()), Gid::from_raw(directory.gid())));
    let usual = ["postgres", "nobody"].into_iter().filter_map(|name| User::from_name(name).ok()?);
    let found = owners.chain(usual.map(|user| (user.uid, user.gid))).find(|(uid, _)| !uid.is_root());
    found.map(Some).context("PostgreSQL does not run as root, and there is no user postgres or nobody to run it as")
}

pub struct DataDirectory {
    pub path: PathBuf,
    handle: File,
    account: Option<(Uid, Gid)>,
}

impl DataDirectory {
    pub fn open(path: PathBuf, account: Option<(Uid, Gid)>) -> anyhow::Result<Self> {
        let handle = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path, handle, account })
    }

    /// Makes the database's user the owner of `file`, because that user may be the one who runs the worker next time.
    pub fn give_to_owner(&self, file: &File) -> nix::Result<()> {
        let Some((uid, gid)) = self.account else { return Ok(()) };
        nix::unistd::fchown(file, Some(uid), Some(gid))
    }

    fn fits_a_socket(&self) -> bool {
        let path = self.path.as_os_str();
        path.len() <= MAX_SOCKET_DIRECTORY_BYTES && !path.to_string_lossy().contains([',', '"'])
    }

    /// Returns the directory's path for programs started by [`Self::command`]. Where needed, the path goes through
    /// their inherited file descriptor, which makes it short, and usable even below a directory that only root may
    /// enter.
    pub fn path_for_programs(&self) -> PathBuf {
        if cfg!(target_os = "linux") && (self.account.is_some() || !self.fits_a_socket()) {
            format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
        } else {
            self.path.clone()
        }
    }

    /// Returns a path to the directory that is short enough for connecting to the socket in it.
    pub fn path_for_clients(&self) -> PathBuf {
        if self.fits_a_socket() {
            self.path.clone()
        } else {
            format!("/proc/{}/fd/{}", std::process::id(), self.handle.as_raw_fd()).into()
        }
    }

    /// Prepares to run one of PostgreSQL's programs. On Linux the program gets SIGINT when the calling thread ends,
    /// even by `kill -9`. It gets no signals from the terminal, because PostgreSQL must keep running until the worker's
    /// last save.
    pub fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("LC_ALL", "C").current_dir("/").stdin(Stdio::null()).process_group(0);
        if let Some((uid, gid)) = self.account {
            command.uid(uid.as_raw()).gid(gid.as_raw());
        }
        let descriptor = self.handle.as_raw_fd();
        let parent = nix::unistd::getpid();
        let prepare = move || {
            // SAFETY: `self` keeps the descriptor open while the command is spawned.
            fcntl(unsafe { BorrowedFd::borrow_raw(descriptor) }, FcntlArg::F_SETFD(FdFlag::empty()))?;
            #[cfg(target_os = "linux")]
            nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGINT)?;
            // The signal is not sent for a parent that has died already.
            if nix::unistd::getppid() == parent { Ok(()) } else { Err(nix::errno::Errno::ESRCH.into()) }
        };
        // SAFETY: it makes only system calls, which is all that is allowed between fork and exec.
        unsafe { command.pre_exec(prepare) };
        command
    }
}
