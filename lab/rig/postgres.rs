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
    server: Child,
    pub database: Database,
}

/// Where and how to connect.
#[derive(Clone)]
pub struct Database {
    pub address: SocketAddr,
    password: String,
}

impl Database {
    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@{}/postgres?sslmode=disable", self.password, self.address)
    }

    pub fn through(&self, address: SocketAddr) -> Self {
        Self { address, ..self.clone() }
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
        let made = tool(&scratch, "initdb")?
            .args(["--username=postgres", "--auth=password", "--pwfile=postgres/password"])
            .args(["--encoding=UTF8", "--locale=C", "--no-sync"])
            .output()
            .await?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));

        // Below the ports of outgoing connections, so that none takes it while the server restarts.
        let mut candidates = (0..100).map(|_| (Ipv4Addr::LOCALHOST, rand::random_range(20_000..30_000)));
        let address = candidates.find_map(|at| TcpListener::bind(at).ok()).context("no free port")?.local_addr()?;
        let database = Database { address, password };
        Ok(Self { server: launch(&scratch, &database).await?, scratch, database })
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
        self.server = launch(&self.scratch, &self.database).await?;
        Ok(())
    }
}

async fn launch(scratch: &Scratch, database: &Database) -> anyhow::Result<Child> {
    let mut server = tool(scratch, "postgres")?
        .args(["-h", "127.0.0.1", "-k", "", "-p", &database.address.port().to_string()])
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

fn tool(scratch: &Scratch, name: &str) -> anyhow::Result<Command> {
    let mut command = scratch.command(binaries()?.join(name));
    command.env("LC_ALL", "C").arg("-D").arg(scratch.path("postgres/data"));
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
    let on_path = std::env::split_paths(&path).find(|bin| bin.join("initdb").exists());
    on_path.or(newest).context("PostgreSQL's server is not installed: initdb was not found")
}
