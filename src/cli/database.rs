//! Finds the database that a command is to use, and `hookrail database-url`.

use anyhow::{Context, anyhow, ensure};

use super::output::say;
use crate::config::worker_info::WorkerInfo;
use crate::config::{Flags, Root, RootLock, Settings};
use crate::model::secret::Secret;
use crate::store::db::migrate::{self, Schema};
use crate::store::db::private::{self, PrivateServer};
use crate::store::{Conn, Database, Pool};

/// Print the private database's address, or run a program with it
#[derive(clap::Args)]
#[command(
    after_help = r#"The address works while the worker runs. For a program, the database is started if no worker runs.

Examples:
  psql "$(hookrail database-url)"
  hookrail database-url -- sh -c 'pg_dump -Fc -n hookrail "$DATABASE_URL"' > backup"#
)]
pub struct Args {
    /// Run this, with the address in DATABASE_URL
    #[arg(last = true)]
    program: Vec<String>,
}

/// A private database that was started for a command runs until this is dropped.
type TemporaryServer = Option<(PrivateServer, RootLock)>;

pub struct OpenDatabase {
    pub conn: Conn,
    _started: TemporaryServer,
}

/// Returns the URL of the private database, and starts that database if no worker runs it.
fn find_or_start_private(root: &Root, settings: &Settings) -> anyhow::Result<(Secret, TemporaryServer)> {
    root.allow_private_database()?;
    if let Some(worker) = WorkerInfo::read(root) {
        let url =
            worker.private_database_url.context("this root's worker has an external database; set DATABASE_URL")?;
        return Ok((Secret::hide(url), None));
    }
    let lock =
        root.try_lock()?.context("this root is in use, by a worker that is starting or another command; try again")?;
    WorkerInfo::withdraw(root);
    let private = PrivateServer::start(root.path(), settings.postgres_bin.as_deref())?;
    Ok((private.url.clone(), Some((private, lock))))
}

pub async fn open(root: &Root, settings: &Settings) -> anyhow::Result<OpenDatabase> {
    let (database, started) = match &settings.database_url {
        Some(url) => (Database::new(url, settings.database_password.as_ref())?, None),
        None => {
            let (url, started) = find_or_start_private(root, settings)?;
            (Database::private(&url)?, started)
        }
    };
    Ok(OpenDatabase { conn: Pool::single(&database).await?, _started: started })
}

/// How a message names the database that [`open`] opens.
pub fn describe(root: &Root, settings: &Settings) -> String {
    match settings.database_url {
        Some(_) => "the database that the URL names".to_owned(),
        None => format!("the private database of {}", root.path().display()),
    }
}

/// Like [`open`], but refuses a database without the schema. Otherwise a command that was given the wrong root or URL
/// would seem to succeed on an empty database.
pub async fn open_used(root: &Root, settings: &Settings) -> anyhow::Result<OpenDatabase> {
    let described = describe(root, settings);
    let nothing_there =
        || anyhow!("{described} has no feeds; give the worker's --root or database URL, and restore first");
    ensure!(
        settings.database_url.is_some() || root.has_private_database() || WorkerInfo::read(root).is_some(),
        nothing_there()
    );
    let mut opened = open(root, settings).await?;
    ensure!(!matches!(migrate::inspect(&mut opened.conn).await?, Schema::Absent), nothing_there());
    Ok(opened)
}

pub fn run(root: &Root, Args { program }: Args) -> anyhow::Result<()> {
    let settings = Settings::load(root, &Flags::default())?;
    let running = WorkerInfo::read(root);
    let is_private =
        running.as_ref().map_or(settings.database_url.is_none(), |worker| worker.private_database_url.is_some());
    ensure!(is_private, "this root uses the external database that its settings name, not a private one");
    if let Some((program, arguments)) = program.split_first() {
        let (url, _started) = find_or_start_private(root, &settings)?;
        let status = private::client_command(program, &url).args(arguments).status();
        let status = status.with_context(|| format!("cannot run {program}"))?;
        ensure!(status.success(), "{program} ended with {status}");
    } else if let Some(url) = running.and_then(|worker| worker.private_database_url) {
        say!("{url}");
    } else {
        root.allow_private_database()?;
        ensure!(
            root.has_private_database(),
            "{} has no private database yet; `hookrail serve` makes it",
            root.path().display()
        );
        eprintln!("No worker runs on this root, so the database is not running either.");
        say!("{}", private::url(&private::data_folder(root.path())));
    }
    Ok(())
}
