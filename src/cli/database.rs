//! Finds the database that a command is to use.

use anyhow::{Context, bail, ensure};

use super::output::say;
use crate::config::presence::Presence;
use crate::config::{Flags, Root, RootLock, Settings};
use crate::model::secret::Secret;
use crate::store::private::{self, Private};
use crate::store::{Conn, Database, Pool};

/// A private database that was started for this runs until it is dropped.
pub struct Opened {
    pub conn: Conn,
    _private: Option<(Private, RootLock)>,
}

/// The external database, the running worker's private one, or else that one started for a moment.
pub async fn open(root: &Root, settings: &Settings) -> anyhow::Result<Opened> {
    let (url, private) = match &settings.database_url {
        Some(url) => (url.clone(), None),
        None => {
            root.allow_private_database()?;
            match Presence::read(root) {
                Some(worker) => {
                    let url = worker
                        .private_database_url
                        .context("this root's worker has an external database; set DATABASE_URL")?;
                    (Secret::hide(url), None)
                }
                None => {
                    let lock = root
                        .try_lock()?
                        .context("this root is in use, by a worker that is starting or another command; try again")?;
                    Presence::withdraw(root);
                    let private = Private::start(root.path(), settings.postgres_bin.as_deref())?;
                    (private.url.clone(), Some((private, lock)))
                }
            }
        }
    };
    Ok(Opened { conn: Pool::new(&Database::new(&url)?, 1).get().await?, _private: private })
}

pub fn print_url(root: &Root) -> anyhow::Result<()> {
    let url = match Presence::read(root) {
        Some(worker) => worker.private_database_url,
        None if Settings::load(root, &Flags::default())?.database_url.is_some() => None,
        None => {
            root.allow_private_database()?;
            ensure!(
                root.has_private_database(),
                "{} has no private database yet; `hookrail serve` makes it",
                root.path().display()
            );
            eprintln!("No worker runs on this root, so the database is not running either.");
            Some(private::url(&private::data_folder(root.path())))
        }
    };
    let Some(url) = url else {
        bail!("this root uses the external database that its settings name, not a private one")
    };
    say!("{url}");
    Ok(())
}
