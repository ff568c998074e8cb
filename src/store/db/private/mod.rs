//! Runs a durable private PostgreSQL server for a root that has no database URL. The server listens only on a Unix
//! socket inside its data directory, which no other user may enter.

mod directory;
mod installation;
mod space;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::libc::O_NOFOLLOW;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use self::directory::DataDirectory;
use crate::files;
use crate::model::secret::Secret;

/// How long to wait for the server of a killed worker to finish shutting down.
const PREVIOUS_SERVER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LOG_BYTES: u64 = 8 << 20;
/// The port only names the socket. The URL states it, or `PGPORT` would apply.
const PORT: &str = "5432";

pub fn data_folder(root: &Path) -> PathBuf {
    root.join("postgres")
}

pub fn url(socket_directory: &Path) -> String {
    const SPECIAL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    let host = percent_encode(socket_directory.as_os_str().as_encoded_bytes(), SPECIAL);
    format!("postgresql:///postgres?host={host}&port={PORT}&user=hookrail")
}

/// Returns a command that runs one of the user's programs with the private database in `DATABASE_URL`.
pub fn client_command(program: &str, url: &Secret) -> Command {
    let mut command = Command::new(program);
    // libpq prefers `hostaddr`, which a service may set too, to the socket in the URL.
    command.env("DATABASE_URL", url.expose()).env_remove("PGHOSTADDR").env_remove("PGSERVICE");
    command
}

/// Returns the directory of the PostgreSQL programs that match this root's database.
pub fn programs(root: &Path, given: Option<&Path>) -> anyhow::Result<PathBuf> {
    let file = data_folder(root).join("PG_VERSION");
    let version =
        files::if_exists(fs::read_to_string(&file)).with_context(|| format!("cannot read {}", file.display()))?;
    let major = version.map(|text| text.trim().parse()).transpose();
    installation::find(given, major.with_context(|| format!("{} is damaged", file.display()))?)
}

/// A running server, which is started again if it dies. Dropping this shuts it down.
pub struct PrivateServer {
    pub url: Secret,
    monitor: Option<(Sender<()>, JoinHandle<()>)>,
}

impl PrivateServer {
    /// Starts the server, and creates the database first if there is none. The caller must hold the root's lock.
    pub fn start(root: &Path, given_programs: Option<&Path>) -> anyhow::Result<Self> {
        let programs = programs(root, given_programs)?;
        let data = data_folder(root);
        let account = directory::account(&data, root)?;
        if !data.exists() {
            create(&programs, &data, account).context(
                "cannot create the private database (set DATABASE_URL to use another, or give a writable --root)",
            )?;
        }
        let server =
            Server { programs, directory: DataDirectory::open(data, account)?, log: root.join("postgres.log") };
        if let Err(error) = space::keep_reserve(&server.directory) {
            let reason = format!("the private database has no reserve for a full disk: {error}");
            tracing::warn!(code = "worker.disk_low", reason);
        }
        let url = Secret::hide(url(&server.directory.path_for_clients()));
        let (stop, stopped) = mpsc::channel();
        let (report, started) = mpsc::channel();
        let monitor = thread::spawn(move || match server.start() {
            Ok(child) => {
                _ = report.send(Ok(()));
                server.supervise(child, &stopped);
            }
            Err(error) => _ = report.send(Err(error)),
        });
        started.recv()?.context("cannot start the private database")?;
        Ok(Self { url, monitor: Some((stop, monitor)) })
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        if let Some((stop, monitor)) = self.monitor.take() {
            drop(stop);
            _ = monitor.join();
        }
    }
}

/// Runs initdb in a temporary directory and then renames it, so that a kill cannot leave a half-created database.
fn create(programs: &Path, data: &Path, account: Option<(nix::unistd::Uid, nix::unistd::Gid)>) -> anyhow::Result<()> {
    let root = data.parent().context("the root has no name")?;
    let is_temporary = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("postgres.new-");
    // Removal may fail if an interrupted initdb is still cleaning up. That initdb then removes the directory itself.
    for leftover in fs::read_dir(root)?.flatten().filter(is_temporary) {
        _ = fs::remove_dir_all(leftover.path());
    }
    let temporary = root.join(format!("postgres.new-{}", std::process::id()));
    DirBuilder::new()
        .mode(0o700)
        .create(&temporary)
        .with_context(|| format!("cannot create {}", temporary.display()))?;
    if let Some((uid, gid)) = account {
        nix::unistd::chown(&temporary, Some(uid), Some(gid))?;
    }
    let directory = DataDirectory::open(temporary, account)?;
    let mut initdb = directory.command(programs.join("initdb"));
    initdb.args(["--username=hookrail", "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C"]);
    let output = initdb.arg(directory.path_for_programs()).output().context("cannot run initdb")?;
    ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    fs::rename(&directory.path, data)?;
    Ok(File::open(root)?.sync_all()?)
}

struct Server {
    programs: PathBuf,
    directory: DataDirectory,
    log: PathBuf,
}

impl Server {
    fn start(&self) -> anyhow::Result<Child> {
        self.spawn_until_ready().map_err(|error| match space::advice_if_full(&self.directory) {
            Some(advice) => error.context(advice),
            None => error,
        })
    }

    fn spawn_until_ready(&self) -> anyhow::Result<Child> {
        let began = Instant::now();
        let lock_file = self.directory.path.join("postmaster.pid");
        loop {
            let was_locked = lock_file.exists();
            let mut child = self.spawn()?;
            while child.try_wait()?.is_none() {
                // The lock file's first line is the process id, and its eighth is the server's state.
                let text = fs::read_to_string(&lock_file).unwrap_or_default();
                let mut lines = text.lines().map(str::trim);
                if lines.next() == Some(&child.id().to_string()) && lines.nth(6) == Some("ready") {
                    return Ok(child);
                }
                thread::sleep(Duration::from_millis(5));
            }
            if !was_locked || began.elapsed() > PREVIOUS_SERVER_TIMEOUT {
                let log = fs::read_to_string(&self.log).unwrap_or_default();
                let mut last: Vec<_> = log.lines().rev().take(3).collect();
                last.reverse();
                bail!("PostgreSQL ended, and {} says: {}", self.log.display(), last.join(" "));
            }
            thread::sleep(Duration::from_millis(40));
        }
    }

    fn spawn(&self) -> anyhow::Result<Child> {
        let log = File::options().create(true).append(true).mode(0o600).custom_flags(O_NOFOLLOW).open(&self.log)?;
        if log.metadata()?.len() > MAX_LOG_BYTES {
            log.set_len(0)?;
        }
        self.directory.give_to_owner(&log)?;
        let data = self.directory.path_for_programs();
        let mut postgres = self.directory.command(self.programs.join("postgres"));
        postgres.arg("-D").arg(&data).arg("-k").arg(&data).args(["-h", "", "-p", PORT, "-c", "log_checkpoints=off"]);
        postgres.args(space::wal_arguments(&self.directory)?);
        postgres.stdout(log.try_clone()?).stderr(log).spawn().context("cannot run postgres")
    }

    /// Restarts the server whenever it dies, and shuts it down when the sender of `stopped` is dropped.
    fn supervise(&self, mut child: Child, stopped: &Receiver<()>) {
        while stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
            if !matches!(child.try_wait(), Ok(None)) {
                match self.start() {
                    Ok(successor) => child = successor,
                    Err(error) => tracing::error!(code = "worker.database_failed", reason = format!("{error:#}")),
                }
            }
        }
        if let (Ok(None), Ok(id)) = (child.try_wait(), child.id().try_into()) {
            // SIGINT asks for a fast shutdown, which writes out everything that was committed.
            _ = kill(Pid::from_raw(id), Signal::SIGINT);
            _ = child.wait();
        }
    }
}
