//! Runs a table of database URLs through both psql and Hookrail, and compares the connections that they make.
//!
//! On these servers an event trigger fails every schema change with a message that describes the
//! connection. So `hookrail migrate` and psql's `CREATE SCHEMA` both report it, and change nothing.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::postgres::{Cluster, PASSWORD, give_to_server_user, program};
use super::process::{hookrail, run, scratch};
use super::sql::Sql;

/// Creates the event trigger. In its message, the facts before `|` must be the same for both programs.
const REPORT: &str = "
    CREATE FUNCTION report() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        RAISE '<<server=% user=% db=% via=% cert=% name=% search_path=% | seqscan=% isolation=%>>',
            current_setting('cluster_name'), session_user, current_database(),
            (SELECT CASE WHEN ssl THEN version WHEN inet_client_addr() IS NULL THEN 'socket' ELSE 'plain' END
             FROM pg_stat_ssl WHERE pid = pg_backend_pid()),
            (SELECT coalesce(client_dn, 'none') FROM pg_stat_ssl WHERE pid = pg_backend_pid()),
            regexp_replace(current_setting('application_name'), '^(psql|hookrail)$', 'default'),
            current_setting('search_path'), current_setting('enable_seqscan'),
            current_setting('default_transaction_isolation');
    END $$;
    CREATE EVENT TRIGGER report ON ddl_command_start EXECUTE FUNCTION report()";

/// The password of the role `odd` is this prefix followed by [`PASSWORD`].
pub const ODD_PREFIX: &str = r"a?b#+:\é";

/// The contents of `pg_hba.conf`.
const RULES: &str = "
    hostssl   all holder all cert
    hostnossl all holder all reject
    hostnossl all only_tls all reject
    hostssl   all no_tls all reject
    host      all scram all scram-sha-256
    host      all all all password
    local     all all password
";

/// What a row expects. Facts are words of the trigger's message, and causes are parts of Hookrail's error.
#[derive(Clone, Copy)]
pub enum Outcome {
    /// Both connect in the same way, with these facts.
    Both(&'static str),
    /// Both refuse, Hookrail with this cause.
    Neither(&'static str),
    /// psql connects, and Hookrail refuses with this cause.
    OnlyPsql(&'static str),
    /// Hookrail connects with these facts, and psql 15 does not. Later versions may.
    Hookrail(&'static str),
}

pub struct Oracle {
    directory: TempDir,
    placeholders: Vec<(String, String)>,
}

impl Oracle {
    /// Rows may use `{dir}` for a scratch directory and `{pw}` for the password.
    pub fn new() -> Self {
        let mut oracle = Self { directory: scratch(), placeholders: Vec::new() };
        oracle.define("dir", oracle.directory().display().to_string());
        oracle.define("pw", &*PASSWORD);
        oracle
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn define(&mut self, name: &str, value: impl ToString) {
        self.placeholders.push((format!("{{{name}}}"), value.to_string()));
    }

    pub fn expand(&self, text: &str) -> String {
        self.placeholders.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    /// Writes a file below `{dir}`, with its placeholders expanded.
    pub fn write(&self, name: &str, mode: u32, text: &str) {
        let path = self.directory().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, self.expand(text)).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    }

    /// Starts a server with the databases `app` and `other`. Its port is `{NAME}`, and its socket is in
    /// `{dir}/sockets`.
    pub fn server(&mut self, name: &str) -> Cluster {
        let (mut cluster, sockets) = (Cluster::start(), self.directory().join("sockets"));
        self.define(name, cluster.port);
        let connect = |database| {
            Sql::connect(&format!("postgres://postgres:{}@127.0.0.1:{}/{database}", *PASSWORD, cluster.port))
        };
        connect("template1").run(REPORT);
        let sql = connect("postgres");
        for role in ["app", "holder", "only_tls", "no_tls", "scram"] {
            sql.run(&format!("CREATE ROLE {role} LOGIN PASSWORD '{}'", *PASSWORD));
        }
        sql.run(&format!("CREATE ROLE odd LOGIN PASSWORD '{ODD_PREFIX}{}'", *PASSWORD));
        ["app", "other"].iter().for_each(|database| _ = sql.run(&format!("CREATE DATABASE {database} OWNER app")));

        fs::create_dir_all(&sockets).unwrap();
        give_to_server_user(&sockets);
        fs::write(cluster.data().join("pg_hba.conf"), RULES).unwrap();
        cluster.configure(&format!("cluster_name = '{name}'\nunix_socket_directories = '{}'", sockets.display()));
        cluster.stop();
        cluster.resume();
        cluster
    }

    /// A row is a URL, after any variables as `NAME=value; `. Every row must name a host and a port of
    /// the test's own.
    #[track_caller]
    pub fn check(&self, rows: &[(&str, Outcome)]) {
        let wrong: Vec<_> = rows.iter().filter_map(|(row, outcome)| self.disagreement(row, *outcome)).collect();
        assert!(wrong.is_empty(), "{} rows are wrong:\n\n{}", wrong.len(), wrong.join("\n"));
    }

    fn disagreement(&self, row: &str, outcome: Outcome) -> Option<String> {
        let expanded = self.expand(row);
        let mut parts: Vec<_> = expanded.split("; ").collect();
        let url = parts.pop().unwrap();
        let output = |command: &mut Command| {
            command.env("HOME", self.directory()).envs(parts.iter().map(|part| part.split_once('=').unwrap()));
            let ran = run(command);
            ran.stdout + &ran.stderr
        };
        let mut psql = Command::new(program("psql"));
        psql.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        let theirs = output(psql.args([url, "-Xwc", "CREATE SCHEMA probe"]));
        let ours = output(hookrail().args(["migrate", "--database-url", url]));

        let has = |wanted: &str| {
            facts(&ours).is_some_and(|all| wanted.split_whitespace().all(|fact| all.split(' ').any(|one| one == fact)))
        };
        let refuses = |cause| facts(&ours).is_none() && ours.contains(cause);
        let [their_way, our_way] = [&theirs, &ours].map(|output| facts(output).and_then(|all| all.split('|').next()));
        let is_right = match outcome {
            Outcome::Both(wanted) => has(wanted) && their_way == our_way,
            Outcome::Neither(cause) => refuses(cause) && their_way.is_none(),
            Outcome::OnlyPsql(cause) => refuses(cause) && their_way.is_some(),
            Outcome::Hookrail(wanted) => has(wanted),
        };
        (!is_right || ours.contains(&*PASSWORD)).then(|| format!("{row}\n  psql: {theirs}  hookrail: {ours}"))
    }
}

fn facts(output: &str) -> Option<&str> {
    Some(output.split_once("<<")?.1.split_once(">>")?.0)
}
