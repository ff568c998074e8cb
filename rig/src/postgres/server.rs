//! One PostgreSQL server, which can be stopped, crashed, copied and promoted.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tempfile::TempDir;

use super::client::{PASSWORD, superuser, url};
use super::programs::{as_server_user, give_to_server_user, program};
use crate::process::{Process, Signal, run_successfully};
use crate::scratch::Scratch;
use crate::tcp::free_port;
use crate::wait::wait_until;

/// Dropping a server crashes it and removes its files.
pub struct Server {
    process: Option<Process>,
    programs: PathBuf,
    folder: TempDir,
    scratch: Arc<Scratch>,
    /// The port stays the same across restarts.
    pub port: u16,
}

impl Server {
    /// Starts a new server. Apart from where it listens, it has PostgreSQL's default settings, changed by the lines
    /// for `postgresql.conf` in `settings`.
    pub async fn start(scratch: Arc<Scratch>, settings: &str) -> anyhow::Result<Self> {
        Self::start_from(program(""), scratch, settings).await
    }

    /// Like [`Self::start`], with the programs in this folder.
    pub async fn start_from(programs: PathBuf, scratch: Arc<Scratch>, settings: &str) -> anyhow::Result<Self> {
        let mut server = Self::empty(programs, scratch)?;
        let mut initdb = server.command("initdb")?;
        initdb.args(["--username=postgres", "--auth=password", "--encoding=UTF8", "--locale=C", "--no-sync"]);
        run_successfully(&server.scratch, initdb.arg("--pwfile").arg(server.write_private("password", &PASSWORD)?))
            .await?;
        server.configure(&format!("listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\n{settings}"))?;
        server.resume().await?;
        Ok(server)
    }

    /// Copies this server's files to a new server, which is not started. `options` go to `pg_basebackup`, which
    /// connects to `port`: this server's own, or that of a proxy in front of it. With no options, the copy starts
    /// as after a crash, like a disk snapshot.
    pub async fn base_backup(&self, port: u16, options: &[&str]) -> anyhow::Result<Self> {
        let copy = Self::empty(self.programs.clone(), self.scratch.clone())?;
        let mut backup = copy.command("pg_basebackup")?;
        backup.args(["--checkpoint=fast", "--no-sync", "--dbname", &url(port, "postgres", "postgres")]);
        run_successfully(&self.scratch, backup.args(options)).await?;
        Ok(copy)
    }

    /// Copies the files of this server, which must be stopped, to a new server that is not started.
    pub async fn copy_files(&self) -> anyhow::Result<Self> {
        let copy = Self::empty(self.programs.clone(), self.scratch.clone())?;
        run_successfully(&self.scratch, as_server_user("cp")?.arg("-a").args([self.data(), copy.data()])).await?;
        Ok(copy)
    }

    /// Starts a streaming replica of this server. The arguments are those of [`Self::base_backup`].
    pub async fn start_replica(&self, port: u16, options: &[&str]) -> anyhow::Result<Self> {
        let mut replica = self.base_backup(port, &[&["--write-recovery-conf"], options].concat()).await?;
        replica.resume().await?;
        Ok(replica)
    }

    fn empty(programs: PathBuf, scratch: Arc<Scratch>) -> anyhow::Result<Self> {
        let folder = scratch.subfolder()?;
        give_to_server_user(folder.path())?;
        Ok(Self { process: None, programs, folder, scratch, port: free_port()? })
    }

    /// One of PostgreSQL's programs, set to this server's data folder and with none of the caller's `PG*` variables.
    fn command(&self, name: &str) -> io::Result<Command> {
        let mut command = as_server_user(self.programs.join(name))?;
        for (variable, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(variable);
        }
        command.arg("-D").arg(self.data());
        Ok(command)
    }

    /// The data folder.
    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Writes a file beside the data folder that only the server's user can read, and returns its path.
    pub fn write_private(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        let path = self.folder.path().join(name);
        let mut file = File::create(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        file.write_all(text.as_bytes())?;
        give_to_server_user(&path).map(|()| path)
    }

    /// Adds lines to `postgresql.conf`, which take effect at the next start.
    pub fn configure(&self, lines: &str) -> io::Result<()> {
        writeln!(File::options().append(true).open(self.data().join("postgresql.conf"))?, "{lines}")
    }

    /// Starts a server that is not running, and waits until it accepts connections.
    pub async fn resume(&mut self) -> anyhow::Result<()> {
        let (mut postgres, log_file) = (self.command("postgres")?, self.scratch.log_file("postgres")?);
        postgres.args(["-p", &self.port.to_string()]);
        let is_ready = |line: String| line.contains("ready to accept").then_some(());
        let (mut process, ()) = Process::start_until_ready(&self.scratch, &mut postgres, log_file, is_ready).await?;
        // SIGKILL would leave its backends and its shared memory behind.
        process.signal_on_drop = Signal::SIGQUIT;
        self.process = Some(process);
        Ok(())
    }

    /// The process id of the postmaster.
    pub fn id(&self) -> anyhow::Result<u32> {
        self.process.as_ref().map(Process::id).context("PostgreSQL is not running")
    }

    /// Stops the server like `pg_ctl stop -m fast`.
    pub async fn stop(&mut self) -> anyhow::Result<()> {
        self.end(Signal::SIGINT).await
    }

    /// Stops the server like `pg_ctl stop -m immediate`: what it had not yet written is lost, and the next start
    /// runs crash recovery.
    pub async fn crash(&mut self) -> anyhow::Result<()> {
        self.end(Signal::SIGQUIT).await
    }

    async fn end(&mut self, signal: Signal) -> anyhow::Result<()> {
        let Some(mut process) = self.process.take() else { return Ok(()) };
        process.signal(signal)?;
        process.wait().await.map(drop)
    }

    /// Waits until this replica has replayed everything that the primary has committed so far.
    pub async fn catch_up_with(&self, primary: &Self) -> anyhow::Result<()> {
        // An asynchronous commit is streamed only once it is flushed, which this synchronous one forces.
        let flush = "SELECT pg_logical_emit_message(true, 'flush', '')::text";
        let end: String = superuser(primary.port).await?.query_one(flush, &[]).await?.get(0);
        let (replica, has_it) = (superuser(self.port).await?, format!("SELECT pg_last_wal_replay_lsn() >= '{end}'"));
        wait_until("the replica to catch up", async || Ok(replica.query_one(&has_it, &[]).await?.try_get(0)?)).await
    }

    /// Promotes this replica, and waits until it accepts writes.
    pub async fn promote(&self) -> anyhow::Result<()> {
        let promoted: bool = superuser(self.port).await?.query_one("SELECT pg_promote()", &[]).await?.get(0);
        ensure!(promoted, "the replica was not promoted within a minute");
        Ok(())
    }
}
