//! A real PgBouncer in transaction mode, with no setting that is special to Hookrail.

use tempfile::TempDir;

use super::postgres::{Database, PASSWORD, as_server_user, free_port};
use super::process::{Process, scratch};

pub struct PgBouncer {
    pub port: u16,
    pub process: Process,
    _folder: TempDir,
}

impl PgBouncer {
    /// Starts a PgBouncer in front of this database.
    pub fn before(database: &Database) -> Self {
        let (folder, port, name) = (scratch(), free_port(), &database.name);
        let (users, settings) = (folder.path().join("users"), folder.path().join("pgbouncer.ini"));
        std::fs::write(&users, format!("\"{name}\" \"{}\"\n", *PASSWORD)).unwrap();
        let lines = [
            format!("[databases]\n{name} = host=127.0.0.1 port={}", database.port),
            format!("[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir ="),
            format!("auth_type = plain\nauth_file = {}", users.display()),
            // A few server connections are used in turn, so that each client keeps getting a different one.
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\nserver_login_retry = 1\n".into(),
        ];
        std::fs::write(&settings, lines.join("\n")).unwrap();
        // Debian keeps it outside an ordinary user's `PATH`.
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
        let process = Process::start(as_server_user("pgbouncer").env("PATH", path).arg(settings));
        process.wait_line("process up");
        Self { port, process, _folder: folder }
    }
}
