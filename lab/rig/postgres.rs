//! A PostgreSQL server of our own, from the installed binaries and with their default settings.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};
use tokio::process::{Child, Command};
use tokio_postgres::{Client, NoTls};

use super::scratch::{Scratch, signal};
use super::wait_until;

pub struct Postgres {
    scratch: Rc<Scratch>,
    /// The name of its data folder.
    name: String,
    server: Child,
    pub database: Database,
}

/// Where and how to connect.
#[derive(Clone)]
pub struct Database {
    pub address: SocketAddr,
    role: &'static str,
    password: String,
}

impl Database {
    pub fn url(&self) -> String {
        format!("postgres://{}:{}@{}/postgres?sslmode=disable", self.role, self.password, self.address)
    }

    pub fn through(&self, address: SocketAddr) -> Self {
        Self { address, ..self.clone() }
    }

    /// Makes a role that may log in and nothing else, and returns how to connect as it.
    pub async fn create_role(&self, role: &'static str) -> Result<Self, tokio_postgres::Error> {
        let statement = format!("CREATE ROLE {role} LOGIN PASSWORD '{}'", self.password);
        self.connect().await?.batch_execute(&statement).await?;
        Ok(Self { role, ..self.clone() })
    }

    pub async fn connect(&self) -> Result<Client, tokio_postgres::Error> {
        let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await?;
        actix_rt::spawn(connection);
        Ok(client)
    }
}

impl Postgres {
    pub async fn start(scratch: Rc<Scratch>) -> anyhow::Result<Self> {
        let (home, password) = (scratch.path("postgres"), hex::encode(rand::random::<[u8; 16]>()));
        fs::create_dir(&home)?;
        fs::write(home.join("password"), &password)?;
        if let Some(user) = stand_in()? {
            for path in [home.join("password"), home] {
                std::os::unix::fs::chown(path, Some(user.uid.as_raw()), None)?;
            }
        }
        let made = tool(&scratch, "initdb", "data")?
            .args(["--username=postgres", "--auth=password", "--pwfile=postgres/password"])
            .args(["--encoding=UTF8", "--locale=C", "--no-sync"])
            .output()
            .await?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));

        let (name, database) = ("data".to_owned(), Database { address: free_address()?, role: "postgres", password });
        Ok(Self { server: launch(&scratch, &name, &database).await?, scratch, name, database })
    }

    /// Starts a streaming replica of this server, which it reaches at `link`.
    pub async fn replicate(&self, link: SocketAddr) -> anyhow::Result<Self> {
        let (scratch, name) = (self.scratch.clone(), format!("replica_{}", rand::random::<u32>()));
        let copied = tool(&scratch, "pg_basebackup", &name)?
            .args(["--dbname", &self.database.through(link).url(), "--write-recovery-conf", "--checkpoint=fast"])
            // The slot keeps the WAL that the replica still needs when this server recovers from a crash.
            .args(["--create-slot", "--slot", &name, "--no-sync", "--no-manifest"])
            .output()
            .await?;
        ensure!(copied.status.success(), "pg_basebackup failed: {}", String::from_utf8_lossy(&copied.stderr));
        let database = self.database.through(free_address()?);
        Ok(Self { server: launch(&scratch, &name, &database).await?, scratch, name, database })
    }

    /// Returns once this replica takes writes.
    pub async fn promote(&self) -> anyhow::Result<()> {
        let promoted: bool = self.database.connect().await?.query_one("SELECT pg_promote()", &[]).await?.get(0);
        ensure!(promoted, "the replica was not promoted within a minute");
        Ok(())
    }

    pub fn id(&self) -> anyhow::Result<u32> {
        self.server.id().context("PostgreSQL has ended")
    }

    /// What `pg_ctl stop -m immediate` does: whatever was not written out is lost.
    pub async fn crash(&mut self) -> anyhow::Result<()> {
        signal(&self.server, Signal::SIGQUIT)?;
        self.server.wait().await?;
        Ok(())
    }

    pub async fn recover(&mut self) -> anyhow::Result<()> {
        self.server = launch(&self.scratch, &self.name, &self.database).await?;
        Ok(())
    }

    /// Ends the server and frees its disk space.
    pub async fn remove(mut self) -> anyhow::Result<()> {
        self.crash().await?;
        Ok(tokio::fs::remove_dir_all(self.scratch.path("postgres").join(&self.name)).await?)
    }
}

/// Below the ports of outgoing connections, so that none takes it while the server restarts.
fn free_address() -> anyhow::Result<SocketAddr> {
    let mut candidates = (0..100).map(|_| (Ipv4Addr::LOCALHOST, rand::random_range(20_000..30_000)));
    Ok(candidates.find_map(|at| TcpListener::bind(at).ok()).context("no free port")?.local_addr()?)
}

async fn launch(scratch: &Scratch, name: &str, database: &Database) -> anyhow::Result<Child> {
    let mut server = tool(scratch, "postgres", name)?
        .args(["-h", "127.0.0.1", "-k", "", "-p", &database.address.port().to_string()])
        // A replica would otherwise wait 5 s before it connects again.
        .args(["-c", "wal_retrieve_retry_interval=200ms"])
        .stderr(scratch.log("postgres")?)
        .spawn()?;
    wait_until("PostgreSQL to start", async || {
        ensure!(server.try_wait()?.is_none(), "PostgreSQL did not start");
        Ok(database.connect().await.is_ok())
    })
    .await?;
    Ok(server)
}

/// PostgreSQL refuses to run as root.
fn stand_in() -> anyhow::Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    User::from_name("nobody")?.context("there is no user nobody to run PostgreSQL as").map(Some)
}

fn tool(scratch: &Scratch, program: &str, data: &str) -> anyhow::Result<Command> {
    let mut command = scratch.command(binaries()?.join(program));
    command.env("LC_ALL", "C").arg("-D").arg(scratch.path("postgres").join(data));
    if let Some(user) = stand_in()? {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    Ok(command)
}

/// The folder on the PATH that has the server, or else Debian's newest.
fn binaries() -> anyhow::Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max();
    let path = std::env::var_os("PATH").unwrap_or_default();
    // The PATH may have links to only some of the programs.
    let initdb = std::env::split_paths(&path).find_map(|bin| bin.join("initdb").canonicalize().ok());
    let on_path = initdb.and_then(|initdb| Some(initdb.parent()?.to_owned()));
    on_path.or(newest).context("PostgreSQL's server is not installed: initdb was not found")
}
