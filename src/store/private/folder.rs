//! The private database's folder, and the running of programs on it.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{Gid, Uid, User, geteuid};

/// What a socket's path may have, less the socket's own name.
const MAX_SOCKET_FOLDER_BYTES: usize = 103 - "/.s.PGSQL.5432".len();

/// Whom PostgreSQL runs as when we are root, which it refuses to be.
pub fn account(data: &Path, root: &Path) -> anyhow::Result<Option<(Uid, Gid)>> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    let owners = [data, root].into_iter().filter_map(|folder| fs::metadata(folder).ok());
    let owners = owners.map(|folder| (Uid::from_raw(folder.uid()), Gid::from_raw(folder.gid())));
    let usual = ["postgres", "nobody"].into_iter().filter_map(|name| User::from_name(name).ok()?);
    let found = owners.chain(usual.map(|user| (user.uid, user.gid))).find(|(uid, _)| !uid.is_root());
    found.map(Some).context("PostgreSQL does not run as root, and there is no user postgres or nobody to run it as")
}

pub struct Folder {
    pub path: PathBuf,
    open: File,
    account: Option<(Uid, Gid)>,
}

impl Folder {
    pub fn open(path: PathBuf, account: Option<(Uid, Gid)>) -> anyhow::Result<Self> {
        let open = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path, open, account })
    }

    /// Gives a file to the folder's user, who may be the one that runs the worker next time.
    pub fn share(&self, file: &File) -> nix::Result<()> {
        self.account.map_or(Ok(()), |(uid, gid)| nix::unistd::fchown(file, Some(uid), Some(gid)))
    }

    fn fits_a_socket(&self) -> bool {
        let path = self.path.as_os_str();
        path.len() <= MAX_SOCKET_FOLDER_BYTES && !path.to_string_lossy().contains([',', '"'])
    }

    /// Its name for programs run by [`Self::command`]. Through their copy of our descriptor it is
    /// short, and within reach even below a folder that only root may enter.
    pub fn for_programs(&self) -> PathBuf {
        match cfg!(target_os = "linux") && (self.account.is_some() || !self.fits_a_socket()) {
            true => format!("/proc/self/fd/{}", self.open.as_raw_fd()).into(),
            false => self.path.clone(),
        }
    }

    /// A name that is short enough to connect to the socket in it.
    pub fn for_clients(&self) -> PathBuf {
        match self.fits_a_socket() {
            true => self.path.clone(),
            false => format!("/proc/{}/fd/{}", std::process::id(), self.open.as_raw_fd()).into(),
        }
    }

    /// The program gets SIGINT when the calling thread ends, even by `kill -9`, and no signal from
    /// the terminal: PostgreSQL must outlast the worker's last save.
    pub fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("LC_ALL", "C").current_dir("/").stdin(Stdio::null()).process_group(0);
        if let Some((uid, gid)) = self.account {
            command.uid(uid.as_raw()).gid(gid.as_raw());
        }
        let (descriptor, parent) = (self.open.as_raw_fd(), nix::unistd::getpid());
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
