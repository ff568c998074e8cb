//! Real PostgreSQL servers, run from the installed binaries.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use nix::unistd::{User, geteuid};
use tempfile::TempDir;

use super::process::{Process, Ran, Signal, run, run_with_input, scratch};
use super::sql::Sql;
use super::tls::Identity;
use super::wait::until;

/// Of every role. It is new in each run, since any local user can reach the port.
pub static PASSWORD: LazyLock<String> = LazyLock::new(|| hex::encode(rand::random::<[u8; 12]>()));

/// One of PostgreSQL's programs. Debian keeps the server's outside `PATH`.
pub fn program(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("HOOKRAIL_POSTGRES_BIN") {
        return Path::new(&folder).join(name);
    }
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let servers = versions.filter(|version| version.path().join("bin/initdb").exists());
    let newest = servers.max_by_key(|version| version.file_name().to_string_lossy().parse::<u32>().ok());
    newest.map_or(name.into(), |version| version.path().join("bin").join(name))
}

/// Whom root runs a server as, since PostgreSQL and PgBouncer refuse to be root.
fn server_user() -> Option<User> {
    geteuid().is_root().then(|| User::from_name("nobody").unwrap().expect("the user nobody exists"))
}

pub fn as_server_user(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir("/").env("LC_ALL", "C");
    if let Some(user) = server_user() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}

pub fn give_to_server_user(path: &Path) {
    if let Some(user) = server_user() {
        nix::unistd::chown(path, Some(user.uid), Some(user.gid)).unwrap();
    }
}

/// For a server that cannot take port 0. It lies below the ports that the system hands out, so it
/// stays free while the server is down.
pub fn free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| rand::random_range(15_000..32_000));
    candidates.take(100).find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()).expect("a free port")
}

/// A server of one test's own, for it to stop, crash and start.
pub struct Cluster {
    server: Option<Process>,
    folder: TempDir,
    pub port: u16,
}

impl Cluster {
    pub fn start() -> Self {
        let mut cluster = Self { server: None, folder: scratch(), port: free_port() };
        give_to_server_user(cluster.folder.path());
        let mut initdb = as_server_user(program("initdb"));
        initdb.args(["--username=postgres", "--auth=password", "--encoding=UTF8", "--locale=C", "--no-sync"]);
        run(initdb.arg("--pwfile").arg(cluster.write("password", &PASSWORD)).arg(cluster.data())).ok();
        // Without fsync a commit still survives a crash of the server, if not one of the machine.
        cluster.configure("fsync = off\nmax_connections = 500\nshared_buffers = 64MB");
        cluster.configure("listen_addresses = '127.0.0.1'\nunix_socket_directories = ''");
        cluster.resume();
        cluster
    }

    /// A streaming replica that has caught up.
    pub fn replica(&self) -> Self {
        let mut replica = self.base_backup(&["--write-recovery-conf"]);
        replica.resume();
        replica.catch_up_with(self);
        replica
    }

    /// A copy of its files, not yet running. Without options it starts as after a crash, like a disk snapshot.
    pub fn base_backup(&self, options: &[&str]) -> Self {
        let copy = Self { server: None, folder: scratch(), port: free_port() };
        give_to_server_user(copy.folder.path());
        let mut backup = as_server_user(program("pg_basebackup"));
        backup.args(["--checkpoint=fast", "--no-sync", "--dbname", &url(self.port, "postgres", "postgres")]);
        run(backup.args(options).arg("--pgdata").arg(copy.data())).ok();
        copy
    }

    pub fn superuser(&self) -> Sql {
        superuser(self.port, "postgres")
    }

    pub fn catch_up_with(&self, primary: &Self) {
        // A commit that does not wait for the disk is sent on only once a later one has.
        let end = primary.superuser().run("SELECT pg_logical_emit_message(true, 'flush', '')").remove(0).remove(0);
        let (sql, has_it) = (self.superuser(), format!("SELECT pg_last_wal_replay_lsn() >= '{end}'"));
        until("the replica to catch up", || sql.value(&has_it) == "t");
    }

    /// This replica gets nothing more from its primary.
    pub fn fall_behind(&self) {
        let sql = self.superuser();
        sql.run("ALTER SYSTEM SET primary_conninfo = ''");
        sql.run("SELECT pg_reload_conf()");
        until("streaming to end", || sql.run("SELECT FROM pg_stat_wal_receiver").is_empty());
    }

    pub fn promote(&self) {
        assert_eq!(self.superuser().value("SELECT pg_promote()"), "t");
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        give_to_server_user(&path);
        path
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, lines: &str) {
        let path = self.data().join("postgresql.conf");
        fs::write(&path, format!("{}{lines}\n", fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// Restarts it, offering TLS with this certificate.
    pub fn use_tls(&mut self, identity: &Identity) {
        let (certificate, key) = (self.write("tls.crt", &identity.certificate), self.write("tls.key", &identity.key));
        self.configure(&format!("ssl = on\nssl_cert_file = '{}'", certificate.display()));
        self.configure(&format!("ssl_key_file = '{}'", key.display()));
        self.stop();
        self.resume();
    }

    /// Starts it again, on the same port.
    pub fn resume(&mut self) {
        let mut postgres = as_server_user(program("postgres"));
        let mut server = Process::start(postgres.arg("-D").arg(self.data()).args(["-p", &self.port.to_string()]));
        until("PostgreSQL to start", || {
            assert!(server.is_running(), "PostgreSQL did not start:\n{}", server.text());
            server.text().contains("ready to accept")
        });
        self.server = Some(server);
    }

    /// A fast shutdown.
    pub fn stop(&mut self) {
        self.end(Signal::SIGINT);
    }

    /// An immediate shutdown: what was not yet written is lost, and the next start recovers.
    pub fn crash(&mut self) {
        self.end(Signal::SIGQUIT);
    }

    fn end(&mut self, signal: Signal) {
        if let Some(mut server) = self.server.take() {
            server.signal(signal);
            server.wait();
        }
    }

    pub fn database(&self) -> Database {
        Database::create(self.port, false, "")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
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
    /// On the server that all tests share.
    pub fn new() -> Self {
        Self::with_options("")
    }

    /// `options` go to `CREATE DATABASE`.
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

    /// For a proxy or pooler on another port.
    pub fn url_through(&self, port: u16) -> String {
        url(port, &self.name, &self.name)
    }

    pub fn connect(&self) -> Sql {
        Sql::connect(&self.url())
    }

    pub fn superuser(&self) -> Sql {
        superuser(self.port, &self.name)
    }

    /// A new role that may log in and nothing else.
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

fn url(port: u16, role: &str, database: &str) -> String {
    format!("postgres://{role}:{}@127.0.0.1:{port}/{database}", *PASSWORD)
}

fn superuser(port: u16, database: &str) -> Sql {
    Sql::connect(&url(port, "postgres", database))
}

fn create_role(port: u16) -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let name = format!("test{}", MADE.fetch_add(1, Ordering::Relaxed));
    superuser(port, "postgres").run(&format!("CREATE ROLE {name} LOGIN PASSWORD '{}'", *PASSWORD));
    name
}

/// Frees the disk space when the last user of a database is gone.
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
