//! PostgreSQL servers and databases for tests.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

pub use rig::postgres::{PASSWORD, program};
use rig::postgres::{Server, url};

use super::process::{Ran, SCRATCH, run, run_with_input};
use super::runtime::block_on;
use super::sql::Sql;
use super::tls::Identity;
use super::wait::until;

/// Without fsync, a commit still survives a crash of the server, which is the only kind that tests cause.
const SETTINGS: &str = "fsync = off\nmax_connections = 500\nshared_buffers = 64MB";

pub fn as_server_user(program: impl AsRef<Path>) -> Command {
    rig::postgres::as_server_user(program).unwrap()
}

pub fn give_to_server_user(path: &Path) {
    rig::postgres::give_to_server_user(path).unwrap();
}

pub fn free_port() -> u16 {
    rig::tcp::free_port().unwrap()
}

/// A [`Server`] that belongs to one test, which may stop, crash and restart it.
pub struct Cluster {
    server: Server,
    pub port: u16,
}

impl Cluster {
    pub fn start() -> Self {
        Self::of(block_on(Server::start(SCRATCH.clone(), SETTINGS)))
    }

    pub fn start_17_or_later() -> Self {
        let programs = rig::postgres::programs_of_17_or_later().unwrap();
        Self::of(block_on(Server::start_from(programs, SCRATCH.clone(), SETTINGS)))
    }

    fn of(server: Server) -> Self {
        Self { port: server.port, server }
    }

    /// Starts a streaming replica, and waits until it has caught up.
    pub fn replica(&self) -> Self {
        let replica = Self::of(block_on(self.server.start_replica(self.port, &[])));
        replica.catch_up_with(self);
        replica
    }

    pub fn base_backup(&self, options: &[&str]) -> Self {
        Self::of(block_on(self.server.base_backup(self.port, options)))
    }

    pub fn superuser(&self) -> Sql {
        superuser(self.port, "postgres")
    }

    pub fn catch_up_with(&self, primary: &Self) {
        block_on(self.server.catch_up_with(&primary.server));
    }

    /// Disconnects this replica from its primary for good.
    pub fn fall_behind(&self) {
        let sql = self.superuser();
        sql.run("ALTER SYSTEM SET primary_conninfo = ''");
        sql.run("SELECT pg_reload_conf()");
        until("streaming to end", || sql.run("SELECT FROM pg_stat_wal_receiver").is_empty());
    }

    pub fn promote(&self) {
        block_on(self.server.promote());
    }

    pub fn data(&self) -> PathBuf {
        self.server.data()
    }

    pub fn configure(&self, lines: &str) {
        self.server.configure(lines).unwrap();
    }

    /// Restarts the server so that it offers TLS with this certificate.
    pub fn use_tls(&mut self, identity: &Identity) {
        let certificate = self.server.write_private("tls.crt", &identity.certificate).unwrap();
        let key = self.server.write_private("tls.key", &identity.key).unwrap();
        self.configure(&format!("ssl = on\nssl_cert_file = '{}'", certificate.display()));
        self.configure(&format!("ssl_key_file = '{}'", key.display()));
        self.stop();
        self.resume();
    }

    pub fn resume(&mut self) {
        block_on(self.server.resume());
    }

    pub fn stop(&mut self) {
        block_on(self.server.stop());
    }

    pub fn crash(&mut self) {
        block_on(self.server.crash());
    }

    /// Creates a database on this server.
    pub fn database(&self) -> Database {
        Database::create(self.port, false, "")
    }
}

/// An empty database, owned by a role of the same name that is no superuser.
#[derive(Clone)]
pub struct Database {
    pub name: String,
    pub port: u16,
    _remover: Option<Arc<Remover>>,
}

impl Database {
    /// Creates a database on the server that all tests share.
    pub fn new() -> Self {
        Self::with_options("")
    }

    /// Like [`Self::new`]. `options` are added to `CREATE DATABASE`.
    pub fn with_options(options: &str) -> Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::start);
        Self::create(SHARED.port, true, options)
    }

    fn create(port: u16, shared: bool, options: &str) -> Self {
        let name = create_role(port);
        superuser(port, "postgres").run(&format!("CREATE DATABASE {name} OWNER {name} {options}"));
        Self { _remover: shared.then(|| Arc::new(Remover { name: name.clone(), port })), name, port }
    }

    /// The same database on a replica or another copy of its server.
    pub fn on(&self, cluster: &Cluster) -> Self {
        Self { name: self.name.clone(), port: cluster.port, _remover: None }
    }

    pub fn url(&self) -> String {
        self.url_as(&self.name)
    }

    pub fn url_as(&self, role: &str) -> String {
        url(self.port, role, &self.name)
    }

    /// The URL of this database through a proxy or pooler on another port.
    pub fn url_through(&self, port: u16) -> String {
        url(port, &self.name, &self.name)
    }

    pub fn connect(&self) -> Sql {
        Sql::connect(&self.url())
    }

    pub fn superuser(&self) -> Sql {
        superuser(self.port, &self.name)
    }

    /// Creates a role that may log in and has no other rights, and returns its name.
    pub fn create_role(&self) -> String {
        create_role(self.port)
    }

    pub fn dump(&self) -> String {
        self.dump_with(&[])
    }

    pub fn dump_with(&self, options: &[&str]) -> String {
        run(Command::new(program("pg_dump")).args(["--no-owner", "--no-publications"]).args(options).arg(self.url()))
            .ok()
    }

    #[track_caller]
    pub fn restore(&self, dump: &str) {
        self.try_restore(dump).ok();
    }

    pub fn try_restore(&self, dump: &str) -> Ran {
        let mut psql = Command::new(program("psql"));
        psql.args(["-Xq", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file=-", &self.url()]);
        run_with_input(&mut psql, dump.as_bytes())
    }

    /// A new database on the shared server, with this dump in it.
    pub fn restored_from(dump: &str) -> Self {
        let database = Self::new();
        database.restore(dump);
        database
    }
}

fn superuser(port: u16, database: &str) -> Sql {
    Sql::connect(&url(port, "postgres", database))
}

fn create_role(port: u16) -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let name = format!("test{}", MADE.fetch_add(1, Ordering::Relaxed));
    block_on(rig::postgres::create_role(port, &name));
    name
}

/// Drops a database of the shared server, to free its disk space, when its last [`Database`] is dropped.
struct Remover {
    name: String,
    port: u16,
}

impl Drop for Remover {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            _ = superuser(self.port, "postgres").try_run(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
        }
    }
}
